# `make demo` and `make test` do all their own set-up, in .venv and build/.

PYTHON ?= python3
VENV ?= $(CURDIR)/.venv
BIN := $(VENV)/bin
BUILD := build/dev
export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)/python
# Modules are compiled on first use, not all of torch's and Ray's when they are installed.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := install -q --no-compile

CMAKE := $(BIN)/cmake -G Ninja -DFEEDRAIL_PYTHON=ON -DFEEDRAIL_WERROR=$(if $(CI),ON,OFF) \
	-DPython_EXECUTABLE=$(BIN)/python --log-level=WARNING
JOBS ?= $(shell nproc)

.PHONY: demo build setup test test-cpp test-python lint lint-python lint-format lint-tidy format clean

demo: build
	$(BIN)/feedrail demo

include benchmarks/bench.mk
include $(wildcard tests/*/*.mk tests/system/*/*.mk)

$(VENV)/.build: requirements/build.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip $(PIP_INSTALL) -r requirements/build.txt
	$(BIN)/python tools/link_checkout.py
	touch $@

TEST_REQUIREMENTS := $(filter-out %/lint.txt,$(wildcard requirements/*.txt))

$(VENV)/.test: $(TEST_REQUIREMENTS) $(VENV)/.build
	$(BIN)/pip $(PIP_INSTALL) $(addprefix -r ,$(TEST_REQUIREMENTS))
	touch $@

$(VENV)/.lint: requirements/lint.txt $(VENV)/.test
	$(BIN)/pip $(PIP_INSTALL) -r requirements/lint.txt
	touch $@

$(BUILD)/build.ninja: | $(VENV)/.build
	$(CMAKE) -B $(BUILD) -DFEEDRAIL_TESTS=ON -DFEEDRAIL_GROUPED=$(if $(CI),ON,OFF)

# Puts the extension and its stub beside the Python sources.
build: $(VENV)/.build $(BUILD)/build.ninja
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target _core _core_stub
	$(BIN)/cmake --install $(BUILD) --prefix python >/dev/null

setup: build $(VENV)/.lint

test: test-cpp test-python

test-cpp: $(VENV)/.build $(BUILD)/build.ninja
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target feedrail_tests
	$(BUILD)/tests/cpp/feedrail_tests

# The tests themselves reach no other machine.
build/gpt2/tokenizer.json: | $(VENV)/.test
	$(BIN)/python -c 'from huggingface_hub import hf_hub_download as fetch; \
		fetch("openai-community/gpt2", "$(@F)", local_dir="$(@D)")'

test-python: build $(VENV)/.test build/gpt2/tokenizer.json
	$(BIN)/pytest -q

CXX_FILES = $(shell find benchmarks cpp examples tests -name '*.cc' -o -name '*.h')

lint: lint-python lint-format lint-tidy

lint-python: build $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/mypy

lint-format: $(VENV)/.lint
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

# clang-tidy cannot read GCC's precompiled headers, so it gets a configuration of its own.
# Warnings are left to the compiler: as errors, Clang's would include those inside GCC's library.
lint-tidy: $(VENV)/.lint
	$(CMAKE) -B build/lint -DFEEDRAIL_TESTS=ON -DFEEDRAIL_WERROR=OFF -DFEEDRAIL_GROUPED=ON \
		-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	grep -o '/[^" ]*unity_[a-z0-9_]*\.cxx"' build/lint/compile_commands.json | tr -d '"' | sort -u | \
		xargs -n 1 -P $(JOBS) $(BIN)/clang-tidy -p build/lint --config-file=.clang-tidy --quiet \
		--extra-arg=-Wno-unknown-warning-option

format: $(VENV)/.lint
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .
	$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf build python/feedrail/_core*.so python/feedrail/_core.pyi
