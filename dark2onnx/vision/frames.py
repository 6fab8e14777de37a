"""A decoded picture, with where it came from."""

from dataclasses import dataclass, field

from dark2onnx.base.types import Array, Size
from dark2onnx.vision.pictures.finding import PictureFile


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture, page or video frame. Nothing may write to its pixels afterwards.

    Args:
        pixels: Upright RGB or grey bytes, as [H, W, channels]. Any view will do.
        path: The name of its file or stream, fit to be printed.
        number: Its place in a video or a file with several pages, from 0.
        time: When it is shown, in seconds.
        live: Whether it comes from a camera or stream, whose frames go stale.
        dropped: How many frames of a live source were skipped just before it.
        error: Why it could not be read. It then has no pixels.
        file: How its file was found.
    """

    pixels: Array = field(repr=False)
    path: str | None = None
    number: int | None = None
    time: float | None = None
    live: bool = False
    dropped: int = 0
    error: str | None = None
    file: PictureFile | None = None

    @property
    def size(self) -> Size:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]
