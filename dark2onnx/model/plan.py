"""What a model is built from. The compiler, the metadata and `verify` see this, and never the user's request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from dark2onnx.base import limits
from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.values import fraction, whole_number
from dark2onnx.model.layouts import LayoutName
from dark2onnx.model.options import IOU_THRESHOLD, MOST_NMS_CANDIDATES, NMS_ROWS, SCORE_THRESHOLD, InputKind
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.precisions import PRECISIONS, Precision, PrecisionName


@dataclass(frozen=True)
class NmsRoom:
    """How much the NMS of the `nms` layout can hold."""

    rows: int = NMS_ROWS
    candidates: int = MOST_NMS_CANDIDATES
    rounds: int | None = None  # unrolled, with every shape fixed. None is a Loop, sized to the pairs that pass

    def __post_init__(self) -> None:
        if min(self.rows, self.candidates, self.rounds or 1) < 1:
            raise ValueError("the room for NMS must be 1 or more")


@dataclass(frozen=True, kw_only=True)
class Interface:
    """The part of a plan that a model's user sees. Each field is an option of `convert`, with its default."""

    precision: PrecisionName = "fp32"
    batch: int | Literal["dynamic"] = 1
    input: InputKind = "float"
    layout: LayoutName = "default"
    tap: tuple[int, ...] = ()
    input_name: str = "images"
    output_names: tuple[str, ...] = ()
    opset: int = 17
    inline_functions: bool = False
    score_threshold: float = SCORE_THRESHOLD
    iou_threshold: float = IOU_THRESHOLD
    max_detections: int | None = None

    def __post_init__(self) -> None:
        """A file's metadata may hold anything."""
        fraction("score_threshold", self.score_threshold)
        fraction("iou_threshold", self.iou_threshold)
        if self.batch != "dynamic":
            whole_number("batch", self.batch, 1, limits.BATCH)
        if self.max_detections is not None:
            whole_number("max_detections", self.max_detections, 1, MOST_NMS_CANDIDATES)


@dataclass(frozen=True, kw_only=True)
class BuildPlan(Interface):
    """The defaults describe the plain graph, and so also another converter's."""

    provider: ProviderName | None = None  # whose forms the graph has. None suits any
    for_gpu: bool = False
    any_batch: bool = False  # the graph is right for every batch, though the file declares one picture
    precision_form: str | None = None  # the pass that reduces the precision
    rewrites: Mapping[str, Any] = field(default_factory=dict)  # the other passes, each with its setting or True
    nms: NmsRoom = NmsRoom()

    @property
    def number_format(self) -> Precision:
        return PRECISIONS[self.precision]

    def checked_batch(self, asked: int | None, usual: int = 1) -> int:
        """The batch to run with: the one asked for if the model allows it, or else its own or the usual one."""
        if not isinstance(self.batch, int):
            return asked or usual
        if asked not in (None, self.batch):
            raise OptionError(
                f"this model has a fixed batch of {self.batch}. Convert it again with {named('batch', 'dynamic')}"
            )
        return self.batch
