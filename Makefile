PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test lint pytest format accuracy

demo: .venv/installed
	$(BIN)/losscast compare --example ablations.csv --by recipe --params 7B --tokens 400B --report compare.html
	$(BIN)/losscast plan --example runs.csv --gpu h100 --gpus 64 --days 30 --inference-tokens 10T --report plan.html
	$(BIN)/losscast watch --example job.log --runs runs.csv --params 7B --report watch.html

test: .venv/installed-dev
	$(MAKE) --no-print-directory -j 2 lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Many tests wait on other processes, so two cores keep three workers busy.
pytest: .venv/installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 3 --dist worksteal

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

accuracy: .venv/installed
	$(BIN)/python benchmarks/scores.py $(DATA)/..

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

# Most of their modules are never imported, so compiling them all only costs time.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q --no-compile torch==2.13.0
	$(BIN)/pip install -q --no-compile -e '.[train,like,slurm,formats,mlflow,wandb,notify,dev]'
	touch $@
