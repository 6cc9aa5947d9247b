PYTHON ?= python3
BIN := .venv/bin
VERILATOR := verilator=5.052
TEST := $(BIN)/pytest -n auto --dist worksteal

.PHONY: setup demo test test-all lint lock reports campaign gpu-kit gpu

setup: .venv/.ready

.venv/.ready: pyproject.toml requirements.lock scripts/install_verilator.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "codesign needs Python 3.11 or later: try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q codesign
	$(BIN)/python scripts/install_verilator.py $(VERILATOR)
	touch $@

demo: setup
	$(BIN)/python scripts/demo.py build/demo

test: setup
	$(TEST) -m "not slow"

test-all: setup
	$(TEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --extra synth --extra boards \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

# Needs the MLPerf Tiny models; docs/figures.md says where they come from.
MODELS ?= ../shared/data/tflite
reports: setup
	$(BIN)/python reports/designs.py $(MODELS)
	$(BIN)/codesigner explore $(MODELS)/dscnn.tflite --target ulx3s-85f -o build/front
	cp build/front/front.png docs/
	$(BIN)/python reports/area.py
	$(BIN)/python reports/software.py $(MODELS)
	$(BIN)/python reports/sparse.py
	$(BIN)/python reports/speed.py $(MODELS)/..
	$(BIN)/python reports/search.py $(MODELS)/..
	$(BIN)/python reports/boards.py $(MODELS)
	$(BIN)/python reports/dram.py ulx3s-85f
	$(BIN)/python reports/dram.py arty-a7-100
	$(BIN)/python reports/explorers.py $(MODELS)/..
	$(BIN)/python reports/rewrites.py $(MODELS)/..
	$(BIN)/python reports/networks.py $(MODELS)/..
	$(BIN)/python reports/precision.py $(MODELS)/..
	$(BIN)/python reports/pipelines.py $(MODELS)/..
	$(BIN)/python reports/onnx_nodes.py
	$(BIN)/python -m reports.tflite_operators

campaign: setup
	$(BIN)/python -m tests.campaign

# A folder with the GPU's tests and benchmarks, for any machine that has NumPy and CuPy.
gpu-kit: setup
	$(BIN)/python -m reports.gpu_kit build/gpu-kit $(wildcard $(MODELS))

# Needs an NVIDIA GPU, with a driver for CUDA 13.
gpu: gpu-kit
	$(BIN)/pip install --quiet 'cupy-cuda13x[ctk]'
	$(BIN)/pytest tests/gpu
	$(BIN)/python build/gpu-kit/run.py
	cp build/gpu-kit/reports/gpu.csv reports/
