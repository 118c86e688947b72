PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(or $(shell command -v python$(PYTHON_VERSION)),python3)
VERSION_CHECK = -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")'
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test test-all test-slow test-ecosystem test-oldest docs leaderboard check-venv

run: .venv/installed
	$(BIN)/bidarena run

test: .venv/installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: test test-slow test-ecosystem test-oldest

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-ecosystem: .venvs/ecosystem/installed
	$(<D)/bin/pytest tests/envs/test_ecosystem.py

test-oldest: .venvs/oldest/installed
	$(<D)/bin/pytest --numprocesses 2 --dist worksteal -m "not slow"

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# Runs the trials that the data file lacks. Delete the file first to run all of them.
leaderboard: .venv/installed
	$(BIN)/bidarena benchmark --remake bidarena/benchmarks/suite/suite-v1.parquet
	$(BIN)/bidarena leaderboard --out docs/results/leaderboard.md --overwrite
	$(BIN)/bidarena leaderboard --out docs/results/leaderboard.svg --overwrite

# Creates .venv if it is missing or has another version of Python.
check-venv:
	@$(BIN)/python $(VERSION_CHECK) 2>/dev/null || { \
		$(PYTHON) $(VERSION_CHECK) || { \
			echo "bidarena requires Python $(PYTHON_VERSION). Install it, or pass PYTHON=/path/to/python." >&2; \
			exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }

.venv/pyvenv.cfg: check-venv ;

.venv/installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed

# RLlib pins an older Gymnasium, so it cannot share .venv.
.venvs/ecosystem/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[ecosystem,test]'
	touch $@

# Every lower bound in pyproject.toml, as a pin.
.venvs/oldest/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	sed -n '/^dependencies/,/^ecosystem/p' $< | grep -v ^ecosystem | grep -o '"[^"]*>=[^"]*"' \
		| sed 's/"//g; s/\[.*\]//; s/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/pins.txt --editable '.[dask,minari,sb3,test]'
	touch $@
