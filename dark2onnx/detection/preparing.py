"""The first stage: from a picture to the views of it that the network takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import Array, Size
from dark2onnx.detection.saccade import CROP_SIZE, OVERVIEW_SCORE, Crop, overviews
from dark2onnx.ir.ops import check_elements, show
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options import InputKind
from dark2onnx.vision.pictures.arrays import with_channels
from dark2onnx.vision.resizing import Placement, empty_batch, place, render, to_bytes


@dataclass(frozen=True, eq=False)
class View:
    """One item of a batch."""

    fed: Array  # in the form that the model takes
    placement: Placement
    mirrored: bool = False
    lowest_score: float = 0  # at or below which its boxes do not count
    is_picture: bool = False  # as it came, for the model to resize


@dataclass(frozen=True)
class Preparer:
    """Equal preparers give equal views, so several models can share them."""

    rule: ResizeRule
    channels: int
    input: InputKind
    size: Size
    growth: int | None = None  # the size follows the picture's, in steps of this
    channels_last: bool = False  # in memory, which saves some providers a copy

    @classmethod
    def for_model(cls, info: ModelInfo, chosen: Size | None) -> "Preparer":
        """`chosen` is the input size that the user asked for."""
        rule, size = info.resize, info.checked_size(chosen)
        if rule.views == "saccade":
            if size != CROP_SIZE and (chosen or not info.dynamic_size):
                raise OptionError(f"this model looks at crops of {show(CROP_SIZE)}, and detects only at that --size")
            return cls(rule, info.input_shape[0], info.plan.input, CROP_SIZE)
        grows = rule.input_grows and info.dynamic_size and chosen is None
        return cls(rule, info.input_shape[0], info.plan.input, size, info.stride if grows else None)

    @property
    def usual_dims(self) -> dict[str, int]:
        """The sides of the model's input, where they are the same for every picture."""
        varies = self.growth or (self.input == "picture" and self.rule.views == "whole")
        return {} if varies else {"width": self.size[0], "height": self.size[1]}

    @property
    def bytes_per_view(self) -> int:
        return self.channels * self.size[0] * self.size[1] * (4 if self.input == "float" else 1)

    def views(self, pictures: Sequence[Array]) -> list[list[View]]:
        """What the network looks at first, for each picture."""
        if self.rule.views != "whole" or self.growth or self.input == "picture":
            return [self._views(pixels) for pixels in pictures]
        # Rendered side by side, so that they are a batch with no further copy.
        batch = empty_batch(len(pictures), self.channels, self.size, self.channels_last)
        return [self._views(pixels, out) for pixels, out in zip(pictures, batch, strict=True)]

    def _views(self, pixels: Array, out: Array | None = None) -> list[View]:
        pixels = with_channels(pixels, self.channels)
        picture = (pixels.shape[1], pixels.shape[0])
        if self.rule.views == "saccade":
            return self.crops(pixels, overviews(picture), OVERVIEW_SCORE)
        placement = place(self.rule, picture, self._size_for(picture))
        if self.rule.views == "mirrored":
            image = render(pixels, placement, self.rule)
            return [View(self._fed(image), placement), View(self._fed(image[:, :, ::-1]), placement, mirrored=True)]
        if self.input == "picture":
            return [View(pixels, placement, is_picture=True)]
        if self.input == "uint8" and picture == placement.canvas == placement.resized:
            return [View(pixels, placement)]
        return [View(self._fed(render(pixels, placement, self.rule, out)), placement)]

    def crops(self, pixels: Array, crops: list[Crop], lowest_score: float = 0) -> list[View]:
        """Views of parts of the picture."""
        pixels, views = with_channels(pixels, self.channels), []
        for crop in crops:
            part, placement = crop.cut(pixels)
            views.append(View(self._fed(render(part, placement, self.rule)), placement, lowest_score=lowest_score))
        return views

    def _size_for(self, picture: Size) -> Size:
        if self.growth is None:
            return self.size
        width, height = (side + (usual - side) % self.growth for side, usual in zip(picture, self.size, strict=True))
        check_elements((self.channels, height, width))
        return width, height

    def _fed(self, image: Array) -> Array:
        return image if self.input == "float" else to_bytes(image)
