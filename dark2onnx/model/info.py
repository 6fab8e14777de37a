"""What a model records about itself, so that no later command asks again."""

from collections.abc import Mapping
from dataclasses import dataclass

from dark2onnx.base.errors import ModelError, OptionError
from dark2onnx.base.types import Size
from dark2onnx.ir.network import HeadDecoding, Network
from dark2onnx.ir.ops import Shape, check_elements, show
from dark2onnx.ir.rules import NmsRule, OutputKind, ResizeRule, Task
from dark2onnx.ir.source import Source
from dark2onnx.model.layouts import Layout, find_layout
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.signature import output_names
from dark2onnx.model.tuning import Tuning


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
    # These two are only true of format 1.
    rules_are_chosen: bool = False  # so `verify` takes the resize and NMS rules as they are
    fit_is_assumed: bool = False  # `source.resize` holds the fit, whether or not the user chose it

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

    @classmethod
    def of(cls, network: Network, options: BuildPlan) -> "ModelInfo":
        return cls(
            task=network.task,
            output_kind=network.output_kind,
            input_shape=network.input_shape,
            dynamic_size=network.dynamic_size,
            stride=network.stride,
            outputs=output_names(network, options),
            boxes_in_picture=options.input == "picture",
            plan=options,
            source=network.source,
            names=network.names or tuple(f"class_{index}" for index in range(network.classes)),
            resize=network.resize,
            nms=network.nms,
            heads=network.head_decodings(),
        )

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
    def detection_limit(self) -> int | None:
        """How many detections the user or the source wants at most. Stopping there leaves nothing out."""
        return self.plan.max_detections or self.nms.limit

    @property
    def has_exact_nms(self) -> bool:
        """Whether the graph knows all that the NMS rule needs. A distance is measured in fractions of the picture."""
        return self.nms.distance_power is None or self.resize.fit == "stretch" or self.boxes_in_picture

    def checked_size(self, chosen: Size | None) -> Size:
        """The input size to run at: the chosen one if the model allows it, or else its own."""
        if chosen is None or chosen == self.size:
            return self.size
        if not self.dynamic_size:
            raise OptionError(f"this model's size is fixed at {show(self.size)}. Convert it with --size dynamic")
        if any((side - nominal) % self.stride for side, nominal in zip(chosen, self.size, strict=True)):
            raise OptionError(f"--size must differ from {show(self.size)} by multiples of {self.stride}")
        return chosen

    def checked_thresholds(self, score: float | None, iou: float | None) -> tuple[float, float]:
        """The score and IoU thresholds to run with: the given ones if the model allows them, or else its own."""
        own = self.plan
        score = own.score_threshold if score is None else score
        iou = own.iou_threshold if iou is None else iou
        if self.layout.suppresses and (score < own.score_threshold or iou != own.iou_threshold):
            raise OptionError(
                f"this model's NMS keeps scores above {own.score_threshold:g} at IoU {own.iou_threshold:g}. "
                f"Convert it again with `--score-threshold {score:g} --iou-threshold {iou:g}`"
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
