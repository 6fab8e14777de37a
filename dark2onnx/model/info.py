"""What a model records about itself, so that no later command asks again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from dark2onnx.base.errors import ModelError, OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.ir.network import HeadDecoding, Network
from dark2onnx.ir.ops import Shape, check_elements, show
from dark2onnx.ir.rules import NmsRule, OutputKind, ResizeRule, Task
from dark2onnx.ir.source import Source
from dark2onnx.model.checksum import weights_checksum
from dark2onnx.model.layouts import Layout, find_layout
from dark2onnx.model.plan import BuildPlan, Interface
from dark2onnx.model.signature import output_names
from dark2onnx.model.tuning import Tuning


@dataclass(frozen=True)
class InnerTensors:
    """The names of what a layout other than the default is computed from."""

    candidates: str  # [B, 4 + C, N]
    objectness: str | None = None  # of a tree head
    gate: str | None = None  # a constant: cells whose objectness is not above it are not decoded


@dataclass(frozen=True, kw_only=True)
class NetworkFacts:
    """The part that is stored as `dark2onnx.network`."""

    task: Task
    output_kind: OutputKind
    input_shape: Shape  # of the network, at its nominal size
    dynamic_size: bool
    stride: int
    outputs: Mapping[str, str]  # role to name
    boxes_in_picture: bool  # in the pixels of the fed picture, and not in those of the network's input
    inner: InnerTensors | None = None
    weights_checksum: str | None = None  # formats 1 and 2 have none

    def __post_init__(self) -> None:
        if len(self.input_shape) not in (1, 3) or min(*self.input_shape, self.stride) < 1:
            raise ValueError("input_shape must have one or three sides, and they and the stride must be 1 or more")
        if (self.task == "detect") == (self.output_kind == "values"):
            raise ValueError(f"the task {self.task} does not give {self.output_kind}")
        if not self.outputs:
            raise ValueError("it names no outputs")
        check_elements(self.input_shape)


@dataclass(frozen=True, kw_only=True)
class ModelInfo(NetworkFacts):
    plan: BuildPlan
    source: Source
    names: tuple[str, ...]
    resize: ResizeRule
    nms: NmsRule
    heads: tuple[HeadDecoding, ...]
    tuning: Tuning | None = None
    requested: Mapping[str, Any] = field(default_factory=dict)  # a record of the options that the plan has no field for

    @classmethod
    def of(cls, network: Network, plan: BuildPlan) -> "ModelInfo":
        return cls(
            task=network.task,
            output_kind=network.output_kind,
            input_shape=network.input_shape,
            dynamic_size=network.dynamic_size,
            stride=network.stride,
            outputs=output_names(network, plan),
            boxes_in_picture=plan.input == "picture",
            weights_checksum=weights_checksum(network),
            plan=plan,
            source=network.source,
            names=network.names or tuple(f"class_{index}" for index in range(network.classes)),
            resize=network.resize,
            nms=network.nms,
            heads=network.head_decodings(),
        )

    @property
    def options(self) -> dict[str, Any]:
        """Those of `convert` that shape the file."""
        return {**self.requested, **{item.name: getattr(self.plan, item.name) for item in fields(Interface)}}

    @property
    def layout(self) -> Layout:
        return find_layout(self.output_kind, self.plan.layout)

    @property
    def size(self) -> Size:
        if len(self.input_shape) != 3:
            raise ModelError("this model has a flat input, and takes no pictures")
        return self.input_shape[2], self.input_shape[1]

    @property
    def heads_by_role(self) -> dict[str, HeadDecoding]:
        """The head that decodes each output of the raw layout."""
        return {f"head{index}": head for index, head in enumerate(self.heads)}

    @property
    def has_exact_nms(self) -> bool:
        """Whether the graph knows all that the NMS rule needs. A distance is measured in fractions of the picture."""
        return self.nms.distance_power is None or self.resize.fit == "stretch" or self.boxes_in_picture

    @property
    def notes(self) -> list[str]:
        """What a user who checks this file should know."""
        return []

    def with_chosen_rules(self, network: Network) -> Network:
        """The network with what the user chose in `convert` in place of the source's own rules."""
        if self.source.resize is None:
            return network
        return replace(network, resize=replace(network.resize, fit=self.source.resize))

    def checked_size(self, chosen: Size | None) -> Size:
        """The input size to run at: the chosen one if the model allows it, or else its own."""
        if chosen is None or chosen == self.size:
            return self.size
        if not self.dynamic_size:
            raise OptionError(
                f"this model's size is fixed at {show(self.size)}. Convert it with {named('size', 'dynamic')}"
            )
        below = [side - (side - own) % self.stride for side, own in zip(chosen, self.size, strict=True)]
        if tuple(below) != chosen:
            above = [low + self.stride * (low < side) for low, side in zip(below, chosen, strict=True)]
            nearest = " or ".join("{}x{}".format(*size) for size in (below, above) if min(size) > 0)
            raise OptionError(
                f"{named('size')} must differ from {show(self.size)} by multiples of {self.stride}: try {nearest}"
            )
        return chosen

    def checked_thresholds(self, score: float | None, iou: float | None) -> tuple[float, float]:
        """The score and IoU thresholds to run with: the given ones if the model allows them, or else its own."""
        own = self.plan
        score = own.score_threshold if score is None else score
        iou = own.iou_threshold if iou is None else iou
        if self.layout.suppresses and (score < own.score_threshold or iou != own.iou_threshold):
            raise OptionError(
                f"this model's NMS keeps scores above {own.score_threshold:g} at IoU {own.iou_threshold:g}. "
                f"Convert it again with {named('score_threshold', score)} {named('iou_threshold', iou)}"
            )
        return score, iou

    def meaning_of(self, role: str) -> str:
        """What an output holds, where its layout says, or else its role if it was renamed."""
        unit = "the picture's pixels" if self.boxes_in_picture else "input pixels"
        if output := self.layout.by_role(len(self.heads)).get(role):
            return output.meaning.format(unit=unit)
        if role in self.heads_by_role:
            return str(self.heads_by_role[role])
        return "" if self.outputs[role] == role else role
