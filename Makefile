PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-pymc audit audit-idioms audit-calibration lint bench bench-operating bench-product bench-pymc bench-peers-tuning bench-device-path accelerator

demo: $(VENV)/dev
	$(BIN)/sensitivity run configs/eight_schools/study.toml --out out/demo --fresh --format png --format pdf

test: $(VENV)/dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/dev
	$(PYTEST) -m slow

# The extra holds NumPy or Matplotlib back, so CI gives it an environment of its own.
test-pymc: $(VENV)/dev $(VENV)/pymc
	$(BIN)/python -c 'import pymc, bambi'
	$(PYTEST) tests/pymc_models

# The generated studies, the idioms and calibration. For some of the first alone: make audit AUDIT="--study 17".
audit: $(VENV)/dev
	$(BIN)/python -m tests.audit $(AUDIT)
	$(if $(AUDIT),,$(BIN)/python -m tests.audit.idioms)
	$(if $(AUDIT),,$(BIN)/python -m tests.audit.calibration)

# For example: make audit-idioms IDIOMS="radon cafes".
audit-idioms: $(VENV)/dev
	$(BIN)/python -m tests.audit.idioms $(IDIOMS)

audit-calibration: $(VENV)/dev
	$(BIN)/python -m tests.audit.calibration

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# For example: make bench BENCH="--time peers baseline", then BENCH="schools --time product".
bench: $(VENV)/bench
	$(BIN)/python -m benchmarks.against_peers $(BENCH)

# For example: make bench-product BENCH="wide_site many_rows million_rows".
bench-product: $(VENV)/dev
	$(BIN)/python -m benchmarks.product $(BENCH)

# For example: make bench-pymc BENCH="logistic multilevel".
bench-pymc: $(VENV)/pymc
	$(BIN)/python -m benchmarks.pymc_twin $(BENCH)

# For example: make bench-operating BENCH="--replicates 200".
bench-operating: $(VENV)/dev
	$(BIN)/python -m benchmarks.operating $(BENCH)

bench-peers-tuning: $(VENV)/bench
	$(BIN)/python -m benchmarks.tune_peers $(BENCH)

# What a card's layout asks of the host, on simulated devices. For example: DEVICE_PATH="--rows 200".
bench-device-path: $(VENV)/dev
	$(BIN)/python -m benchmarks.device_path $(DEVICE_PATH)

# Installs nothing, so it needs no network: PYTHON must already have the project's libraries.
accelerator:
	$(PYTHON) -m benchmarks.accelerator

# An extra's stamp says that it is installed.
$(VENV)/dev $(VENV)/bench $(VENV)/pymc: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$(@F)]'
	touch $@
