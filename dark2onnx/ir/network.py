"""A loaded network: its operations, and what is known about their origin and use."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import ceil, log2
from typing import Literal

from dark2onnx.base.errors import OptionError, ShapeError
from dark2onnx.ir.ops import Binary, Op, Shape, check_elements, require, show
from dark2onnx.model.options import Fit, ForkName, Size

INPUT = "images"
# The side output of detectors whose scores leave objectness out, so that it must pass the threshold by itself.
OBJECTNESS = "objectness"

Task = Literal["detect", "classify", "features"]
Views = Literal["whole", "mirrored", "saccade"]


@dataclass(frozen=True)
class Node:
    op: Op
    inputs: tuple[str, ...]
    output: str
    layer: int


@dataclass(frozen=True)
class Layer:
    """One layer as the source numbers it."""

    index: int
    kind: str
    line: int | None
    output: str | None  # None where the layer computes nothing
    parameters: int
    sources: tuple[int, ...] = ()  # the layers it reads, where that is not just the one before
    key: str | None = None  # in a state dict

    def __str__(self) -> str:
        place = f" on line {self.line}" if self.line else f" at {self.key}" if self.key else ""
        return f"layer {self.index} [{self.kind}]{place}"


@dataclass(frozen=True)
class Head:
    layer: int
    feed: str
    anchors: tuple[tuple[float, float], ...] = ()
    anchors_in_cells: bool = False


@dataclass(frozen=True)
class ResizeRule:
    """How a picture becomes the input. docs/detection.md defines each fit and style."""

    fit: Fit = "stretch"
    style: Literal["darknet", "opencv", "yolov5", "cornernet"] = "darknet"
    views: Views = "whole"  # CornerNet also looks at the mirrored picture, and Saccade at crops

    @property
    def fill(self) -> float:
        return {"yolov5": 114 / 255, "cornernet": 0.0}.get(self.style, 0.5)

    @property
    def clips_boxes(self) -> bool:
        return self.style in ("yolov5", "cornernet")


@dataclass(frozen=True)
class NmsRule:
    """Overlap is IoU, less (centre distance² / enclosing diagonal²)^`distance_power` where that is set."""

    distance_power: float | None = None
    best_class_only: bool = False
    soft_sigma: float | None = None  # lowers overlapping scores instead of removing them
    limit: int | None = None  # detections per picture


@dataclass(frozen=True)
class Source:
    """Which files a network came from, and how they were read. Holds no paths."""

    family: str
    hashes: Mapping[str, str] = field(default_factory=dict)
    fork: ForkName | None = None  # as given by the user
    allow_extra_weights: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    nodes: tuple[Node, ...]
    shapes: Mapping[str, Shape]
    layers: tuple[Layer, ...]
    output: str  # a detector's is [4 + classes, candidates], unless it `gives_rows`
    task: Task
    source: Source
    heads: tuple[Head, ...] = ()
    raw_outputs: Mapping[str, str] = field(default_factory=dict)  # what `--layout raw` gives, by output name
    states: Mapping[str, str] = field(default_factory=dict)  # each recurrent input, and its next value
    side_outputs: Mapping[str, str] = field(default_factory=dict)  # what the default layout gives beside output0
    classes: int = 0
    gives_rows: bool = False  # [K, 6] of corners, score and class
    description: str = ""
    names: tuple[str, ...] = ()
    resize: ResizeRule = ResizeRule()
    nms: NmsRule = NmsRule()
    dynamic_size: bool = False
    weights_bytes: int = 0
    notes: tuple[str, ...] = ()

    @property
    def input_shape(self) -> Shape:
        return self.shapes[INPUT]

    @property
    def size(self) -> Size | None:
        """Width and height, or None for a flat input."""
        return (self.input_shape[2], self.input_shape[1]) if len(self.input_shape) == 3 else None

    @property
    def stride(self) -> int:
        """How much the coarsest map is reduced, as a power of two."""
        widths = [self.shapes[layer.output][-1] for layer in self.layers if self._is_map(layer.output) and layer.output]
        return 2 ** max(0, ceil(log2(self.input_shape[-1] / min(widths)) - 0.25)) if widths else 1

    def _is_map(self, name: str | None) -> bool:
        shape = self.shapes[name] if name else ()
        return len(shape) == 3 and (shape[-1] > 1 or any(head.feed == name for head in self.heads))

    @property
    def last_maps(self) -> list[str]:
        """The values that the heads decode, or the result where there are none."""
        return list(self.raw_outputs.values()) or [self.output]

    def layer_output(self, index: int) -> str:
        if index >= len(self.layers):
            raise OptionError(f"there is no layer {index}: the layers are 0 to {len(self.layers) - 1}")
        output = self.layers[index].output
        if output is None:
            raise OptionError(f"{self.layers[index]} computes nothing")
        return output

    def nodes_for(self, names: Iterable[str], known: Container[str] = ()) -> list[Node]:
        """The nodes that compute these values from the `known` ones and the inputs, in order."""
        wanted, nodes = set(names), []
        for node in reversed(self.nodes):
            if node.output in wanted and node.output not in known:
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def resized(self, size: Size) -> "Network":
        """The same network on an input of another width and height."""
        if size == self.size:
            return self
        if self.size is None:
            raise OptionError("this network has a flat input, with no width or height")
        shapes = {name: self.shapes[name] for name in self.states} | {INPUT: (self.input_shape[0], *size[::-1])}
        for node in self.nodes:
            try:
                shapes[node.output] = node.op.infer(*(shapes[name] for name in node.inputs))
                if isinstance(node.op, Binary) and len({self.shapes[name] for name in node.inputs}) == 1:
                    require(len({shapes[name] for name in node.inputs}) == 1, "its inputs no longer line up")
                check_elements(shapes[node.output])
                require(min(shapes[node.output], default=1) > 0, "its output is empty")
            except ShapeError as error:
                raise ShapeError(f"{self.layers[node.layer]} does not work at size {show(size)}: {error}") from error
        return replace(self, shapes=shapes)

    def with_dynamic_size(self) -> "Network":
        if self.size is None or self.states:
            raise OptionError("--size dynamic needs a network with a picture input and no recurrent state")
        width, height = self.size
        try:
            self.resized((width + 2 * self.stride, height + 4 * self.stride))
        except ShapeError as error:
            raise OptionError(f"--size dynamic is not possible: {error}") from error
        return replace(self, dynamic_size=True)
