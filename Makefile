# Everything is installed into .venv on first use. Needs only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint consumers engines

demo: .venv/.ready
	$(BIN)/dark2onnx convert models/shapes.cfg -o shapes.onnx
	$(BIN)/dark2onnx verify shapes.onnx models/shapes.cfg

test: .venv/.ready
	$(BIN)/pytest -q

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Builds real TensorRT engines, which needs no GPU.
engines: .venv/.ready
	$(BIN)/pip install -q --group engine
	$(BIN)/pytest -q tests/engines

# Runs models in OpenCV, OpenVINO, Ultralytics and the others, each in an environment of its own.
consumers: .venv/.ready
	$(BIN)/pip install -q --group consumers
	$(BIN)/pytest -q tests/consumers

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e ".[cpu]" --group dev
	touch $@
