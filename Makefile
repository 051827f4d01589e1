PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-3.15 lint bench install-check

demo: $(VENV)/with-base
	$(BIN)/livepca demo

test: $(VENV)/with-test
	$(BIN)/pytest

# Python 3.15, without real data or the libraries that have no build for it yet.
test-3.15:
	LIVEPCA_DATA=none $(MAKE) test PYTHON=python3.15 VENV=$(VENV)/3.15

lint: $(VENV)/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# One group alone: make bench ONLY=paper
bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ONLY)

# A wheel and a git URL must each install and run the demo away from the checkout.
install-check: $(BIN)/python
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$$away" .; \
	for source in "$$away"/livepca-*.whl "git+file://$(CURDIR)"; do \
		$(PYTHON) -m venv --clear "$$away/venv"; \
		(cd "$$away" && venv/bin/pip install --quiet "$$source" && venv/bin/livepca demo); \
	done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
