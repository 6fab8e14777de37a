"""Where a Detector's time goes."""

import threading
from dataclasses import asdict, dataclass

_LOCK = threading.Lock()


@dataclass
class Timings:
    """Seconds in each stage, summed over all pictures and threads. Stages overlap, so the sum can pass the clock's.

    Attributes:
        pictures: How many pictures or frames were run.
        read: Opening and decoding them.
        prepare: Resizing them.
        run: The model.
        decode: Thresholds and NMS.
    """

    pictures: int = 0
    read: float = 0
    prepare: float = 0
    run: float = 0
    decode: float = 0

    def add(self, other: "Timings") -> None:
        """Count another's pictures and seconds too. Threads may do so at once."""
        with _LOCK:
            for name, amount in vars(other).items():
                vars(self)[name] += amount

    def as_dict(self) -> dict[str, float]:
        """The attributes by name."""
        return asdict(self)
