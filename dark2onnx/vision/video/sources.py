"""Videos, cameras and streams as frames. PyAV is imported only when one is opened."""

import importlib.util
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from dark2onnx.base.addresses import hide_secrets, split_address
from dark2onnx.base.errors import VideoError
from dark2onnx.base.files import is_folder
from dark2onnx.base.types import Array, PathLike
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.pictures.formats import VIDEO_SUFFIXES

if TYPE_CHECKING:
    from dark2onnx.vision.video.decoding import Decoder

Source = PathLike | int
Item = TypeVar("Item")

WRITTEN_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
# A file is decoded in bursts, as waking its thread for each frame takes a tenth from a small model's rate.
_MOST_AHEAD, _LEAST_AHEAD = 8, 2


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


def read_video(source: Source) -> Generator[Frame, None, None]:
    """The frames of a video, camera or stream. A damaged one raises VideoError after all that it could give."""
    yield from Video(source).open().frames()


class Video:
    """A video, camera or stream. `live` and `length` are known once it is open.

    Attributes:
        name: What it is called in results and messages. It never holds a password.
        path: Its file, if it is one.
        live: Whether its frames go stale.
        length: The number of frames, where the file records it.
    """

    def __init__(self, source: Source) -> None:
        number, given = _camera_number(source), _as_text(source)
        self.path: Path | None = None
        if number is not None:
            self.name = f"camera {number}"
        elif _is_stream(given):
            self.name = hide_secrets(given)
        else:
            self.name, self.path = given, Path(given)
        self._camera, self._given = number, given
        self.live = False
        self.length: int | None = None
        self._decoder: Decoder | None = None

    def open(self) -> "Video":
        if importlib.util.find_spec("av") is None:
            raise VideoError(f"{self.name}: video needs PyAV. Install the extra dark2onnx[video]")
        from dark2onnx.vision.video import opening
        from dark2onnx.vision.video.decoding import Decoder

        if self._camera is not None:
            container, self.live = opening.open_camera(self._camera, self.name), True
        elif self.path:
            container = opening.open_file(self.path)
        else:
            container = opening.open_stream(self._given, self.name)
            self.live = opening.is_endless(container)
        self._decoder = Decoder(container, self.name, self.live)
        self.length = self._decoder.length
        return self

    @property
    def seconds(self) -> float:
        """The time spent so far on decoding, without that of waiting for a stream."""
        return self._decoder.seconds if self._decoder else 0

    def writing_copy(self, path: Path) -> AbstractContextManager[Callable[[Array, float], None]]:
        """Write other pixels as a video that plays as this one does. See `writing_video`."""
        from dark2onnx.vision.video.encoding import writing_video

        assert self._decoder
        return writing_video(path, self._decoder.timing)

    def frames(self) -> Generator[Frame, None, None]:
        """Decoded on another thread. A file waits for its reader. A live source keeps only its newest frame."""
        decoder = self._decoder
        assert decoder
        if not self.live:
            yield from _Ahead(decoder.frames(), drops=False).take()
            return
        previous = -1
        # Converting colours costs as much as decoding, so it is spared for the frames that are dropped.
        with closing(_Ahead(decoder.decode(), drops=True).take()) as newest:
            for decoded in newest:
                yield decoder.convert(decoded, dropped=decoded.number - previous - 1)
                previous = decoded.number


class _Ahead(Generic[Item]):
    """Runs a generator on a thread of its own, a few items ahead. With `drops`, each item replaces the one before."""

    def __init__(self, items: Generator[Item, None, None], drops: bool) -> None:
        self._items = items
        self._waiting: deque[Item] = deque(maxlen=1 if drops else None)
        self._changed = threading.Condition()
        self._ended = self._abandoned = False
        self._error: Exception | None = None

    def take(self) -> Generator[Item, None, None]:
        thread = threading.Thread(target=self._fill, name="dark2onnx-video", daemon=True)
        thread.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._ended)
                    if not self._waiting:
                        break
                    item = self._waiting.popleft()
                    if self._wants_more():
                        self._changed.notify_all()
                yield item
        finally:
            with self._changed:
                self._abandoned = True
                self._changed.notify_all()
            thread.join(timeout=1)  # on a silent stream, it ends by itself when the read times out
        if self._error:
            raise self._error

    def _fill(self) -> None:
        try:
            with closing(self._items):
                for item in self._items:
                    with self._changed:
                        if len(self._waiting) >= _MOST_AHEAD:
                            self._changed.wait_for(self._wants_more)
                        if self._abandoned:
                            return
                        self._waiting.append(item)
                        self._changed.notify_all()
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _wants_more(self) -> bool:
        return self._abandoned or len(self._waiting) <= _LEAST_AHEAD
