PYTHON ?= python3
VENV := .venv

.PHONY: run test fuzz kill-rounds soak lint generate bench bench-docs

run: $(VENV)/installed-run
	$(VENV)/bin/machinery serve $(ARGS)

test: $(VENV)/installed-test
	$(VENV)/bin/pytest $(ARGS)

soak: $(VENV)/installed-test
	$(VENV)/bin/python -m tests.simulation $(ARGS)

fuzz: $(VENV)/installed-test
	$(VENV)/bin/python -m tests.fuzz $(ARGS)

kill-rounds: $(VENV)/installed-test
	KILL_ROUNDS=200 $(VENV)/bin/pytest -s tests/durability/test_rounds.py $(ARGS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

generate: $(VENV)/installed-test
	$(VENV)/bin/python scripts/generate.py

bench: $(VENV)/installed-postgres
	$(VENV)/bin/python -m benchmarks $(ARGS)

bench-docs: $(VENV)/installed-postgres
	$(VENV)/bin/python -m benchmarks.report $(ARGS)

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# The interface files are copied at install time, so a change to one calls for a new install.
$(VENV)/installed-%: pyproject.toml $(wildcard thrift/* proto/*) | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.$(if $(filter run,$*),,[$*])'
	touch $@
