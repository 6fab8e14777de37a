"""What a section's builder can see and do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dark2onnx.base.errors import ShapeError, SourceError
from dark2onnx.base.types import Array
from dark2onnx.frontends.darknet.cfg import Section
from dark2onnx.frontends.darknet.forks import Fork
from dark2onnx.frontends.darknet.reader import SectionReader
from dark2onnx.frontends.darknet.weights import WeightStream
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder, Value
from dark2onnx.ir.network import Head
from dark2onnx.ir.rules import NmsRule


@dataclass(frozen=True)
class Kernel:
    """The stored arrays of a convolution or connected layer. With batch norm, its offset is the only bias."""

    weights: Array
    bias: Array | None
    norm: ops.BatchNorm | None

    def normalise(self, x: Value) -> Value:
        return x.then(self.norm) if self.norm else x


@dataclass(frozen=True)
class LayerOutput:
    """What a finished layer offers to later ones."""

    value: Value | None
    is_image: bool = True  # a vector counts as an n×1×1 image, unless it came from a softmax or a flat route
    is_guess: bool = False  # a placeholder for a layer with a fault. Shape errors that follow from it are not reported
    kernel: Kernel | None = None
    is_linear: bool = False  # straight from a weighted layer without an activation


@dataclass(frozen=True)
class Decoded:
    """One head's candidates."""

    head: Head
    boxes: Value
    scores: Value
    nms: NmsRule = field(default_factory=NmsRule)
    objectness: Value | None = None


@dataclass
class Assembly:
    """The network so far."""

    sections: list[Section]  # without [net]
    fork: Fork
    path: Path  # of the cfg
    weights: WeightStream
    builder: Builder
    kept_activations: frozenset[int]  # layers whose activation bin_output does not drop
    outputs: list[LayerOutput] = field(default_factory=list)
    decoded: list[Decoded] = field(default_factory=list)


class Context:
    """One section while it is built."""

    def __init__(self, assembly: Assembly, options: SectionReader) -> None:
        self.assembly = assembly
        self.options = options
        self.fork = assembly.fork
        self.builder = assembly.builder
        self.weights = assembly.weights
        self.index = len(assembly.outputs)
        images = self.builder.images
        self.previous = assembly.outputs[-1] if assembly.outputs else LayerOutput(images, len(images.shape) == 3)
        self.sources: list[int] = []
        self.reads_guess = False
        # For the layer's LayerOutput.
        self.is_image = True
        self.kernel: Kernel | None = None
        self.is_linear = False

    def read(self, output: LayerOutput) -> Value:
        self.reads_guess |= output.is_guess
        if output.value is None:
            raise ShapeError("it reads a [cost] or [contrastive] layer, which computes nothing")
        return output.value

    def read_map(self, output: LayerOutput) -> Value:
        value = self.read(output)
        if not output.is_image:
            raise ShapeError("it needs an image, but reads a flat input, a softmax or a route of unequal sizes")
        return value if len(value.shape) == 3 else value.reshape(value.size, 1, 1)

    @property
    def x(self) -> Value:
        return self.read(self.previous)

    @property
    def map(self) -> Value:
        return self.read_map(self.previous)

    def element_wise_input(self) -> Value:
        self.is_image = self.previous.is_image
        return self.x

    def references(self, key: str) -> list[LayerOutput]:
        """The earlier layers that a key lists."""
        listed = [int(item) for item in self.options.numbers(key, whole=True)]
        if not listed:
            raise SourceError(f"it needs {key}=")
        indices = [item if item >= 0 else self.index + item for item in listed]
        for item, index in zip(listed, indices, strict=True):
            if not 0 <= index < self.index:
                raise SourceError(f"{key}={item} means layer {index}, which is not an earlier layer")
        self.sources += indices
        return [self.assembly.outputs[index] for index in indices]

    def leaves_random_weights(self, key: str) -> None:
        """Fatal once there are weights to convert; a cfg alone can still be inspected."""
        report = self.options.fault if self.weights.is_real else self.options.note
        report(key, f"{key}= leaves this layer with random weights, so no two runs of Darknet agree. Remove it")

    @contextmanager
    def loading(self) -> Iterator[WeightStream]:
        """The stream for a layer whose initial weights are random."""
        if self.options.flag("dontload"):
            self.leaves_random_weights("dontload")
            yield WeightStream()
        else:
            yield self.weights
