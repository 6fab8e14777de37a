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

    @property
    def seconds(self) -> float:
        """Of all the stages together."""
        return self.read + self.prepare + self.run + self.decode

    def add(self, pictures: int = 0, read: float = 0, prepare: float = 0, run: float = 0, decode: float = 0) -> None:
        """Add to the attributes of these names. Threads may do so at once."""
        with _LOCK:
            self.pictures += pictures
            self.read += read
            self.prepare += prepare
            self.run += run
            self.decode += decode

    def as_dict(self) -> dict[str, float]:
        """The attributes by name."""
        return asdict(self)
