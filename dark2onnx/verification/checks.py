"""The comparisons that make up `verify`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options import LOWEST_SCORE
from dark2onnx.oracle import layouts
from dark2onnx.oracle.evaluation import compute
from dark2onnx.oracle.resizing import Placement
from dark2onnx.runtime.session import Session
from dark2onnx.verification import comparison, layers
from dark2onnx.verification.feeds import crowded_candidates
from dark2onnx.verification.int8_weights import weight_errors

Arrays = Mapping[str, Array]

# The limit for inner layers, in tolerances. No sigmoid squashes their rounding, as it does that of the outputs.
LAYER_ALLOWANCES = {"fp32": 2, "fp16": 1, "int8": 1.5}


class Checks:
    """Collects the largest errors: by output, by inner value, and of the float32 steps after the heads."""

    def __init__(
        self,
        model: onnx.ModelProto,
        info: ModelInfo,
        network: Network,
        tolerance: float,
        opener: Callable[..., Session],
    ) -> None:
        self._model, self._info, self._network, self._tolerance, self._open = model, info, network, tolerance, opener
        self._layer_error = comparison.layer_error if info.options.precision == "fp32" else comparison.rms_error
        self.layer_limit = tolerance * LAYER_ALLOWANCES[info.options.precision]
        self.output_errors = dict.fromkeys(info.outputs.values(), 0.0)
        self.inner_errors: dict[str, float] = {}
        self.weight_errors: dict[str, float] = {}
        self.decoding_error: float | None = None
        self.inputs = 0
        self._laid_out = info.layout.by_role(len(info.heads)).keys() & info.outputs.keys()
        self._tensors = layers.tensors_by_value(model, network, info)
        self._layers = layers.checked_values(network) & self._tensors.keys()
        self._decisive = layers.decisive_values(network, info) & self._tensors.keys()
        is_int8 = info.options.precision == "int8"
        gives_candidates = network.output_kind == "candidates" and network.output in self._tensors
        self._int8_candidates = {network.output} if gives_candidates and is_int8 else set()
        self._watched = self._decisive | self._int8_candidates
        self._watching_session = self._exposing(self._watched) if self._watched else None
        # The feed whose outputs were furthest off, and the oracle's layers for its last picture.
        self._worst_error = -1.0
        self.worst_feed: Arrays = {}
        self._worst_layers: dict[str, Array] = {}

    def _exposing(self, values: Collection[str]) -> Session:
        names = {self._tensors[value] for value in values} - self.output_errors.keys()
        return self._open(self._model, expose=sorted(names))

    def _inputs_of(self, feed: Arrays) -> tuple[dict[str, Array], Placement | None]:
        images, placement = layouts.network_input(
            self._network, self._info.options, feed[self._info.options.input_name]
        )
        return {INPUT: images} | {name: feed[name] for name in self._network.states}, placement

    def _value_error(self, value: str, got: Array, want: Array, images: Array) -> float:
        if value == self._network.output and self._network.output_kind == "candidates":
            return comparison.candidates_error(got, want, (images.shape[-1], images.shape[-2]))
        return self._layer_error(got, want)

    def _note_inner(self, value: str, error: float) -> None:
        self.inner_errors[value] = max(error, self.inner_errors.get(value, 0))

    def _errors_by_role(
        self, got: Arrays, values: Arrays, placement: Placement | None, roles: Collection[str]
    ) -> dict[str, float]:
        network, options = self._network, self._info.options
        want, frame = layouts.model_outputs(network, options, values, placement), layouts.frame_of(values, placement)
        by_role = {role: got[name] for role, name in self._info.outputs.items() if role in roles}
        errors = comparison.output_errors(by_role, want, self._info, frame)
        return {self._info.outputs[role]: error for role, error in errors.items()}

    def compare_outputs(self, feed: Arrays, got: Arrays) -> None:
        """The oracle takes each decision on the model's own operands, provided that those are right."""
        network, (inputs, placement) = self._network, self._inputs_of(feed)
        exposed, seen = self._watching_session.run(feed) if self._watching_session else {}, {}

        def observe(value: str, own: Array) -> Array:
            if value in self._layers:
                seen[value] = own[-1:].copy() if len(own) > 1 else own
            if value not in self._watched:
                return own
            theirs = layers.as_value(exposed[self._tensors[value]], self._tensors[value], own.shape)
            if value in self._int8_candidates and theirs.shape == own.shape:
                own = _with_background_boxes(theirs, own, min(LOWEST_SCORE, self._info.options.score_threshold))
            if value not in self._decisive:
                return own
            self._note_inner(value, error := self._value_error(value, theirs, own, inputs[INPUT]))
            return theirs if error <= (self._tolerance if value == network.output else self.layer_limit) else own

        values = compute(network, inputs, layouts.needed_values(network, self._info.options), observe)
        errors = self._errors_by_role(got, values, placement, self._info.outputs)
        self.output_errors |= {name: max(error, self.output_errors[name]) for name, error in errors.items()}
        self.inputs += len(inputs[INPUT])
        if (worst := max(errors.values())) > self._worst_error:
            self._worst_error, self.worst_feed, self._worst_layers = worst, feed, seen

    def compare_layers(self) -> None:
        batch = len(self.worst_feed[self._info.options.input_name])
        for group in layers.in_groups(list(self._worst_layers), self._network, batch):
            exposed = self._exposing(group).run(self.worst_feed)
            for value in group:
                name, want = self._tensors[value], self._worst_layers[value]
                got = layers.as_value(exposed[name], name, (batch, *want.shape[1:]))[-1:]
                self._note_inner(value, self._layer_error(got, want))

    def compare_int8_weights(self) -> None:
        inputs, _ = self._inputs_of(self.worst_feed)
        tensors = {value: self._tensors[value] for value in self._worst_layers}
        self.weight_errors = weight_errors(self._model, self._network, tensors, self.worst_feed, inputs, self._open)

    def compare_decoding(self) -> None:
        """From the model's own head inputs on. A reduced precision's wide tolerance would let wrong anchors through."""
        network, feeds = self._network, set(self._network.raw_outputs.values())
        if not feeds or not feeds <= self._tensors.keys() or not self._info.layout.outputs:
            return
        inputs, placement = self._inputs_of(self.worst_feed)
        images, exposed = inputs[INPUT], self._exposing(feeds | self._decisive).run(self.worst_feed)
        shapes = network.resized((images.shape[3], images.shape[2])).shapes

        def own_value(value: str) -> Array:
            return layers.as_value(exposed[self._tensors[value]], self._tensors[value], (len(images), *shapes[value]))

        def observe(value: str, decoded: Array) -> Array:
            if value not in self._decisive or value not in after_heads:
                return decoded
            self._note_decoding(self._value_error(value, own_value(value), decoded, images))
            return own_value(value)

        known = inputs | {value: own_value(value) for value in feeds}
        if any(known[value].shape[1:] != shapes[value] for value in feeds):
            return self._note_decoding(np.inf)
        after_heads = {node.output for node in network.nodes_for([network.output], known)}
        values = compute(network, known, layouts.needed_values(network, self._info.options), observe)
        self._note_decoding(max(self._errors_by_role(exposed, values, placement, self._laid_out).values()))

    def compare_crowded_nms(self) -> None:
        """Pictures may give no detections at all, so the NMS tail also runs on candidates that keep it busy."""
        network, (inputs, placement) = self._network, self._inputs_of(self.worst_feed)
        batch, _, height, width = inputs[INPUT].shape
        shapes = network.resized((width, height)).shapes
        given = {value: np.ones((batch, *shapes[value]), np.float32) for value in network.side_outputs.values()}
        given[network.output] = crowded_candidates((batch, *shapes[network.output]), (width, height))
        if not given.keys() <= self._tensors.keys():
            return self._note_decoding(np.inf)
        names, options = (
            {role: self._info.outputs[role] for role in self._laid_out},
            replace(self._info.options, tap=()),
        )
        got = self._open(_tail(self._model, given, names.values())).run({**self.worst_feed, **given})
        values = inputs | given
        want = layouts.model_outputs(replace(network, states={}), options, values, placement)
        by_role, frame = {role: got[name] for role, name in names.items()}, layouts.frame_of(values, placement)
        self._note_decoding(max(comparison.output_errors(by_role, want, self._info, frame).values()))

    def _note_decoding(self, error: float) -> None:
        self.decoding_error = max(error, self.decoding_error or 0)

    def rounding_noise(self) -> float:
        """How far the oracle's own results move when its input changes in the last bit, in units of the tolerance."""
        network, (inputs, _) = self._network, self._inputs_of(self.worst_feed)
        last = {name: array[-1:] for name, array in inputs.items()}
        nudged = last | {INPUT: np.nextafter(last[INPUT], np.float32(2))}
        exact, moved = (compute(network, start, [*self._worst_layers, network.output]) for start in (last, nudged))
        noise = [
            self._layer_error(moved[value], exact[value]) / LAYER_ALLOWANCES["fp32"] for value in self._worst_layers
        ]
        if network.output_kind != "detections":  # rows may swap
            noise.append(self._value_error(network.output, moved[network.output], exact[network.output], last[INPUT]))
        return max(noise, default=0.0)


def _with_background_boxes(theirs: Array, own: Array, lowest_score: float) -> Array:
    """The oracle's candidates, with the model's boxes where neither side sees an object.

    Training leaves those boxes free, so they can be many pictures wide, and INT8 moves them by as much.
    """
    is_background = np.maximum(theirs[:, 4:], own[:, 4:]).max(axis=1, keepdims=True) < lowest_score
    return np.concatenate([np.where(is_background, theirs[:, :4], own[:, :4]), own[:, 4:]], axis=1)


def _tail(model: onnx.ModelProto, given: Arrays, names: Collection[str]) -> onnx.ModelProto:
    """The part of a model between some tensors, which become inputs, and some outputs."""
    wanted, nodes = set(names), []
    for node in reversed(model.graph.node):
        if wanted.intersection(node.output) and given.keys().isdisjoint(node.output):
            wanted.update(node.input, *(inner.input for attribute in node.attribute for inner in attribute.g.node))
            nodes.append(node)
    inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in given.items()]
    outputs = [value for value in model.graph.output if value.name in names]
    constants = [constant for constant in model.graph.initializer if constant.name in wanted]
    graph = onnx.helper.make_graph(nodes[::-1], "tail", [*model.graph.input, *inputs], outputs, constants)
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
