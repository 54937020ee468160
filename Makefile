VENV := .venv
BIN := $(VENV)/bin
# Each worker compiles all the tests, unless it may keep what it or another has compiled.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto
NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHONS := $(or $(PYTHON),python3 python3.15 python3.14 python3.13 python3.12 python3.11)
FOUND = $(shell for p in $(PYTHONS); do $$p -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
TOO_OLD := Sandreel needs Python 3.11 or later. Install one, or name it: make PYTHON=/path/to/python3
HELD = $(filter-out %/. %/..,$(wildcard $(VENV)/* $(VENV)/.*))
NO_VENV := $(VENV) holds files and is no virtual environment, so it is not replaced. Name another: make VENV=folder

# An environment whose Python is too old, gone or without pip is made anew.
ifneq ($(shell $(BIN)/python -c 'import pip; $(NEW_ENOUGH)' 2>/dev/null && echo usable),usable)
.PHONY: $(BIN)/python $(VENV)/installed $(VENV)/installed-dev
endif

.PHONY: demo test test-slow test-all lint docs simulate bench stored-logs compiled

demo: $(VENV)/installed
	$(BIN)/sandreel demo

test: $(VENV)/installed-dev compiled
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev compiled
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p sandreel
	$(BIN)/lint-imports

simulate: $(VENV)/installed-dev compiled
	$(BIN)/python -m tests.simulation --seeds 100000

bench: $(VENV)/installed-dev compiled
	$(BIN)/python -m benchmarks.compare

# Needs root, bubblewrap and the agent CLIs of .ci/agents.
stored-logs: $(VENV)/installed-dev
	$(BIN)/python -m tests.support.stored_logs
	SANDREEL_TEST_STORE_LOGS=1 SANDREEL_REQUIRE_ENGINES=1 \
		$(BIN)/pytest -q -n auto tests/real -k 'a_long_job or entered_and_cured'

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

# Under PYTHONDONTWRITEBYTECODE, every process that the tests start would compile it all again.
compiled: | $(BIN)/python
	$(BIN)/python -m compileall -q sandreel actors events replay

$(BIN)/python:
	$(if $(wildcard $(VENV)/pyvenv.cfg),,$(if $(HELD),$(error $(NO_VENV))))
	$(or $(FOUND),$(error $(TOO_OLD))) -m venv --clear $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
