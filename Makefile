PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo fleet test lint e2e bench

demo: $(VENV)/.has-base
	$(BIN)/burr-otel demo

fleet: $(VENV)/.has-reference
	$(BIN)/python -m examples.reference $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: $(VENV)/.has-e2e
	servers=$$(bash tests/e2e/install.sh) && E2E_SERVERS=$$servers \
		$(BIN)/pytest tests/e2e --numprocesses 2 --dist loadfile

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# An old pip reports a false conflict while OpenTelemetry's packages are partly at a new release.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.$(if $(filter-out base,$*),[$*])'
	@touch $@
