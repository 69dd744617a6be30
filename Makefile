WANTED := python$(shell cat .python-version)
PYTHON ?= $(if $(shell command -v $(WANTED)),$(WANTED),python3)
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS ?= test,bench,lint

# Without cached bytecode, every process that the tests start would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint gpu-check

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$(EXTRAS)]"
	$(BIN)/python -c "import featstore.dsp.compiled.loops"
	touch $@

demo: setup
	$(BIN)/train demo

test: setup
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadgroup $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: it uses the environment if there is one, else whatever $(PYTHON) can import.
# It needs pytest and the ordinary dependencies, but not PyAV, an extra or an installed featstore.
gpu-check:
	$(if $(wildcard $(VENV)/.installed),$(BIN)/python,$(PYTHON)) -m bench gpu-check $(if $(DATA),--data $(DATA))
