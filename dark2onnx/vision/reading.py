"""From anything that names or holds pictures to frames: listed lazily and in order, and decoded on any thread."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from dark2onnx.base.errors import PictureError
from dark2onnx.base.types import Array
from dark2onnx.vision.frames import Frame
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

_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)
# After taking this long to give an item, an iterator counts as live for so many items.
_SLOW_SECONDS, _LIVE_ITEMS = 0.05, 32


@dataclass(frozen=True)
class Entry:
    """A frame that may still have to be decoded."""

    read: Callable[[], Frame]
    size: int = 0  # in bytes, once decoded
    seconds: float = 0  # that reading it has taken so far
    sequence: object = None  # the same for the frames of one folder or video
    urgent: bool = False  # its source must not be read ahead
    live: bool = False  # it must not wait for a batch to fill
    again: Callable[[], Array] | None = None  # gives its pixels later, without having kept a copy


@dataclass(frozen=True)
class Reader:
    """Lists the frames of its inputs.

    Args:
        channels: What the network takes.
        bgr: Whether arrays have blue first.
        copies: Whether to copy an iterator's arrays, because it will be advanced while they are in use.
    """

    channels: int
    bgr: bool = False
    copies: bool = False

    def entries(self, inputs: Inputs) -> Generator[Entry, None, None]:
        """A file that cannot be read gives a frame with an error. An argument of the wrong kind raises."""
        if isinstance(inputs, int) and not isinstance(inputs, bool):
            yield from _video(inputs)
        else:
            yield from self._entries(inputs, from_iterator=False)

    def one(self, picture: Any) -> Entry:
        """For what is known to be no folder, list or video."""
        if isinstance(picture, np.ndarray):
            return self._array(check_array(picture, self.channels), from_iterator=False)
        if isinstance(picture, Frame):
            return self._frame(picture)
        origin = Frame(_NO_PIXELS)
        if isinstance(picture, str | os.PathLike):
            path = picture_path(picture)
            origin = Frame(_NO_PIXELS, os.fspath(picture), file=PictureFile.named(path))
            picture = path
        elif not isinstance(picture, Image.Image):
            picture = encoded_bytes(picture)
        pages = open_pages(picture)
        number = pages.only_number()
        read = partial(_decode, pages, number, self.channels == 4, origin)
        return Entry(read, again=partial(_decode_again, picture, number, pages.byte_count))

    def _entries(self, item: Any, from_iterator: bool) -> Iterator[Entry]:
        if isinstance(item, np.ndarray):
            yield from self._arrays(item, from_iterator)
        elif isinstance(item, Frame):
            yield self._frame(item)
        elif isinstance(item, str | os.PathLike):
            yield from self._files(item)
        elif isinstance(item, list | tuple):
            for part in item:
                yield from self._entries(part, from_iterator)
        elif is_collection(item):
            yield from self._iterated(item)
        elif isinstance(item, Image.Image) and from_iterator:  # which may be stepping through this image's pages
            pages = self._pages(item, [item.tell()])
            yield from (replace(entry, urgent=True, again=None) for entry in pages)
        else:
            pages = self._pages(item if isinstance(item, Image.Image) else encoded_bytes(item))
            yield from (replace(entry, urgent=from_iterator) for entry in pages)

    def _iterated(self, items: Iterable[Any]) -> Iterator[Entry]:
        """An iterator that has lately kept us waiting is live: no result should wait for its next item."""
        asked, live_items = time.perf_counter(), 0
        for item in items:
            was_slow = time.perf_counter() - asked > _SLOW_SECONDS and not isinstance(item, Frame | PictureFile)
            live_items = _LIVE_ITEMS if was_slow else max(0, live_items - 1)
            for entry in self._entries(item, from_iterator=True):
                yield replace(entry, urgent=True, live=True) if live_items else entry
            asked = time.perf_counter()

    def _arrays(self, array: Array, from_iterator: bool) -> Iterator[Entry]:
        is_batch = array.ndim == 4
        checked = check_array(array, self.channels, is_batch)
        if from_iterator and self.copies:
            checked = checked.copy()
        for pixels in checked if is_batch else [checked]:
            yield self._array(pixels, from_iterator)

    def _array(self, pixels: Array, from_iterator: bool) -> Entry:
        if self.bgr and pixels.shape[2] in (3, 4):
            pixels = pixels[..., ::-1] if pixels.shape[2] == 3 else pixels[..., [2, 1, 0, 3]]
        again = None if from_iterator else partial(np.asarray, pixels)
        return Entry(partial(Frame, pixels), pixels.nbytes, urgent=from_iterator, again=again)

    def _frame(self, frame: Frame) -> Entry:
        if frame.error or (pixels := check_array(frame.pixels, self.channels)) is frame.pixels:
            return _decoded(frame)
        return _decoded(replace(frame, pixels=pixels))

    def _files(self, path: Any) -> Iterator[Entry]:
        # Before it becomes a Path, because a stream's address may hold a password. A list file names only pictures.
        is_listed = isinstance(path, PictureFile) and path.path != path.origin
        if not is_listed and is_video(path):
            yield from _video(path)
            return
        for file in find_files([path]):
            # One path is reported as it was written.
            name = path if isinstance(path, str) and file.path == file.origin else str(file.path)
            if file.error:
                yield _decoded(Frame(_NO_PIXELS, name, error=file.error, file=file))
            else:
                yield from self._pages(file.path, origin=Frame(_NO_PIXELS, name, file=file))

    def _pages(self, source: Any, numbers: list[int] | None = None, origin: Frame | None = None) -> Iterator[Entry]:
        """The file's bytes are read at once, because the caller may go on to replace or delete it."""
        origin, alpha = origin or Frame(_NO_PIXELS), self.channels == 4
        sequence, start = origin.file and (origin.file.search or origin.file.path.parent), time.perf_counter()
        try:
            pages = open_pages(source)
            # A Pillow image is the caller's, so its pages are not ours to turn.
            numbers = numbers or ([pages.only_number()] if isinstance(source, Image.Image) else pages.numbers)
        except PictureError as error:
            yield replace(_decoded(replace(origin, error=str(error))), sequence=sequence)
            return
        if len(numbers) > 1:
            sequence = object()
        for index, number in enumerate(numbers):
            frame = replace(origin, number=index) if len(numbers) > 1 else origin
            read = partial(_decode, pages, number, alpha, frame)
            again = partial(_decode_again, source, number, pages.byte_count)
            entry = Entry(read, 3 * pages.pixel_count, sequence=sequence, again=again)
            # Pages build on one another, and the caller may change an image, so neither waits for another thread.
            if len(numbers) > 1 or isinstance(source, Image.Image):
                entry = replace(entry, read=_decoded(read()).read)
            yield replace(entry, seconds=time.perf_counter() - start)
            start = time.perf_counter()


def _decode(pages: Pages, number: int, alpha: bool, origin: Frame) -> Frame:
    try:
        return replace(origin, pixels=pages.decode(number, alpha))
    except PictureError as error:
        return replace(origin, error=str(error))


def _decode_again(source: object, number: int, byte_count: int) -> Array:
    pages = open_pages(source)
    if pages.byte_count != byte_count:
        raise PictureError(f"{source}: has changed since it was read")
    return pages.decode(number)


def _decoded(frame: Frame) -> Entry:
    return Entry(lambda: frame, frame.pixels.nbytes, sequence=frame.path, urgent=frame.live, live=frame.live)


def _video(source: Any) -> Iterator[Entry]:
    sequence, file = object(), source if isinstance(source, PictureFile) else None
    with closing(read_video(source)) as frames:
        for frame in frames:
            yield replace(_decoded(replace(frame, file=frame.file or file)), sequence=sequence)


def read_all(
    pictures: Inputs, channels: int, then: Callable[[Array], Outcome], threads: int | None = None
) -> Iterator[Outcome]:
    """`then` of the pixels of every frame, in order, computed on `threads` threads. An unreadable picture raises."""

    def work(entry: Entry) -> Outcome:
        frame = entry.read()
        if frame.error:
            raise PictureError(frame.error)
        return then(with_channels(frame.pixels, channels))

    entries = Reader(channels).entries(pictures)
    return in_order(work, entries, threads or usable_cores(), lambda entry: entry.size, lambda entry: entry.urgent)
