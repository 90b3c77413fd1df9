PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv

.PHONY: demo test lint docs

demo: $(VENV)/installed
	$(VENV)/bin/bayesirl demo

test: $(VENV)/installed-dev
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/installed-dev
	$(VENV)/bin/mkdocs build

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
