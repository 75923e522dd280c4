PYTHON ?= python3
BIN := .venv/bin
BENCH := $(BIN)/python -m benchmarks

.PHONY: demo test lint bench bench-wide bench-guard bench-baseline bench-scale bench-page soak fuzz

demo:
	$(PYTHON) -m cortex_telemetry demo

test: .venv/ready
	$(BIN)/pytest -q -n auto $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: bench-guard .venv/bench-ready
	$(BENCH) main $(ARGS)

bench-wide: bench-guard .venv/bench-ready
	$(BENCH) wide $(ARGS)

bench-guard: .venv/ready
	$(BENCH) guard

bench-baseline: .venv/ready
	$(BENCH) baseline $(ARGS)

bench-scale: .venv/ready
	$(BIN)/pytest -q -p no:xdist --timeout=3600 benchmarks/scale $(ARGS)

# ALSO names other interpreters that have the dev and bench extras. Each fills its own column.
bench-page: .venv/bench-ready
	for python in $(BIN)/python $(ALSO); do $$python -m benchmarks page $(ARGS) || exit; done

soak: .venv/ready
	$(BIN)/python -m benchmarks.soak $(ARGS)

fuzz: .venv/ready
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz $(or $(ARGS),120)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/bench-ready: .venv/ready
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@
