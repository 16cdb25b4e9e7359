PYTHON ?= python3
BIN := .venv/bin
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-full lint bench

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: .venv/installed
	$(BIN)/newfound demo

test: .venv/installed
	$(BIN)/pytest $(PARALLEL)

test-full: .venv/installed
	$(BIN)/pytest $(PARALLEL) -m ''

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py $(ARGS)
