"""A picture, with where it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dark2onnx.base.errors import PictureError
from dark2onnx.base.types import Array, Size
from dark2onnx.vision.pictures.finding import PictureFile

NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture, page or video frame. Nothing may write to its pixels afterwards.

    Args:
        pixels: Upright RGB or grey bytes, as [H, W, channels]. Any view will do.
        path: The name of its file or stream, fit to be printed.
        number: Its place in a video or a file with several pages, from 0.
        time: When it is shown, in seconds.
        live: Whether it goes stale, as a camera's frames do. It then waits neither for a batch nor for later frames.
        dropped: How many frames of a live source were skipped just before it.
        error: Why it could not be read. It then has no pixels.
        file: How its file was found.
        load: Gives its pixels, on any thread, if it has none yet.
        byte_count: The size of what `load` gives.
        reload: Gives its pixels again later, without having kept a copy.
        sequence: The same for the frames of one folder or video.
        urgent: Whether its source must not be read further until its result is handed over.
        from_iterator: Whether it is from the caller's iterator, which may pause at any time.
        seconds: How long reading it has taken so far.
    """

    pixels: Array = field(repr=False)
    path: str | None = None
    number: int | None = None
    time: float | None = None
    live: bool = False
    dropped: int = 0
    error: str | None = None
    file: PictureFile | None = None
    load: Callable[[], Array] | None = field(default=None, repr=False, kw_only=True)
    byte_count: int = field(default=0, repr=False, kw_only=True)
    reload: Callable[[], Array] | None = field(default=None, repr=False, kw_only=True)
    sequence: object = field(default=None, repr=False, kw_only=True)
    urgent: bool = field(default=False, repr=False, kw_only=True)
    from_iterator: bool = field(default=False, repr=False, kw_only=True)
    seconds: float = field(default=0, repr=False, kw_only=True)

    @property
    def size(self) -> Size:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def loaded(self) -> "Frame":
        """The frame with its pixels, or else with the reason why it has none."""
        if self.load is None:
            return self
        try:
            return self.changed(pixels=self.load(), load=None)
        except PictureError as error:
            return self.changed(error=str(error), load=None)

    def changed(self, **fields: object) -> "Frame":
        """As `dataclasses.replace`, in a fifth of its time."""
        copy = object.__new__(Frame)
        vars(copy).update(vars(self), **fields)
        return copy
