"""A model in a form whose outputs hold all its boxes, for `detect` and `eval`.

Some layouts do not: `raw` is not decoded, `deepstream` keeps one class a box, the `nms` of format 1 cannot tell when
it ran out of room, and some NMS rules need the picture's shape. Each becomes the default layout here.
The file stays as it is.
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
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import TRUNCATED
from dark2onnx.model.metadata import PREFIX, info_of, properties_of, stamp

GATE = "decode/LowestObjectness"  # a constant: cells whose objectness is not above it are not decoded
DECODER_SCOPE = "decode/"  # starts every name in a stored decoder, before its role or value
_DECODER_KEY = f"{PREFIX}decoder"


def readable(model: onnx.ModelProto, *, keep_nms: bool = True) -> onnx.ModelProto:
    """The model itself if its layout can be read, or else a copy in the default layout, with metadata to match.

    Without `keep_nms`, any NMS is taken out, so that lower scores can be read than it keeps.
    """
    info = info_of(model)
    layout = info.layout
    hides_boxes = layout.suppresses and not (keep_nms and TRUNCATED in info.outputs and info.has_exact_nms)
    if info.task != "detect" or (layout.read and not hides_boxes):
        return model
    copy = _copy_with_every_cell(model)
    boxes = _expose_candidates(copy, info) if layout.outputs else _append_decoder(copy)
    states = {role: name for role, name in info.outputs.items() if role.startswith("state_")}
    outputs = [value for value in copy.graph.output if value.name in states.values()]
    del copy.graph.output[:]
    copy.graph.output.extend([*boxes.values(), *outputs])
    options = replace(info.options, layout="default", tap=(), output_names=())
    names = {role: value.name for role, value in boxes.items()} | states
    onnx.helper.set_model_props(copy, {})
    stamp(copy, replace(info, options=options, outputs=names, boxes_in_picture=False))
    return copy


def with_every_cell(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that decodes only its likely cells has all the network's values once no cell is too unlikely."""
    return _copy_with_every_cell(model) if any(tensor.name == GATE for tensor in model.graph.initializer) else model


def _copy_with_every_cell(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in copy.graph.initializer:
        if tensor.name == GATE:
            tensor.CopyFrom(onnx.helper.make_tensor(GATE, onnx.TensorProto.FLOAT, [], [-1]))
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
        raise ModelError("this --layout raw model does not record how to decode it. Convert it again")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), limits.MODEL_BYTES)
        decoder = onnx.load_model_from_string(data).graph
    except (binascii.Error, ValueError, zlib.error, DecodeError) as error:
        raise ModelError(f"this model's {_DECODER_KEY} is damaged. Convert it again") from error
    model.graph.node.extend(decoder.node)
    model.graph.initializer.extend(decoder.initializer)
    return {value.name.removeprefix(DECODER_SCOPE): value for value in decoder.output}


def _expose_candidates(model: onnx.ModelProto, info: ModelInfo) -> dict[str, onnx.ValueInfoProto]:
    """The tensors from which the layout's own nodes start. Those nodes are dropped."""
    tail = [node for node in model.graph.node if node.name.startswith("output/")]
    written = {name: node for node in model.graph.node for name in node.output}
    sources = [(node, name) for node in tail for name in node.input if name in written and written[name] not in tail]
    candidates = [name for node, name in sources if node.op_type in ("Split", "Slice")]
    if not candidates:
        raise ModelError("this model's graph was changed after convert wrote it. Convert it again")
    objectness = [name for node, name in sources if node.op_type == "Greater"]
    names = {"output0": candidates[0]} | ({OBJECTNESS: objectness[0]} if objectness else {})
    states = [name for role, name in info.outputs.items() if role.startswith("state_")]
    _keep_nodes_for(model, [*names.values(), *states])
    known = {value.name: value for value in model.graph.value_info}
    return {role: known.get(name) or onnx.ValueInfoProto(name=name) for role, name in names.items()}


def _keep_nodes_for(model: onnx.ModelProto, outputs: list[str]) -> None:
    wanted, nodes = set(outputs), model.graph.node
    for index in reversed(range(len(nodes))):
        if wanted.intersection(nodes[index].output):
            wanted.update(nodes[index].input)
        else:
            del nodes[index]
