# The tests need onnxruntime, which has no build for Python 3.15.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
DEMO := out/demo

# On Linux, PyPI's torch brings gigabytes of CUDA libraries. Prefer PyTorch's own build for this machine, if in reach.
INSTALL := $(BIN)/uv pip install --quiet --python .venv
install = $(INSTALL) --torch-backend auto --editable $(1) || $(INSTALL) --editable $(1)

# uv leaves modules to be compiled on first use, and the tests start many processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs

demo: .venv/runtime
	$(BIN)/hybridtc train examples/tickets/train.csv -o $(DEMO) --vectors none --overwrite
	$(BIN)/hybridtc evaluate $(DEMO) examples/tickets/test.csv
	$(BIN)/hybridtc predict $(DEMO) examples/tickets/new.txt

test: lint docs
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/zensical build --strict

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/runtime: pyproject.toml | $(BIN)/uv
	$(call install,.)
	touch $@

.venv/dev: pyproject.toml | $(BIN)/uv
	$(call install,'.[dev]')
	touch $@ .venv/runtime
