# Checks the CUDA path on this machine's GPUs, and measures how busy a loader keeps one.
#
#   make test-gpu                    builds the checkout
#   make test-gpu WHEEL=FILE         installs that wheel, and builds nothing
#   make test-gpu GPU_PYTHON=PYTHON  uses that interpreter's packages, and installs nothing

# .venv may hold builds of torch and XGBoost without CUDA, so these checks have their own.
GPU_VENV := $(CURDIR)/build/gpu-$(if $(WHEEL),wheel,checkout)

.PHONY: test-gpu gpu-present

test-gpu: gpu-present
ifdef GPU_PYTHON
	env -u PYTHONPATH PATH="$(subst $(BIN):,,$(PATH))" tests/gpu/run "$(GPU_PYTHON)"
else
	$(if $(WHEEL),@test -f "$(WHEEL)" || { echo "There is no wheel $(WHEEL)." >&2; exit 1; })
	test -x $(GPU_VENV)/bin/pip || $(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/pip $(PIP_INSTALL) -r tests/gpu/requirements.txt
ifdef WHEEL
	env -u PYTHONPATH $(GPU_VENV)/bin/pip $(PIP_INSTALL) --force-reinstall --no-deps "$(WHEEL)"
	env -u PYTHONPATH $(GPU_VENV)/bin/pip $(PIP_INSTALL) "$(WHEEL)"
	env -u PYTHONPATH tests/gpu/run $(GPU_VENV)/bin/python
else
	$(MAKE) build
	$(GPU_VENV)/bin/pip $(PIP_INSTALL) -r requirements/build.txt
	tests/gpu/run $(GPU_VENV)/bin/python
endif
endif

gpu-present:
	@nvidia-smi -L 2>/dev/null | grep '^GPU' || \
		{ echo "make test-gpu needs an NVIDIA GPU, and nvidia-smi lists none here." >&2; exit 1; }
