import os
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.register_assert_rewrite("subjects")

from environments import QUIET, python_of  # noqa: E402
from subjects import SOURCES, Subject, subject_of  # noqa: E402

os.environ.update(QUIET)


@pytest.fixture(scope="session", autouse=True)
def _head_start(request: pytest.FixtureRequest):
    """PyTorch installs while other tests run. If that fails, the test that needs it tries again and says why."""
    with ThreadPoolExecutor(1) as pool:
        if any("ultralytics" in item.nodeid or "yolov5" in item.nodeid for item in request.session.items):
            pool.submit(python_of, "ultralytics")
        yield


@pytest.fixture(params=SOURCES)
def subject(request: pytest.FixtureRequest) -> Subject:
    return subject_of(request.param)


@pytest.fixture
def shapes() -> Subject:
    return subject_of("shapes")
