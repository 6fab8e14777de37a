"""What a source does around its network, as properties that say what to do. No NumPy, so that --help can read it."""

from dataclasses import dataclass
from math import isfinite
from typing import Literal

Task = Literal["detect", "classify", "features"]
Fit = Literal["stretch", "letterbox", "crop", "pad"]
ViewKind = Literal["whole", "mirrored", "saccade"]
# candidates: [4 + classes, N] of centre, size and scores. detections: [K, 6] of corners, score and class, best first.
OutputKind = Literal["candidates", "detections", "values"]
# The score of a detector with one class: the objectness alone, or its product with the class probability.
OneClass = Literal["objectness", "product"]
# How a head's map becomes boxes and scores. docs/model.md has the formulas.
HeadForm = Literal["exp", "squared", "squared-no-sigmoid", "softmax", "gaussian", "other"]

# A side output, for detectors whose scores do not include the objectness. It is held against the threshold too.
OBJECTNESS = "objectness"


@dataclass(frozen=True)
class ResizeRule:
    """How a picture becomes the input. The defaults are Darknet's, and docs/detection.md defines each property."""

    fit: Fit = "stretch"
    aligned_corners: bool = True  # or else samples lie at the centres of pixels
    fill: float = 0.5  # around the picture, from 0 to 1
    single_scale: bool = False  # one scale for both axes, and rounded sides. Darknet truncates them
    clips_boxes: bool = False
    input_grows: bool = False  # a dynamic size follows the picture's
    pad_multiple: int | None = None  # a dynamic size is padded to a multiple of this, or else of the stride
    views: ViewKind = "whole"  # the network may also see the mirrored picture, or crops
    crops_first: bool = False  # "crop" cuts the centred square out of the picture, then stretches it to the input

    def __post_init__(self) -> None:
        if not 0 <= self.fill <= 1:
            raise ValueError("fill must be between 0 and 1")
        if self.pad_multiple is not None and not 0 < self.pad_multiple <= 1024:
            raise ValueError("pad_multiple must be from 1 to 1024")


@dataclass(frozen=True)
class NmsRule:
    """Overlap is IoU, less (centre distance² / enclosing diagonal²)^`distance_power` where that is set."""

    distance_power: float | None = None
    best_class_only: bool = False
    soft_sigma: float | None = None  # lowers overlapping scores instead of removing them

    def __post_init__(self) -> None:
        if self.distance_power is not None and not isfinite(self.distance_power):
            raise ValueError("distance_power must be finite")
        if self.soft_sigma is not None and not 0 < self.soft_sigma < float("inf"):
            raise ValueError("soft_sigma must be above 0")
