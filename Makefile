PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint

demo: $(VENV)/installed
	$(VENV)/bin/bayesirl demo

test: $(VENV)/installed
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
