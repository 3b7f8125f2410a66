PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint

demo: $(VENV)/.core
	$(BIN)/partita demo

# Sophgo's toolchain is fetched wherever it can run. Elsewhere its tests are skipped.
test test-slow: $(VENV)/.dev
	$(BIN)/python -c "from partita.devices.bm.toolchain import platform_problem as p; exit(not p())" \
		|| $(BIN)/partita setup bm
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(if $(filter test-slow,$@),-m slow -rP)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c "import sys; exit(sys.version_info < (3, 11) and 'Partita needs Python 3.11 or later. Try: make PYTHON=python3.11')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[view]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.core
