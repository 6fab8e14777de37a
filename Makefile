# Everything is installed into .venv on first use. Needs only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin
TESTED := .[cpu,openvino,video,plot,coco]
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint lowest package engines gpu consumers

demo: .venv/.ready
	$(BIN)/dark2onnx convert models/shapes.cfg -o shapes.onnx
	$(BIN)/dark2onnx verify shapes.onnx models/shapes.cfg

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Runs the tests on the lowest version that pyproject.toml allows of each dependency.
lowest: .venv/.dev
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install -q --python .venv-lowest --resolution lowest-direct -e "$(TESTED)"
	$(BIN)/uv pip install -q --python .venv-lowest --group test
	.venv-lowest/bin/pytest -q -n auto --maxprocesses 4

# Builds the sdist, and the wheel from it, and checks what they hold.
package: .venv/.dev
	$(BIN)/pytest -q tests/package

# Builds real TensorRT engines, which needs no GPU.
engines: .venv/.dev
	$(BIN)/pip install -q --group engine
	$(BIN)/pytest -q tests/engines

# Runs the GPU providers with no GPU. docs/gpu.md says what that shows, and what it needs.
gpu: .venv/.dev
	$(BIN)/pip install -q -e ".[webgpu]"
	$(BIN)/python tests/gpu/run.py webgpu
	$(BIN)/python tests/gpu/run.py cuda
	$(BIN)/python tests/gpu/run.py cuda12

# Runs models in OpenCV, ncnn, Ultralytics and the others, each in an environment of its own.
consumers: .venv/.dev
	$(BIN)/pytest -q tests/consumers

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e ".[cpu]"
	touch $@

.venv/.dev: .venv/.ready
	$(BIN)/pip install -q -e "$(TESTED)" --group dev
	touch $@
