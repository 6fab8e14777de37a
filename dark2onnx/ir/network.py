"""A loaded network: its operations, and what is known about their origin and use."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import ceil, log2

from dark2onnx.base.errors import OptionError, ShapeError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.ir.ops import Binary, Op, Shape, check_elements, require, show
from dark2onnx.ir.rules import HeadForm, NmsRule, OutputKind, ResizeRule, Task
from dark2onnx.ir.source import Source

INPUT = "images"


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
    form: HeadForm = "other"
    scale_x_y: float = 1.0
    objectness: str | None = None  # the value that holds it, [1, candidates]


@dataclass(frozen=True)
class HeadDecoding:
    """What a program needs to decode a head's map by itself."""

    layer: int
    stride: float | None  # None where the head reads a flat vector
    anchors: tuple[tuple[float, float], ...]  # in input pixels
    scale_x_y: float
    form: HeadForm
    stride_y: float | None = None  # where it differs from `stride`, which is then that of x alone

    def __str__(self) -> str:
        anchors = " ".join(f"{width:.6g}×{height:.6g}" for width, height in self.anchors)
        strides = "×".join(f"{stride:.6g}" for stride in (self.stride, self.stride_y) if stride)
        grid = [f"stride {strides}", f"anchors {anchors}"] if strides else []
        return ", ".join([*grid, f"scale_x_y {self.scale_x_y:g}", f"form {self.form}"])


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A model as `load` gives it. It cannot be changed, and `convert`, `verify`, `evaluate` and `Detector` take it."""

    nodes: tuple[Node, ...]
    shapes: Mapping[str, Shape]
    layers: tuple[Layer, ...]
    output: str
    output_kind: OutputKind
    task: Task
    source: Source
    heads: tuple[Head, ...] = ()
    raw_outputs: Mapping[str, str] = field(default_factory=dict)  # what `--layout raw` gives, by output name
    states: Mapping[str, str] = field(default_factory=dict)  # each recurrent input, and its next value
    side_outputs: Mapping[str, str] = field(default_factory=dict)  # what the default layout gives beside output0
    classes: int = 0
    description: str = ""
    names: tuple[str, ...] = ()
    names_file: str | None = None  # where the names were read from. A model does not store it
    resize: ResizeRule = field(default_factory=ResizeRule)
    nms: NmsRule = field(default_factory=NmsRule)
    dynamic_size: bool = False
    weights_bytes: int = 0
    readings: tuple[str, ...] = ()  # how what the files do not record was read, each with its evidence
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        size = show(self.size or self.input_shape) + (" or other sizes" if self.dynamic_size else "")
        kind = self.description or self.source.family
        return f"<Network {kind}: {self.task}, input {size}, {len(self.layers)} layers, {self.classes} classes>"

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

    def candidates_by_head(self) -> tuple[str, ...]:
        """The parts that a detector's output joins."""
        if len(self.heads) == 1:
            return (self.output,)
        return next(node.inputs for node in self.nodes if node.output == self.output)

    def head_decodings(self) -> tuple[HeadDecoding, ...]:
        return tuple(map(self._decoding, self.heads))

    def _decoding(self, head: Head) -> HeadDecoding:
        feed = self.shapes[head.feed]
        if len(feed) != 3:
            return HeadDecoding(head.layer, None, (), head.scale_x_y, head.form)
        down, across = (self.input_shape[axis] / feed[axis] for axis in (1, 2))
        x_unit, y_unit = (across, down) if head.anchors_in_cells else (1, 1)
        anchors = tuple((width * x_unit, height * y_unit) for width, height in head.anchors)
        return HeadDecoding(head.layer, across, anchors, head.scale_x_y, head.form, None if down == across else down)

    def layer_output(self, index: int) -> str:
        if index >= len(self.layers):
            raise OptionError(f"there is no layer {index}: the layers are 0 to {len(self.layers) - 1}")
        output = self.layers[index].output
        if output is None:
            raise OptionError(f"{self.layers[index]} computes nothing")
        return output

    def nodes_for(self, names: Iterable[str], known: Container[str] = ()) -> list[Node]:
        """The nodes that compute these values from the `known` ones and the inputs, in order."""
        wanted = set(names)
        nodes = []
        for node in reversed(self.nodes):
            if node.output in wanted and node.output not in known:
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def with_note(self, note: str) -> "Network":
        return replace(self, notes=(*self.notes, note))

    def with_reading(self, reading: str) -> "Network":
        return replace(self, readings=(*self.readings, reading))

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
            raise OptionError(f"{named('size', 'dynamic')} needs a network with a picture input and no recurrent state")
        width, height = self.size
        try:
            self.resized((width + 2 * self.stride, height + 4 * self.stride))
        except ShapeError as error:
            raise OptionError(f"{named('size', 'dynamic')} is not possible: {error}") from error
        return replace(self, dynamic_size=True)
