# Each target creates the environment that it needs in .venv. Only Python 3.11 or later and a C compiler are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# What runs on CUDA: its own tests, and those of the others that are about compiled code.
CUDA_TESTS := tests/cuda tests/compile/test_images.py tests/compile/test_random_graphs.py tests/cli/test_exact_resume.py \
	tests/debugging/test_nans.py tests/debugging/test_prints.py \
	$(addprefix tests/graph/test_,$(addsuffix .py,convolution elementwise ifelse indexing numbers random scan))
EMULATED := BRICKS_BACKEND=cuda PYTHONPATH=$(CURDIR):$(CURDIR)/tests/cuda/emulator/startup
INSTALL_PYTHON ?= $(BIN)/python
REPORT ?= build/gpu-report.md

.PHONY: demo test test-cuda test-install gpu-check lint bench

demo: $(VENV)/.examples
	mkdir -p build
	cd build && $(BIN)/python ../examples/digits.py

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto

test-cuda: $(VENV)/.test $(VENV)/.test-cuda
	$(EMULATED) $(BIN)/pytest -q -n auto $(CUDA_TESTS)

# This installs the package into fresh environments of INSTALL_PYTHON, so it needs a package index.
test-install: $(VENV)/.test $(VENV)/.ziglang
	INSTALL_PYTHON="$(INSTALL_PYTHON)" $(BIN)/pytest -q -n auto --dist loadfile tests/install

# This uses the Python that is there, so that it needs no network.
gpu-check:
	$(PYTHON) -m tests.cuda.check $(REPORT) $(CUDA_TESTS)

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
