PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-all lint docs simulate bench compiled

demo: .venv/installed
	$(BIN)/sandreel demo

test: .venv/installed-dev compiled
	$(BIN)/pytest -q -n auto -m "not slow"

test-slow: .venv/installed-dev compiled
	$(BIN)/pytest -q -n auto -m slow

test-all: test test-slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p sandreel
	$(BIN)/lint-imports

simulate: .venv/installed-dev compiled
	$(BIN)/python -m tests.simulation --seeds 100000

bench: .venv/installed-dev compiled
	$(BIN)/python -m benchmarks.compare

docs: .venv/installed
	$(BIN)/python docs/generate.py

# Under PYTHONDONTWRITEBYTECODE, every process that the tests start would compile it all again.
compiled: | $(BIN)/python
	$(BIN)/python -m compileall -q sandreel actors events replay

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
