# Needs only Python 3.11 to 3.13. To choose one: make demo PYTHON=/path/to/python
VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= python3 python3.13 python3.12 python3.11 python
KERNELS := hatch_build.py src/reverie/kernels/build.py $(wildcard src/reverie/kernels/native/*)

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/reverie train auto CartPole-v1

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n auto -m shipped_compiler
	$(BIN)/python -m pytest -n auto -m "not shipped_compiler" --quick-compiler

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each stamp is written last, so that an interrupted install is done again. Installing builds the kernels.
$(VENV)/installed: pyproject.toml $(KERNELS) | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml $(KERNELS) | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable ".[dev,atari,box2d,cluster,data,minatar,minigrid,onnx,report,tune,video]"
	@touch $(VENV)/installed $@

$(BIN)/pip:
	@for python in $(PYTHON); do \
	  if "$$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' 2>/dev/null; then \
	    echo "$$python -m venv $(VENV)"; exec "$$python" -m venv $(VENV); \
	  fi; \
	done; \
	echo "reverie needs Python 3.11, 3.12 or 3.13, and none of these is one: $(PYTHON)." >&2; \
	echo "Install one, or give its path: make PYTHON=/path/to/python" >&2; \
	exit 1
