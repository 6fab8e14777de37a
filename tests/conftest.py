import os
import sys

import pytest
from draw_shapes import write_dataset
from helpers import SAMPLE
from hypothesis import HealthCheck, settings

import dark2onnx

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These change what is printed. The readline library sets COLUMNS for child processes, and so for parallel workers.
for name in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE"):
    os.environ.pop(name, None)


def pytest_configure(config):
    config.addinivalue_line("markers", "posix(reason): means nothing on Windows, and is skipped there")


def pytest_runtest_setup(item):
    if sys.platform != "win32":
        return
    if marker := item.get_closest_marker("posix"):
        pytest.skip(marker.args[0])
    if "symlink_to" in item.function.__code__.co_names:
        pytest.skip("needs symbolic links, which Windows keeps for administrators")


@pytest.fixture(scope="session")
def sample():
    return dark2onnx.load(SAMPLE)


@pytest.fixture(scope="session")
def sample_file(sample, tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "shapes.onnx"
    dark2onnx.save(dark2onnx.convert(sample), path)
    return path


@pytest.fixture(scope="session")
def fresh_pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    write_dataset(folder, 40, seed=11)
    return folder
