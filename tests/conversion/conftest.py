import pytest

from dark2onnx.conversion.tuning import speed


@pytest.fixture
def untimed(monkeypatch):
    """Skips the timing of a reduced precision against float32, which takes seconds."""
    monkeypatch.setattr(speed, "with_speed_finding", lambda assembler, options, reduced, provider: reduced)
