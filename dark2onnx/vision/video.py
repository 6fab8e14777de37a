"""Videos, cameras and streams as frames. PyAV is imported only when one is opened."""

import importlib.util
import os
import re
import threading
from collections import deque
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Generic, TypeVar

from dark2onnx.base.addresses import hide_secrets, split_address
from dark2onnx.base.errors import VideoError
from dark2onnx.base.types import PathLike
from dark2onnx.vision.frames import Frame

Source = PathLike | int
Item = TypeVar("Item")

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".3gp", ".ogv", ".mxf", ".vob", ".nut", ".y4m", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
_FRAMES_AHEAD = 3


def is_video(source: object) -> bool:
    """Whether it names a video file, a camera or a stream."""
    if camera_number(source) is not None:
        return True
    if not isinstance(source, str | os.PathLike):
        return False
    name = os.fsdecode(source)
    return is_stream(name) or (Path(name).suffix.lower() in SUFFIXES and not os.path.isdir(name))  # noqa: PTH112


def is_stream(name: str) -> bool:
    return split_address(name) is not None and not os.path.lexists(name)


def camera_number(source: object) -> int | None:
    """For 0, "0" and /dev/video0. A file or folder named 0 comes first."""
    if isinstance(source, int) and not isinstance(source, bool):
        return source
    name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else ""
    if isinstance(source, str) and re.fullmatch("[0-9]{1,2}", name) and not os.path.lexists(name):
        return int(name)
    device = re.fullmatch("/dev/video([0-9]{1,3})", name)
    return int(device[1]) if device else None


def read_video(source: Source) -> Generator[Frame, None, None]:
    """The frames of a video, camera or stream. A damaged one raises VideoError after all that it could give."""
    yield from Video(source).frames()


class Video:
    """An open video, camera or stream.

    Attributes:
        name: What it is called in results and messages. It never holds a password.
        path: Its file, if it is one.
        live: Whether its frames go stale.
        timing: What an annotated copy needs to play as it does.
        length: The number of frames, where the file records it.
    """

    def __init__(self, source: Source) -> None:
        number = camera_number(source)
        given = "" if isinstance(source, int) else os.fspath(source)
        self.path = Path(given) if number is None and not is_stream(given) else None
        self.name = f"camera {number}" if number is not None else given if self.path else hide_secrets(given)
        if importlib.util.find_spec("av") is None:
            raise VideoError(f"{self.name}: video needs PyAV. Install it with: pip install 'dark2onnx[video]'")
        from dark2onnx.vision import video_decoding, video_opening

        if number is not None:
            container, self.live = video_opening.open_camera(number, self.name), True
        elif self.path:
            container, self.live = video_opening.open_file(self.path), False
        else:
            container = video_opening.open_stream(given, self.name)
            self.live = video_opening.is_endless(container)
        self._decoder = video_decoding.Decoder(container, self.name, self.live)
        self.timing, self.length = self._decoder.timing, self._decoder.length

    def frames(self) -> Generator[Frame, None, None]:
        """Decoded on another thread. A file waits for its reader. A live source keeps only its newest frame."""
        decoder = self._decoder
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
        self._items, self._drops = items, drops
        self._waiting: deque[Item] = deque(maxlen=1 if drops else _FRAMES_AHEAD)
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
                        self._changed.wait_for(self._may_go_on)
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

    def _may_go_on(self) -> bool:
        return self._drops or self._abandoned or len(self._waiting) < _FRAMES_AHEAD
