PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
PYTEST = $(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint docs bench

demo: $(VENV)/installed
	$(VENV)/bin/bayesirl demo

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/installed-dev
	$(VENV)/bin/mkdocs build

# make bench DATA=FOLDER sets this checkout beside another revision, by default version 0.3.0.
AGAINST ?= 9c2844a
bench: $(VENV)/installed-dev
	other=$$(mktemp -d) && trap 'rm -rf "$$other"' EXIT && git archive $(AGAINST) | tar -xC "$$other" \
		&& $(VENV)/bin/python benchmarks/commands.py "$(DATA)" "$$other"
	$(VENV)/bin/python benchmarks/soft_values.py "$(DATA)/shanghai/links.csv"
	$(VENV)/bin/python benchmarks/gradient.py "$(DATA)/shanghai"

# The library alone.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

# With the simulators and the test tools.
$(VENV)/installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $(VENV)/installed $@
