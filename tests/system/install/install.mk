# Installs the package with pip into a new environment outside the checkout, and uses it there.

# The build's engine is linked, which saves most of the time. ENGINE= has pip compile that too.
ENGINE ?= $(CURDIR)/$(BUILD)/libfeedrail.a

.PHONY: test-install
test-install: build
	env -u PYTHONPATH PATH="$(subst $(BIN):,,$(PATH))" tests/system/install/run $(PYTHON) "$(ENGINE)"
