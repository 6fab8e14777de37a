# Everything is installed into .venv on first use. Needs only Python 3.11 to 3.14 and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := -m pytest -q -n auto --maxprocesses 4
PLATFORM := $(BIN)/python tests/platforms/run.py
export VENV
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test dev lint lowest newest windows arm package engines gpu consumers

demo test dev:
	$(PYTHON) tools/make.py $@

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Runs the tests on the lowest version that pyproject.toml allows of each dependency.
lowest: dev
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install -q --python .venv-lowest --resolution lowest-direct -e ".[cpu,opencv,openvino,video,plot,coco]"
	$(BIN)/uv pip install -q --python .venv-lowest --group test
	.venv-lowest/bin/python $(PYTEST)

# Runs `make test` and the main job on the newest Python.
newest: dev
	python=$$($(PLATFORM) newest) && $(MAKE) test PYTHON="$$python" VENV=.venv-newest
	.venv-newest/bin/pytest -q tests/platforms/test_main_job.py

# Runs the tests under Wine, and pastes printed commands into cmd.exe and PowerShell.
windows: dev
	$(PLATFORM) windows $(PYTEST)
	$(PLATFORM) windows $(PYTEST) tests/platforms/test_main_job.py tests/platforms/test_cmd.py
	$(BIN)/pytest -q tests/platforms/test_powershell.py

# Runs the main job under QEMU.
arm: dev
	$(PLATFORM) arm -m pytest -q tests/platforms/test_main_job.py

# Checks what the sdist and the wheel hold, and that each extra has wheels where docs/platforms.md says so.
package: dev
	$(BIN)/pytest -q tests/package

# Builds real TensorRT engines, which needs no GPU.
engines: dev
	$(BIN)/pip install -q --group engine
	$(BIN)/pytest -q tests/engines

# Runs the GPU providers with no GPU. docs/gpu.md says what that shows, and what it needs.
gpu: dev
	$(BIN)/pip install -q -e ".[webgpu,opencv]"
	$(BIN)/python tests/gpu/run.py webgpu
	$(BIN)/python tests/gpu/run.py cuda
	$(BIN)/python tests/gpu/run.py cuda12

# Runs models in OpenCV, ncnn, Ultralytics and the others, each in an environment of its own.
consumers: dev
	$(BIN)/pytest -q tests/consumers
