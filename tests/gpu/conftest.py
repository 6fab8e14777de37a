import pytest

from dark2onnx.runtime.providers import all_providers, missing_for


def pytest_generate_tests(metafunc):
    """A test that takes `provider` runs on each GPU provider that works here. With none, it fails."""
    if "provider" in metafunc.fixturenames:
        working = [provider.name for provider in all_providers() if provider.is_gpu and not provider.missing()]
        if not working:
            pytest.fail(f"no GPU provider runs here. WebGPU lacks {missing_for('webgpu')}", pytrace=False)
        metafunc.parametrize("provider", working)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DARK2ONNX_CACHE", str(tmp_path_factory.mktemp("cache")))
