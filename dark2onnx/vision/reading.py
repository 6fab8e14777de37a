"""From anything that names or holds pictures to frames: listed lazily and in order, and decoded on any thread."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from dark2onnx.base.errors import PictureError
from dark2onnx.base.types import Array
from dark2onnx.vision.frames import NO_PIXELS, Frame
from dark2onnx.vision.parallel import in_order, usable_cores
from dark2onnx.vision.pictures.arrays import (
    Picture,
    check_array,
    encoded_bytes,
    is_collection,
    open_pages,
    with_channels,
)
from dark2onnx.vision.pictures.finding import PictureFile, find_files, picture_path
from dark2onnx.vision.pictures.pages import Pages
from dark2onnx.vision.video.sources import is_video, read_video

Outcome = TypeVar("Outcome")
# A picture, folder, list file, video, stream address or camera number, or any iterable of pictures and paths.
Inputs = Picture | Frame | int | Iterable[Picture | Frame]

_IN_MEMORY = Frame(NO_PIXELS)
# After taking this long to give an item, an iterator counts as live for so many items.
_SLOW_SECONDS = 0.05
_LIVE_ITEMS = 32


@dataclass(frozen=True)
class FrameReader:
    """Lists the frames of its inputs. Those of picture files are yet to be loaded.

    Args:
        channels: What the network takes.
        bgr: Whether arrays have blue first.
        gathers: Whether an iterator's pictures may wait for a batch. Its arrays are then copied, as it may reuse them.
        every: Give only frames 0, `every`, 2 × `every`… of a video.
    """

    channels: int
    bgr: bool = False
    gathers: bool = False
    every: int = 1

    def frames(self, inputs: Inputs) -> Generator[Frame, None, None]:
        """A file that cannot be read gives a frame with an error. An argument of the wrong kind raises."""
        if isinstance(inputs, int) and not isinstance(inputs, bool):
            yield from _video(inputs, self.every)
        else:
            yield from self._frames(inputs, from_iterator=False)

    def one(self, picture: Any) -> Frame:
        """For what is known to be no folder, list or video."""
        if isinstance(picture, np.ndarray):
            return self._array(check_array(picture, self.channels), from_iterator=False)
        if isinstance(picture, Frame):
            return self._checked(picture)
        start = perf_counter()
        origin = _IN_MEMORY
        if isinstance(picture, str | os.PathLike):
            path = picture_path(picture)
            origin = Frame(NO_PIXELS, os.fspath(picture), file=PictureFile.named(path))
            picture = path
        elif not isinstance(picture, Image.Image):
            picture = encoded_bytes(picture)
        pages = open_pages(picture)
        return self._page(picture, pages, pages.only_number(), origin, start)

    def _frames(self, item: Any, from_iterator: bool) -> Iterator[Frame]:
        if isinstance(item, PictureFile) and (item.search or item.path != item.origin):  # from a folder or a list
            yield from self._file(item, str(item.path))
        elif isinstance(item, np.ndarray):
            yield from self._arrays(item, from_iterator)
        elif isinstance(item, Frame):
            yield self._checked(item)
        elif isinstance(item, str | os.PathLike):
            yield from self._path(item)
        elif isinstance(item, list | tuple):
            for part in item:
                yield from self._frames(part, from_iterator)
        elif is_collection(item):
            yield from self._iterated(item)
        elif isinstance(item, Image.Image) and from_iterator:  # which may be stepping through this image's pages
            frames = self._pages(item, _IN_MEMORY, [item.tell()])
            yield from (frame.changed(urgent=True, reload=None) for frame in frames)
        else:
            source = item if isinstance(item, Image.Image) else encoded_bytes(item)
            yield from self._pages(source, Frame(NO_PIXELS, urgent=from_iterator))

    def _iterated(self, items: Iterable[Any]) -> Iterator[Frame]:
        """An iterator that has lately kept us waiting is live: no result should wait for its next item."""
        asked = perf_counter()
        live_items = 0
        for item in items:
            if isinstance(item, Frame | PictureFile):  # from a search or a video, and live only if it says so
                yield from self._frames(item, from_iterator=True)
            else:
                live_items = _LIVE_ITEMS if perf_counter() - asked > _SLOW_SECONDS else max(0, live_items - 1)
                for frame in self._frames(item, from_iterator=True):
                    is_live = frame.live or live_items > 0 or (frame.urgent and not self.gathers)
                    yield frame.changed(live=is_live, from_iterator=True)
            asked = perf_counter()

    def _arrays(self, array: Array, from_iterator: bool) -> Iterator[Frame]:
        is_batch = array.ndim == 4
        checked = check_array(array, self.channels, is_batch)
        if from_iterator and self.gathers:
            checked = checked.copy()
        for pixels in checked if is_batch else [checked]:
            yield self._array(pixels, from_iterator)

    def _array(self, pixels: Array, from_iterator: bool) -> Frame:
        if self.bgr and pixels.shape[2] in (3, 4):
            keeps_alpha = pixels.shape[2] == self.channels == 4
            pixels = pixels[..., [2, 1, 0, 3]] if keeps_alpha else with_channels(pixels, 3)[..., ::-1]
        return Frame(pixels, urgent=from_iterator, reload=None if from_iterator else partial(np.asarray, pixels))

    def _checked(self, frame: Frame) -> Frame:
        pixels = frame.pixels if frame.error or frame.load else check_array(frame.pixels, self.channels)
        return frame.changed(pixels=pixels, sequence=frame.sequence or frame.path)

    def _path(self, path: Any) -> Iterator[Frame]:
        if is_video(path):  # before it becomes a Path, because a stream's address may hold a password
            yield from _video(path, self.every)
            return
        for file in find_files([path]):
            # One path is reported as it was written.
            yield from self._file(file, path if isinstance(path, str) and file.path is file.origin else str(file.path))

    def _file(self, file: PictureFile, name: str) -> Iterator[Frame]:
        origin = Frame(NO_PIXELS, name, error=file.error, file=file, sequence=file.search or file.path.parent)
        return iter([origin]) if file.error else self._pages(file.path, origin)

    def _pages(self, source: Any, origin: Frame, numbers: list[int] | None = None) -> Iterator[Frame]:
        """The file's bytes are read at once, because the caller may go on to replace or delete it."""
        start = perf_counter()
        is_image = isinstance(source, Image.Image)
        try:
            pages = open_pages(source)
            # A Pillow image is the caller's, so its pages are not ours to turn.
            numbers = numbers or ([pages.only_number()] if is_image else pages.numbers)
        except PictureError as error:
            yield origin.changed(error=str(error))
            return
        if len(numbers) == 1 and not is_image:
            yield self._page(source, pages, numbers[0], origin, start)
            return
        # Pages build on one another, and the caller may change an image, so neither waits for another thread.
        sequence = object()
        for index, number in enumerate(numbers):
            numbered = origin if is_image else origin.changed(number=index, sequence=sequence)
            frame = self._page(source, pages, number, numbered, start).loaded()
            yield frame.changed(seconds=perf_counter() - start)
            start = perf_counter()

    def _page(self, source: object, pages: Pages, number: int, origin: Frame, start: float) -> Frame:
        return origin.changed(
            load=partial(pages.decode, number, self.channels == 4),
            byte_count=3 * pages.pixel_count,
            reload=partial(_decode_again, source, number, pages.byte_count),
            seconds=perf_counter() - start,
        )


def _decode_again(source: object, number: int, byte_count: int) -> Array:
    pages = open_pages(source)
    if pages.byte_count != byte_count:
        raise PictureError(f"{source}: has changed since it was read")
    return pages.decode(number)


def _video(source: Any, every: int) -> Iterator[Frame]:
    file = source if isinstance(source, PictureFile) else None
    sequence = object()
    with closing(read_video(source, every)) as frames:
        for frame in frames:
            yield frame.changed(file=frame.file or file, sequence=sequence)


def bytes_held(frame: Frame) -> int:
    """Once it is loaded."""
    return frame.byte_count or frame.pixels.nbytes


def is_urgent(frame: Frame) -> bool:
    return frame.urgent or frame.live


def read_all(
    pictures: Inputs, channels: int, then: Callable[[Array], Outcome], threads: int | None = None
) -> Iterator[Outcome]:
    """`then` of the pixels of every frame, in order, computed on `threads` threads. An unreadable picture raises."""

    def work(frame: Frame) -> Outcome:
        frame = frame.loaded()
        if frame.error:
            raise PictureError(frame.error)
        return then(with_channels(frame.pixels, channels))

    return in_order(work, FrameReader(channels).frames(pictures), threads or usable_cores(), bytes_held, is_urgent)
