PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= lstnet_speed binary_speed strategies executor_speed commands

.PHONY: install demo lint test test-gpu bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m lstnet_pl +experiment=plume

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n 2 -m 'not gpu'

test-gpu: install
	$(BIN)/pytest -m gpu

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

bench-gpu: install
	$(BIN)/python -m benchmarks.gpu_speed
