"""Videos, cameras and streams as frames. PyAV is imported only when one is opened."""

import importlib.util
import os
import re
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dark2onnx.base.addresses import hide_secrets, split_address
from dark2onnx.base.errors import VideoError
from dark2onnx.base.files import is_folder
from dark2onnx.base.types import Array, PathLike
from dark2onnx.vision.frames import NO_PIXELS, Frame
from dark2onnx.vision.parallel import ahead
from dark2onnx.vision.pictures.formats import VIDEO_SUFFIXES

if TYPE_CHECKING:
    from dark2onnx.vision.video.decoding import DecodedFrame, VideoDecoder

WRITTEN_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")


def is_video(source: object) -> bool:
    """Whether it names a video file, a camera or a stream."""
    return _camera_number(source) is not None or _is_stream(source) or is_video_file(source)


def is_video_file(source: object) -> bool:
    name = _as_text(source)
    return Path(name).suffix.lower() in VIDEO_SUFFIXES and not _is_stream(name) and not is_folder(name)


def _as_text(source: object) -> str:
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else ""


def _is_stream(source: object) -> bool:
    name = _as_text(source)
    return split_address(name) is not None and not os.path.lexists(name)


def _camera_number(source: object) -> int | None:
    """For 0, "0" and /dev/video0. A file or folder named 0 comes first."""
    if isinstance(source, int) and not isinstance(source, bool):
        return source
    name = _as_text(source)
    if isinstance(source, str) and re.fullmatch("[0-9]{1,2}", name) and not os.path.lexists(name):
        return int(name)
    device = re.fullmatch("/dev/video([0-9]{1,3})", name)
    return int(device[1]) if device else None


def read_video(source: PathLike | int, every: int = 1) -> Generator[Frame, None, None]:
    """The frames of a video, camera or stream. A damaged one raises VideoError after all that it could give.

    See `Video.frames`.
    """
    yield from Video(source).open().frames(every)


class Video:
    """A video, camera or stream. `live` and `length` are known once it is open.

    Attributes:
        name: What it is called in results and messages. It never holds a password.
        path: Its file, if it is one.
        live: Whether its frames go stale.
        length: The number of frames, where the file records it.
    """

    def __init__(self, source: PathLike | int) -> None:
        self._camera = _camera_number(source)
        self._given = _as_text(source)
        self.path: Path | None = None
        if self._camera is not None:
            self.name = f"camera {self._camera}"
        elif _is_stream(self._given):
            self.name = hide_secrets(self._given)
        else:
            self.name = self._given
            self.path = Path(self._given)
        self.live = False
        self.length: int | None = None
        self._decoder: VideoDecoder | None = None

    def open(self) -> "Video":
        self._decoder = self._open_decoder()
        self.length = self._decoder.length
        return self

    def _open_decoder(self) -> "VideoDecoder":
        if importlib.util.find_spec("av") is None:
            raise VideoError(f"{self.name}: video needs PyAV. Install the extra dark2onnx[video]")
        from dark2onnx.vision.video import opening
        from dark2onnx.vision.video.decoding import VideoDecoder

        if self._camera is not None:
            container = opening.open_camera(self._camera, self.name)
            self.live = True
        elif self.path:
            container = opening.open_file(self.path)
        else:
            container = opening.open_stream(self._given, self.name)
            self.live = opening.is_endless(container)
        return VideoDecoder(container, self.name, self.live, self.path)

    @property
    def seconds(self) -> float:
        """The time spent so far on decoding, without that of waiting for a stream."""
        return self._decoder.seconds if self._decoder else 0

    def count_frames(self) -> int | None:
        """Of a file that is not open, without decoding it. None if it cannot be read to its end."""
        with suppress(VideoError):
            return self._open_decoder().count_frames()
        return None

    def is_copy(self) -> bool:
        """Whether it is a file that `writing_copy` wrote."""
        from dark2onnx.vision.video.encoding import is_annotated

        return self.path is not None and is_annotated(self.path)

    def writing_copy(self, path: Path, every: int = 1) -> AbstractContextManager[Callable[[Array, float], None]]:
        """Write other pixels as a video that plays as this one does. See `writing_video`."""
        from dark2onnx.vision.video.encoding import writing_video

        assert self._decoder
        return writing_video(path, self._decoder.playback, every)

    def frames(self, every: int = 1) -> Generator[Frame, None, None]:
        """Frames 0, `every`, 2 × `every`… A file waits for its reader. A live source keeps only its newest frame.

        They are decoded on another thread. Their colours are converted when they are loaded, which costs as much again.
        """
        decoder = self._decoder
        assert decoder

        def wanted() -> Generator["DecodedFrame", None, None]:
            with closing(decoder.decode()) as decoded:
                yield from (frame for frame in decoded if frame.number % every == 0)

        previous = -every
        with closing(ahead(wanted(), newest_only=self.live)) as decoded:
            for image, number, seconds in decoded:
                place = (self.name, number, seconds, self.live, (number - previous) // every - 1)
                if previous < 0:  # so that colours which cannot be converted are one error, and not one for each frame
                    yield Frame(decoder.pixels(image), *place)
                else:
                    size = 3 * image.width * image.height
                    yield Frame(NO_PIXELS, *place, load=partial(decoder.pixels, image), byte_count=size)
                previous = number
