"""The checks that make up `verify`, and their report."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from pathlib import Path

import numpy as np
import onnx

from dark2onnx.errors import ModelError, OptionError
from dark2onnx.files import PathLike
from dark2onnx.frontends import read_source
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.ir.ops import Array, show
from dark2onnx.metadata import ModelInfo, is_ours, properties_of, read_info
from dark2onnx.model_file import Model, read_model
from dark2onnx.options import ForkName, ProviderName
from dark2onnx.oracle import layouts
from dark2onnx.oracle.evaluation import compute
from dark2onnx.oracle.resizing import Placement
from dark2onnx.pictures import Pictures, expand
from dark2onnx.runtime.session import Session
from dark2onnx.signature import check_options, output_names
from dark2onnx.verification import comparison, layers
from dark2onnx.verification.feeds import crowded_candidates, make_feeds
from dark2onnx.verification.foreign import recognise

DEFAULT_TOLERANCES = {"fp32": 1e-4, "fp16": 3e-2, "int8": 0.5}
# The limit for inner layers, in tolerances. No sigmoid squashes their rounding, as it does that of the outputs.
_LAYER_ALLOWANCES = {"fp32": 10, "fp16": 1, "int8": 1.5}


@dataclass(frozen=True)
class Report:
    passed: bool
    tolerance: float
    provider: str
    inputs: int  # how many pictures were compared
    errors: dict[str, float]  # by output
    layers_compared: int
    layer_error: float  # the largest of them
    first_difference: layers.Difference | None
    notes: list[str] = field(default_factory=list)


def verify(
    model: Model,
    network: Network,
    *,
    tolerance: float | None = None,
    image: Pictures = (),
    provider: ProviderName | None = None,
    threads: int | None = None,
) -> Report:
    """Run a model (a path or a ModelProto) as it is, and hold it against the oracle's evaluation of `network`.

    The outputs must be within the tolerance. A second run shows the inner layers, which must be within ten times that:
    small scores or a softmax over many classes would otherwise hide a wrong layer.
    """
    proto = read_model(model)
    properties = properties_of(proto)
    info = read_info(properties) if is_ours(properties) else recognise(proto, network)
    if tolerance is None:
        tolerance = DEFAULT_TOLERANCES[info.options.precision]
    if not isinstance(tolerance, Real) or not 0 <= tolerance < np.inf:
        raise OptionError(f"--tolerance must be a number from 0 up, not {tolerance!r}")
    network = _as_converted(network, info)
    session = Session(proto, provider, threads=threads, exact=True)
    open_session = partial(Session, provider=session.provider, threads=threads, exact=True)
    check = _Check(proto, info, network, tolerance, open_session)
    for feed in make_feeds(network, info.options, list(expand(image))):
        check.compare(feed, session.run(feed))
    provider_name = session.provider
    del session
    check.compare_layers()
    if info.options.layout == "nms":
        check.compare_crowded_nms()
    return check.report(provider_name, is_ours(properties))


def load_as_converted(
    model: onnx.ModelProto, source: PathLike, weights: PathLike | None, fork: ForkName | None, allow_extra_weights: bool
) -> Network:
    """Read the source with the options that the model records, where none are given."""
    properties, size = properties_of(model), None
    if is_ours(properties):
        info = read_info(properties)
        size = info.size if len(info.input_shape) == 3 else None
        fork, allow_extra_weights = fork or info.source.fork, allow_extra_weights or info.source.allow_extra_weights
    return read_source(Path(source), weights, size, fork, allow_extra_weights)


def _as_converted(network: Network, info: ModelInfo) -> Network:
    """The network at the size and with the resize rule that the model was given."""
    if (len(info.input_shape), info.input_shape[0], info.task) != (
        len(network.input_shape),
        network.input_shape[0],
        network.task,
    ):
        raise ModelError(
            f"the model ({info.task}, input {show(info.input_shape)}) was not made from this network "
            f"({network.task}, input {show(network.input_shape)})"
        )
    sized = network.resized(info.size) if network.size else network
    network = replace(sized, resize=info.resize, dynamic_size=info.dynamic_size)
    check_options(network, info.options)
    if not info.outputs.keys() <= output_names(network, info.options).keys():
        raise ModelError(f"the model has the outputs {', '.join(info.outputs)}, which this network does not give")
    return network


class _Check:
    def __init__(
        self,
        model: onnx.ModelProto,
        info: ModelInfo,
        network: Network,
        tolerance: float,
        opener: Callable[..., Session],
    ) -> None:
        self._model, self._info, self._network, self._tolerance, self._open = model, info, network, tolerance, opener
        exact = info.options.precision == "fp32"
        self._layer_error = comparison.error if exact else comparison.rms_error
        self._layer_limit = tolerance * _LAYER_ALLOWANCES[info.options.precision]
        self._tensors = layers.tensors_by_value(model, network, info)
        self._layers = layers.checked_values(network) & self._tensors.keys()
        self._decisive = sorted(layers.decisive_values(network, info) & self._tensors.keys())
        self._errors = dict.fromkeys(info.outputs.values(), 0.0)
        self._read_decisive = self._reader(self._decisive) if self._decisive else None
        self._inner_errors: dict[str, float] = {}
        self._inputs = 0
        self._worst_error = -1.0
        self._worst_feed: Mapping[str, Array] = {}
        self._worst_layers: dict[str, Array] = {}

    def _reader(self, values: Iterable[str]) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        names = {value: self._tensors[value] for value in values}
        session = self._open(self._model, expose=[name for name in names.values() if name not in self._errors])

        def read(feed: Mapping[str, Array]) -> dict[str, Array]:
            results = session.run(feed)
            return {value: results[name] for value, name in names.items()}

        return read

    def _value_error(self, value: str, got: Array, want: Array, images: Array) -> float:
        if value == self._network.output and self._network.task == "detect" and not self._network.gives_rows:
            return comparison.candidates_error(got, want, (images.shape[-1], images.shape[-2]))
        return self._layer_error(got, want)

    def compare(self, feed: Mapping[str, Array], got: Mapping[str, Array]) -> None:
        """The oracle takes each decision on the model's own operands, provided that those are right."""
        network, options = self._network, self._info.options
        images, placement = layouts.network_input(network, options, feed[options.input_name])
        operands = self._read_decisive(feed) if self._read_decisive else {}
        seen = {}

        def observe(value: str, own: Array) -> Array:
            if value in self._layers:
                seen[value] = own[-1:].copy() if len(own) > 1 else own
            if value not in operands:
                return own
            theirs = layers.as_value(operands[value], self._tensors[value], own.shape)
            error = self._value_error(value, theirs, own, images)
            self._inner_errors[value] = max(error, self._inner_errors.get(value, 0))
            return theirs if error <= (self._tolerance if value == network.output else self._layer_limit) else own

        inputs = {INPUT: images} | {name: feed[name] for name in network.states}
        values = compute(network, inputs, layouts.needed_values(network, options), observe)
        worst = self._record(got, values, placement)
        self._inputs += len(images)
        if worst > self._worst_error:
            self._worst_error, self._worst_feed, self._worst_layers = worst, feed, seen

    def _record(self, got: Mapping[str, Array], values: Mapping[str, Array], placement: Placement | None) -> float:
        network, options = self._network, self._info.options
        want, frame = layouts.model_outputs(network, options, values, placement), layouts.frame_of(values, placement)
        worst = 0.0
        for role, name in self._info.outputs.items():
            error = (
                comparison.output_error(role, got[name], want[role], network, options, frame) if name in got else np.inf
            )
            self._errors[name], worst = max(self._errors[name], error), max(worst, error)
        return worst

    def compare_layers(self) -> None:
        """On the last picture of the feed whose outputs were furthest off."""
        batch = len(self._worst_feed[self._info.options.input_name])
        for group in layers.in_groups(list(self._worst_layers), self._network, batch):
            for value, tensor in self._reader(group)(self._worst_feed).items():
                want = self._worst_layers[value]
                got = layers.as_value(tensor, self._tensors[value], (batch, *want.shape[1:]))[-1:]
                self._inner_errors[value] = max(self._layer_error(got, want), self._inner_errors.get(value, 0))

    def compare_crowded_nms(self) -> None:
        """Pictures may give no detections at all, so the NMS tail also runs on candidates that keep it busy."""
        network, options, feed = self._network, self._info.options, self._worst_feed
        if network.output not in self._tensors or options.tap or network.states or network.side_outputs:
            return
        images, placement = layouts.network_input(network, options, feed[options.input_name])
        size = (images.shape[3], images.shape[2])
        crowd = crowded_candidates((len(images), *network.resized(size).shapes[network.output]), size)
        got = self._open(_cut_before(self._model, network.output)).run({**feed, network.output: crowd})
        self._record(got, {INPUT: images, network.output: crowd}, placement)

    def report(self, provider: str, has_metadata: bool) -> Report:
        layer_error = max(self._inner_errors.values(), default=0.0)
        passed = max(self._errors.values()) <= self._tolerance and layer_error <= self._layer_limit
        notes = []
        if not has_metadata:
            notes.append(f"the model has no dark2onnx metadata: read as the {self._info.options.layout} layout")
        elif differing := [
            key for key, value in self._info.source.hashes.items() if self._network.source.hashes.get(key) != value
        ]:
            notes.append(f"the model was converted from another {' and '.join(differing)} file")
        return Report(
            passed=passed,
            tolerance=float(self._tolerance),
            provider=provider,
            inputs=self._inputs,
            errors=self._errors,
            layers_compared=len(self._inner_errors),
            layer_error=layer_error,
            first_difference=None
            if passed
            else layers.first_difference(self._network, self._inner_errors, self._tolerance),
            notes=notes,
        )


def _cut_before(model: onnx.ModelProto, tensor: str) -> onnx.ModelProto:
    """The part of a model that follows a tensor, which becomes one more input."""
    wanted, nodes = {output.name for output in model.graph.output}, []
    for node in reversed(model.graph.node):
        if wanted.intersection(node.output) and tensor not in node.output:
            wanted.update(node.input, *(inner.input for attribute in node.attribute for inner in attribute.g.node))
            nodes.append(node)
    declared = next(value for value in model.graph.value_info if value.name == tensor)
    constants = [constant for constant in model.graph.initializer if constant.name in wanted]
    graph = onnx.helper.make_graph(nodes[::-1], "tail", [*model.graph.input, declared], model.graph.output, constants)
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
