import numpy as np
import pytest
from helpers import operators

from dark2onnx.conversion.tuning import speed
from dark2onnx.runtime import timing


@pytest.fixture
def untimed(monkeypatch):
    """Skips the timing of a reduced precision against float32, which takes seconds."""
    monkeypatch.setattr(speed, "with_speed_finding", lambda assembler, options, reduced, provider: reduced)


@pytest.fixture
def script(monkeypatch):
    """Sets each model's time to 10 ms, times the factor of its provider and of each kind of operator in it."""

    def use(**factors):
        def turn(self, threads):
            kinds = {self.provider, *operators(self.make())}
            return lambda: 0.01 * float(np.prod([factors.get(kind, 1) for kind in kinds]))

        monkeypatch.setattr(timing.Runnable, "turn", turn)

    return use
