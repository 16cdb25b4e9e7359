PYTHON ?= python3
BIN := .venv/bin
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-full test-lowest lint bench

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

test-lowest: .venv/installed
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable . --all-extras -r pyproject.toml
	build/lowest/bin/pytest $(PARALLEL)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py $(ARGS)
