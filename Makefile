PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-floors test-anndata lint bench install-check

demo: $(VENV)/with-base
	$(BIN)/livepca demo

test: $(VENV)/with-test
	$(BIN)/pytest

# The oldest version of each dependency that pyproject.toml allows, without real data or clusters.
# scikit-learn 1.6.0 cannot import its estimator checks without SCIPY_ARRAY_API.
test-floors: | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/floors
	$(BIN)/uv pip install --quiet --python $(VENV)/floors --resolution lowest-direct -e ".[test]"
	LIVEPCA_DATA=none SCIPY_ARRAY_API=1 $(VENV)/floors/bin/pytest -q -W ignore::DeprecationWarning -W ignore::UserWarning \
		--ignore tests/test_dask_cluster.py --ignore tests/cli/test_real_processes.py

# anndata may hold pandas below 3, so it has an environment of its own.
test-anndata: | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/anndata
	$(BIN)/uv pip install --quiet --python $(VENV)/anndata -e ".[anndata]" hypothesis pytest
	$(VENV)/anndata/bin/pytest -q tests/test_anndata.py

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
