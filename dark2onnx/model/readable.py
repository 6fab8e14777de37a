"""A model in a form whose outputs hold all its boxes, for `detect` and `eval`.

Some layouts do not: `raw` is not decoded, `deepstream` keeps one class a box, the `nms` of format 1 cannot tell when
it ran out of room, some NMS rules need the picture's shape, and a tree head's objectness is cut at the threshold that
`convert` was given. Each becomes the default layout here. The file stays as it is.
"""

import base64
import binascii
import zlib
from dataclasses import replace

import onnx
from google.protobuf.message import DecodeError

from dark2onnx.base import limits
from dark2onnx.base.errors import ModelError
from dark2onnx.ir.rules import OBJECTNESS
from dark2onnx.model.info import InnerTensors, ModelInfo
from dark2onnx.model.layouts import TRUNCATED
from dark2onnx.model.metadata import PREFIX, info_of, is_ours, properties_of, stamp
from dark2onnx.model.nodes import nodes_for

DECODER_SCOPE = "decode/"  # starts every name in a stored decoder, before its role or value
_DECODER_KEY = f"{PREFIX}decoder"


def readable(model: onnx.ModelProto, *, keep_nms: bool = True) -> onnx.ModelProto:
    """The model itself if its layout can be read, or else a copy in the default layout, with metadata to match.

    Without `keep_nms`, any NMS is taken out, so that lower scores can be read than it keeps.
    """
    info = info_of(model)
    if info.task != "detect" or _gives_all_boxes(info, keep_nms):
        return model
    copy = _copy_with_every_cell(model, info.inner)
    boxes = _find_candidates(copy, info) if info.layout.outputs else _append_decoder(copy)
    states = {role: name for role, name in info.outputs.items() if role.startswith("state_")}
    _set_outputs(
        copy.graph, [*boxes.values(), *(value for value in copy.graph.output if value.name in states.values())]
    )
    plan = replace(info.plan, layout="default", tap=(), output_names=())
    names = {role: value.name for role, value in boxes.items()} | states
    onnx.helper.set_model_props(copy, {})
    stamp(copy, replace(info, plan=plan, inner=None, outputs=names, boxes_in_picture=False))
    return copy


def _gives_all_boxes(info: ModelInfo, keep_nms: bool) -> bool:
    layout = info.layout
    if layout.read is None:
        return False
    if layout.suppresses and not (keep_nms and TRUNCATED in info.outputs and info.has_exact_nms):
        return False
    keeps_one_class = layout.picks_class and not layout.suppresses
    return not (info.inner and (info.inner.objectness or keeps_one_class))


def with_every_cell(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that decodes only its likely cells has all the network's values once no cell is too unlikely."""
    inner = info_of(model).inner if is_ours(model) else None
    return _copy_with_every_cell(model, inner) if inner and inner.gate else model


def _copy_with_every_cell(model: onnx.ModelProto, inner: InnerTensors | None) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in copy.graph.initializer:
        if inner and tensor.name == inner.gate:
            tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, onnx.TensorProto.FLOAT, [], [-1]))
    return copy


def with_free_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that takes any batch, for a model whose plan says that its graph can. Any other is given back."""
    info = info_of(model)
    if not info.plan.any_batch:
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in (*copy.graph.input, *copy.graph.output, *copy.graph.value_info):
        for first in value.type.tensor_type.shape.dim[:1]:
            if first.dim_value == 1:
                first.Clear()
    copy.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    stamp(copy, replace(info, plan=replace(info.plan, batch="dynamic", any_batch=False)))
    return copy


def has_decoder(model: onnx.ModelProto) -> bool:
    return _DECODER_KEY in properties_of(model)


def store_decoder(model: onnx.ModelProto, decoder: onnx.ModelProto) -> None:
    """`decoder` reads the model's input and raw outputs."""
    text = base64.b64encode(zlib.compress(decoder.SerializeToString())).decode()
    onnx.helper.set_model_props(model, properties_of(model) | {_DECODER_KEY: text})


def _append_decoder(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    text = properties_of(model).get(_DECODER_KEY)
    if text is None:
        raise ModelError("this model does not record how to decode its raw heads. Convert it again")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), limits.MODEL_BYTES)
        decoder = onnx.load_model_from_string(data).graph
    except (binascii.Error, ValueError, zlib.error, DecodeError) as error:
        raise ModelError(f"this model's {_DECODER_KEY} is damaged. Convert it again") from error
    model.graph.node.extend(decoder.node)
    model.graph.initializer.extend(decoder.initializer)
    return {value.name.removeprefix(DECODER_SCOPE): value for value in decoder.output}


def _find_candidates(model: onnx.ModelProto, info: ModelInfo) -> dict[str, onnx.ValueInfoProto]:
    """The tensors from which the layout's own nodes start, by their role in the default layout."""
    inner = {"output0": info.inner.candidates, OBJECTNESS: info.inner.objectness} if info.inner else {}
    names = {role: name for role, name in inner.items() if name}
    if not names or set(names.values()) - {name for node in model.graph.node for name in node.output}:
        raise ModelError("this model's graph was changed after convert wrote it. Convert it again")
    known = {value.name: value for value in model.graph.value_info}
    return {role: known.get(name) or onnx.ValueInfoProto(name=name) for role, name in names.items()}


def _set_outputs(graph: onnx.GraphProto, outputs: list[onnx.ValueInfoProto]) -> None:
    """Also drops the nodes that they do not need."""
    nodes = nodes_for(graph, [value.name for value in outputs])
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.ClearField("output")
    graph.output.extend(outputs)
