"""When a video's frames are shown, and which way up."""

import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import av
import numpy as np

from dark2onnx.base.types import Array

_USUAL_RATE = Fraction(25)
_LEAST_SECONDS_APART = 1e-4


@dataclass
class Playback:
    """How a video is played."""

    rate: Fraction  # frames a second, on average
    time_base: Fraction  # the unit of its timestamps, in seconds
    pixel_aspect: Fraction  # the width of a pixel over its height, in the upright frame
    display: tuple[int, ...] = (1, 0, 0, 1)  # a, b, c, d of the display matrix: x' = a x + c y, and y' = b x + d y

    @classmethod
    def of(cls, stream: av.VideoStream) -> Self:
        rate = _fraction(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
        return cls(rate, _fraction(stream.time_base or 1 / rate), _fraction(stream.sample_aspect_ratio or 1))

    def read_rotation(self, first: av.VideoFrame) -> None:
        if matrix := first.side_data.get("DISPLAYMATRIX"):
            self.display = tuple(np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].tolist())
            if abs(self.display[1]) > abs(self.display[0]):
                self.pixel_aspect = 1 / self.pixel_aspect

    def upright(self, pixels: Array) -> Array:
        """A view that is turned and mirrored as players do it."""
        a, b, c, d = self.display
        if abs(b) > abs(a):
            return pixels.swapaxes(0, 1)[:: -1 if b < 0 else 1, :: -1 if c < 0 else 1]
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _fraction(ratio: Any) -> Fraction:
    """From version 19 on, PyAV has a type of its own for ratios."""
    return Fraction(ratio.numerator, ratio.denominator)


class Clock:
    """Seconds since the first frame. They always rise, also where timestamps are missing or start again."""

    def __init__(self, format: av.ContainerFormat, playback: Playback, live: bool) -> None:
        self._tick = float(playback.time_base)
        self._step = float(1 / playback.rate)
        self._by_arrival = live and av.format.Flags.no_timestamps in av.format.Flags(format.flags)
        self._by_decoding_time = format.name == "avi"  # it stores no other, and FFmpeg's guess is out of order
        self._origin: float | None = None
        self._previous = -self._step

    def time_of(self, image: av.VideoFrame) -> float:
        seconds = self._previous + self._step
        if (stamp := self._stamp(image)) is not None:
            if self._origin is None or stamp - self._origin < self._previous - 2 * self._step:
                self._origin = stamp - seconds
            seconds = max(stamp - self._origin, self._previous + _LEAST_SECONDS_APART)
        self._previous = seconds
        return round(seconds, 6)

    def _stamp(self, image: av.VideoFrame) -> float | None:
        if self._by_arrival:
            return time.monotonic()
        ticks = image.dts if self._by_decoding_time else image.pts
        return None if ticks is None else ticks * self._tick
