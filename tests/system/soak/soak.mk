# Runs a mixed pipeline for a long time, and fails unless its memory, threads and descriptors stay
# flat.

SOAK_SECONDS ?= 1200

.PHONY: soak
soak: build $(VENV)/.test
	PYTHONPATH=$(PYTHONPATH):tests $(BIN)/python -m system.soak.run --seconds $(SOAK_SECONDS)
