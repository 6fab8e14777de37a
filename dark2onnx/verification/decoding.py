"""Checks of the float32 steps after the heads, by themselves."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT
from dark2onnx.model.layouts import Arrays
from dark2onnx.model.metadata import info_of
from dark2onnx.model.nms import Nms
from dark2onnx.model.nodes import nodes_for, tensors_read
from dark2onnx.model.readable import has_decoder, readable
from dark2onnx.oracle import layouts
from dark2onnx.oracle.evaluation import compute
from dark2onnx.verification.crowd import borderline_objectness, crowded_candidates
from dark2onnx.verification.subject import Subject


def decoding_errors(subject: Subject, feed: Arrays, has_wide_tolerance: bool) -> list[float]:
    """Of each check that applies to this model."""
    info = subject.info
    errors = []
    if has_decoder(subject.model):
        errors += _from_the_heads(_with_decoder(subject), feed)
    elif has_wide_tolerance and info.layout.outputs:
        # That tolerance would let wrong anchors through.
        errors += _from_the_heads(subject, feed)
    if info.layout.suppresses:
        errors.append(_on_a_crowd(subject, feed))
    return errors


def _with_decoder(raw: Subject) -> Subject:
    """A model of the raw layout as `detect` runs it."""
    model = readable(raw.model)
    subject = Subject(model, info_of(model), raw.network, raw.open_session)
    subject.tensors |= {value: raw.info.outputs[role] for role, value in raw.network.raw_outputs.items()}
    return subject


def _from_the_heads(subject: Subject, feed: Arrays) -> list[float]:
    """The oracle decodes the model's own head maps."""
    network = subject.network
    maps = set(subject.network.raw_outputs.values())
    if not maps or not maps <= subject.tensors.keys():
        return []
    inputs, placement = subject.oracle_inputs(feed)
    images = inputs[INPUT]
    results = subject.exposing(maps | subject.decisive).run(feed)
    shapes = network.resized((images.shape[3], images.shape[2])).shapes

    def in_model(value: str) -> Array:
        return subject.value_in(results, value, (len(images), *shapes[value]))

    known = inputs | {value: in_model(value) for value in maps}
    if any(known[value].shape[1:] != shapes[value] for value in maps):
        return [np.inf]
    after_heads = {node.output for node in network.nodes_for([network.output], known)}
    errors = []

    def observe(value: str, decoded: Array) -> Array:
        if value not in subject.decisive or value not in after_heads:
            return decoded
        errors.append(subject.value_error(value, in_model(value), decoded, images))
        return in_model(value)

    values = compute(network, known, layouts.needed_values(network, subject.info.plan), observe)
    want = subject.expected_outputs(values, placement)
    frame = layouts.frame_of(values, placement)
    return [*errors, *subject.output_errors(results, want, frame, subject.box_roles).values()]


def _on_a_crowd(subject: Subject, feed: Arrays) -> float:
    """Pictures may give no detections at all, so NMS also runs on candidates that keep it busy."""
    network = subject.network
    inputs, placement = subject.oracle_inputs(feed)
    batch, _, height, width = inputs[INPUT].shape
    shapes = network.resized((width, height)).shapes
    nms = Nms.of(network, subject.info.plan)
    given = {value: borderline_objectness((batch, *shapes[value]), nms) for value in network.side_outputs.values()}
    given[network.output] = crowded_candidates((batch, *shapes[network.output]), (width, height), nms)
    if not given.keys() <= subject.tensors.keys() or len(subject.info.names) != network.classes:
        return np.inf
    tail = _part_between(subject.model, given, [subject.info.outputs[role] for role in subject.box_roles])
    got = subject.open_session(tail).run({**feed, **given})
    values = inputs | given
    want = layouts.model_outputs(replace(network, states={}), replace(subject.info.plan, tap=()), values, placement)
    return max(subject.output_errors(got, want, layouts.frame_of(values, placement), subject.box_roles).values())


def _part_between(model: onnx.ModelProto, given: Arrays, names: Collection[str]) -> onnx.ModelProto:
    """The part of a model between some tensors, which become inputs, and some outputs."""
    nodes = nodes_for(model.graph, names, known=given)
    wanted = {name for node in nodes for name in tensors_read(node)}
    inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in given.items()]
    outputs = [value for value in model.graph.output if value.name in names]
    constants = [constant for constant in model.graph.initializer if constant.name in wanted]
    graph = onnx.helper.make_graph(nodes, "tail", [*model.graph.input, *inputs], outputs, constants)
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
