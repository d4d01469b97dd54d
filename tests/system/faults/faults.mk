# Fails each storage call in turn, in all the combinations of which `make test` runs a sample.

.PHONY: faults
faults: build $(VENV)/.test
	FEEDRAIL_ALL_FAULTS=1 $(BIN)/pytest -q --timeout=0 tests/system/faults
