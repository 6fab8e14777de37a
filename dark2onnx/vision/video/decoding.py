"""From an open video to upright RGB frames, noticing the damage that FFmpeg passes over."""

import errno
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from dark2onnx.base.errors import VideoError
from dark2onnx.base.types import Array
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.parallel import usable_cores
from dark2onnx.vision.video.damage import DamageCheck
from dark2onnx.vision.video.opening import describe

_USUAL_RATE = Fraction(25)
_LEAST_SECONDS_APART = 1e-4
_SMALL_FRAME_PIXELS = 1280 * 720


@dataclass
class Timing:
    """How a video is played."""

    rate: Fraction  # frames a second, on average
    time_base: Fraction  # the unit of its timestamps, in seconds
    pixel_aspect: Fraction  # the width of a pixel over its height, in the upright frame


@dataclass(frozen=True)
class Decoded:
    image: av.VideoFrame
    number: int
    time: float


class Decoder:
    """Owns the container, and closes it when the frames end."""

    def __init__(self, container: InputContainer, name: str, live: bool) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            container.close()
            raise VideoError(f"{name}: holds no video that can be decoded")
        self._container, self._stream, self._name, self._live = container, stream, name, live
        stream.codec_context.thread_type = _thread_type(container.format.name, stream.codec_context, live)
        rate = _fraction(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
        self.timing = Timing(rate, _fraction(stream.time_base or 1 / rate), _fraction(stream.sample_aspect_ratio or 1))
        self.length = stream.frames or None
        self.seconds = 0.0
        self._damage = DamageCheck(container, stream, float(1 / rate))
        self._reformatter = VideoReformatter()
        self._display: list[int] | None = None

    def frames(self) -> Generator[Frame, None, None]:
        with closing(self.decode()) as decoded:
            yield from map(self.convert, decoded)

    def decode(self) -> Generator[Decoded, None, None]:
        """Frames as the codec gives them. A live source's damaged frames are left out, but keep their numbers."""
        clock, started = _Clock(self._container.format, self.timing, self._live), time.monotonic()
        # A live playlist comes several seconds at once, and all but the last frame of those would be dropped.
        needs_pacing = self._live and self._container.format.name == "hls"
        done, failure = 0, None
        with self._container, av.logging.Capture() as log:
            try:
                for image in self._images():
                    log.clear()
                    self._damage.see_frame(image)
                    seconds = clock.time_of(image)
                    if needs_pacing:
                        time.sleep(min(max(0, started + seconds - time.monotonic()), 1))
                    if not (self._live and image.is_corrupt):
                        yield Decoded(image, done, seconds)
                    done += 1
            except av.FFmpegError as error:
                failure = describe(error)
            if not self._live:
                failure = failure or self._damage.verdict()
        if failure or not done:
            raise VideoError(f"{self._name}: {failure or 'there are no frames'}. Frames read: {done:,}")

    def convert(self, decoded: Decoded, dropped: int = 0) -> Frame:
        started = time.perf_counter()
        try:
            pixels = self._reformatter.reformat(decoded.image, format="rgb24", threads=1).to_ndarray()
        except av.FFmpegError as error:
            raise VideoError(f"{self._name}: its colours cannot be converted: {describe(error)}") from None
        self.seconds += time.perf_counter() - started
        upright = self._upright(pixels, decoded.image)
        return Frame(upright, self._name, decoded.number, decoded.time, self._live, dropped)

    def _images(self) -> Iterator[av.VideoFrame]:
        """All that can be decoded, also when reading fails partway."""
        # A file's last packet is flagged when it is cut short. Decoding it would lose the good frames before it too.
        suspect: list[av.Packet[Any]] = []
        try:
            for packet in self._container.demux():
                if packet.size:
                    self._damage.see_packet(packet)
                if packet.size and packet.stream_index == self._stream.index:
                    suspect.append(packet)
                    while suspect and not packet.is_corrupt:
                        yield from self._decode(suspect.pop(0))
        except av.FFmpegError as error:
            # A response of unknown length ends when the server hangs up, which FFmpeg takes for a failure.
            has_ended = error.errno == errno.EIO and self._live and self._name.startswith("http") and not suspect
            if not has_ended:
                yield from self._decode(None)
                raise
        yield from self._decode(None)

    def _decode(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        started = time.perf_counter()
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            self._damage.mark()
            return []
        finally:
            self.seconds += time.perf_counter() - started

    def _upright(self, pixels: Array, image: av.VideoFrame) -> Array:
        """Turned and mirrored as players do it, by the display matrix: x' = a x + c y, and y' = b x + d y."""
        if self._display is None:
            matrix = image.side_data.get("DISPLAYMATRIX")
            self._display = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].tolist() if matrix else [1, 0, 0, 1]
            if abs(self._display[1]) > abs(self._display[0]):
                self.timing.pixel_aspect = 1 / self.timing.pixel_aspect
        a, b, c, d = self._display
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _fraction(ratio: Any) -> Fraction:
    """From version 19 on, PyAV has a type of its own for ratios."""
    return Fraction(ratio.numerator, ratio.denominator)


def _thread_type(format: str, codec: av.VideoCodecContext, live: bool) -> str:
    """Threads that each take a frame are the fastest, but they hold frames back, which a live source cannot afford."""
    # H.264's slice threads do not flag a damaged frame, and its frame threads may miss one at the very end.
    # In a raw .h264 file, that flag is the only sign of a cut.
    if codec.name == "h264" and (live or format == "h264"):
        return "NONE"
    # With one core left beside the model's, handing small frames from thread to thread costs more than it gains.
    if usable_cores() <= 2 and 0 < codec.width * codec.height <= _SMALL_FRAME_PIXELS:
        return "NONE"
    return "SLICE" if live else "AUTO"


class _Clock:
    """Seconds since the first frame. They always rise, also where timestamps are missing or start again."""

    def __init__(self, format: av.ContainerFormat, timing: Timing, live: bool) -> None:
        self._tick, self._step = timing.time_base, float(1 / timing.rate)
        self._by_arrival = live and av.format.Flags.no_timestamps in av.format.Flags(format.flags)
        self._by_decoding_time = format.name == "avi"  # it stores no other, and FFmpeg's guess is out of order
        self._origin: float | None = None
        self._previous = -self._step

    def time_of(self, image: av.VideoFrame) -> float:
        stamp, seconds = self._stamp(image), self._previous + self._step
        if stamp is not None:
            if self._origin is None or stamp - self._origin < self._previous - 2 * self._step:
                self._origin = stamp - seconds
            seconds = max(stamp - self._origin, self._previous + _LEAST_SECONDS_APART)
        self._previous = seconds
        return round(seconds, 6)

    def _stamp(self, image: av.VideoFrame) -> float | None:
        if self._by_arrival:
            return time.monotonic()
        ticks = image.dts if self._by_decoding_time else image.pts
        return None if ticks is None else float(ticks * self._tick)
