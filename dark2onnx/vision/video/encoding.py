"""Writing frames as a video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

from dark2onnx.base.errors import FileError, VideoError
from dark2onnx.base.files import writing
from dark2onnx.base.types import Array
from dark2onnx.vision.video.colours import usual_matrix
from dark2onnx.vision.video.opening import open_file
from dark2onnx.vision.video.playback import Playback


@dataclass(frozen=True)
class _VideoFormat:
    container: str
    codec: str
    options: dict[str, str]
    has_timestamps: bool = True


# With B-frames and a variable frame rate, an MP4 records too short a duration.
# With x264's macroblock tree, no two runs give the same bytes on AVX-512.
_H264 = {"preset": "veryfast", "crf": "20", "bf": "0", "mbtree": "0"}
_FORMATS = {
    ".mp4": _VideoFormat("mp4", "h264", _H264),
    ".m4v": _VideoFormat("mp4", "h264", _H264),
    ".mov": _VideoFormat("mov", "h264", _H264),
    ".mkv": _VideoFormat("matroska", "h264", _H264),
    ".webm": _VideoFormat("webm", "vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "28", "b": "0"}),
    ".avi": _VideoFormat("avi", "mpeg4", {"qmin": "3", "qmax": "3"}, has_timestamps=False),
}
_COMMENT = "Annotated by dark2onnx"
_FINE_TICK = Fraction(1, 90_000)
_FINEST_AVI_RATE = 65_535
_SLOWEST_RATE = Fraction(1, 3600)


@contextmanager
def writing_video(path: Path, playback: Playback, every: int = 1) -> Iterator[Callable[[Array, float], None]]:
    """Gives a function that takes a frame's RGB pixels and its time. It will get one frame in `every`.

    An exception in the block keeps the frames so far, in a finished file. One in the writing itself keeps nothing.
    """
    kind = _FORMATS[path.suffix.lower()]
    # FFmpeg's ratios have 32 bits, and a phone's average rate may use most of them.
    rate = max(playback.rate / every, _SLOWEST_RATE).limit_denominator(_FINEST_AVI_RATE)
    interruption = None
    with writing(path) as file:
        try:
            # Without that flag, Matroska gets random ids.
            with av.open(file, "w", kind.container, container_options={"fflags": "bitexact"}) as container:
                container.metadata["comment"] = _COMMENT
                encoder = _VideoEncoder(container, kind, playback, rate)
                try:
                    yield encoder.add
                except BaseException as error:
                    if not encoder.is_playable:
                        raise
                    interruption = error
                encoder.finish()
        except av.FFmpegError as error:
            raise FileError(f"{path}: cannot be written: {error.strerror}") from error
    if interruption:
        raise interruption


def is_annotated(path: Path) -> bool:
    """Whether `writing_video` wrote the file."""
    with suppress(VideoError), open_file(path) as container:
        return _COMMENT in container.metadata.values()
    return False


class _VideoEncoder:
    def __init__(self, container: OutputContainer, kind: _VideoFormat, playback: Playback, rate: Fraction) -> None:
        self._container = container
        self._playback = playback
        self._rate = rate
        self._tick = _tick(playback) if kind.has_timestamps else (1 / rate).limit_denominator(_FINEST_AVI_RATE)
        stream = container.add_stream(kind.codec, rate, kind.options, time_base=self._tick)
        assert isinstance(stream, av.VideoStream)
        self._stream = stream
        self._reformatter = VideoReformatter()
        self._pts = -1
        self._has_failed = False

    @property
    def is_playable(self) -> bool:
        return self._pts >= 0 and not self._has_failed

    def add(self, pixels: Array, seconds: float) -> None:
        if self._has_failed:  # frames that were already queued
            return
        try:
            self._encode(pixels, seconds)
        except BaseException:
            self._has_failed = True
            raise

    def _encode(self, pixels: Array, seconds: float) -> None:
        # Players want 4:2:0 colour, which needs even sides.
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._pts < 0:
            self._start(pixels)
        image = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels)),
            self._stream.codec_context.width,  # the first frame's, should the source change its size
            self._stream.codec_context.height,
            "yuv420p",
            dst_colorspace=self._stream.codec_context.colorspace,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._pts = max(self._pts + 1, round(seconds / self._tick))
        image.pts = self._pts
        image.time_base = self._tick
        self._mux(image)

    def finish(self) -> None:
        self._mux(None)

    def _start(self, pixels: Array) -> None:
        codec = self._stream.codec_context
        codec.height, codec.width = pixels.shape[:2]
        codec.pix_fmt = "yuv420p"
        codec.time_base = self._tick
        codec.thread_type = "AUTO"
        codec.sample_aspect_ratio = self._playback.pixel_aspect
        codec.colorspace = usual_matrix(codec.width, codec.height)  # since an AVI cannot say which it has
        codec.color_range = ColorRange.MPEG
        codec.color_primaries = ColorPrimaries.BT709
        codec.color_trc = ColorTrc.BT709

    def _mux(self, image: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(image):
            # Only the last frame is shown for this long. The others last until the next.
            packet.duration = max(1, round(1 / (self._rate * self._tick)))
            self._container.mux(packet)


def _tick(playback: Playback) -> Fraction:
    """A unit in which the source's timestamps are whole numbers, fine enough for frames timed by their arrival."""
    return playback.time_base / max(1, int(playback.time_base / _FINE_TICK))
