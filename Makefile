PYTHON ?= python3
BIN := .venv/bin
LATEST_PYTHON ?= python3.15
MINIMAL_VENV := build/minimal-venv
CORE_TESTS := tests/kernels/test_cache.py tests/runtime/test_fork.py tests/cli/test_commands.py \
	tests/jobs/test_dedup.py tests/jobs/test_join.py tests/jobs/test_cluster.py

.PHONY: demo test test-spark test-bounds test-minimal lint docs bench

demo: .venv/installed
	@mkdir -p build
	$(BIN)/nearkin dedup examples/articles.csv --id id -o build/kept.csv --removed build/removed.csv --show title
	@cat build/removed.csv

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile --ignore tests/test_fuzz.py

test-spark: .venv/installed-dev .venv/installed-spark
	$(BIN)/pytest -q -m spark

test-bounds: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/test_fuzz.py

# A regular installation on the latest Python: the main jobs with only the required dependencies, then the core tests.
test-minimal:
	$(LATEST_PYTHON) -m venv --clear $(MINIMAL_VENV)
	$(MINIMAL_VENV)/bin/pip install -q .
	$(MINIMAL_VENV)/bin/python tools/check_installation.py
	$(MINIMAL_VENV)/bin/pip install -q hypothesis pytest regex unicodedata2==18.0.0
	$(MINIMAL_VENV)/bin/pytest -q $(CORE_TESTS)

lint: .venv/installed-dev .venv/installed-spark
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/python tools/api_reference.py build/api

# Daft asks for an older PyArrow than nearkin's, and runs on this one too.
bench: .venv/installed-bench
	$(BIN)/pip install -q --no-deps daft==0.7.26
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	@touch $@
