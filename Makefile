PYTHON ?= python3
BIN := .venv/bin
BENCH := $(BIN)/pytest -q -p no:xdist --timeout=900 --benchmark-quiet --benchmark-columns=rounds

.PHONY: demo test lint bench bench-wide soak fuzz

demo:
	$(PYTHON) -m cortex_telemetry demo

test: .venv/ready
	$(BIN)/pytest -q -n auto $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/ready
	$(BENCH) benchmarks --ignore=benchmarks/wide $(ARGS)

bench-wide: .venv/ready
	$(BENCH) benchmarks/wide $(ARGS)

soak: .venv/ready
	$(BIN)/python -m benchmarks.soak $(ARGS)

fuzz: .venv/ready
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz $(or $(ARGS),120)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
