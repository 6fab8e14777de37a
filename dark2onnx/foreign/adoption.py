"""Another converter's file as one of ours, for `Detector` and `eval`. The file itself stays as it is."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter

from dark2onnx.base.errors import Dark2OnnxError, ModelError, OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array, Size, SizeOption
from dark2onnx.base.values import parse_size
from dark2onnx.compiler.decoder import build_decoder
from dark2onnx.foreign.adapter import GraphAdapter
from dark2onnx.foreign.graph import opset_of
from dark2onnx.foreign.inputs import ForeignInput
from dark2onnx.foreign.layouts import BOXES_CONFS, BoxReading, MapLayout, map_layout, unknown_layout
from dark2onnx.foreign.options import ForeignOptions
from dark2onnx.foreign.recognition import class_scores, first_map, hardly_responds, has_untrained_class, recognise_boxes
from dark2onnx.frontends import read_source, with_names
from dark2onnx.frontends.names import read_names
from dark2onnx.frontends.torch.rules import BEST_CLASS_NMS, LETTERBOX
from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import check_elements
from dark2onnx.ir.rules import NmsRule, OutputKind, ResizeRule
from dark2onnx.ir.source import Source
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import LayoutName
from dark2onnx.model.metadata import stamp
from dark2onnx.model.options.source import SourceOptions
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.readable import store_decoder
from dark2onnx.model.ultralytics import UltralyticsMetadata
from dark2onnx.runtime.providers import cpu_provider
from dark2onnx.runtime.session import Session
from dark2onnx.vision.pictures.arrays import synthetic_picture

_OPSETS = (11, 20)  # the first and the last in which a decoder can be written


@dataclass(frozen=True)
class _Adapted:
    """What the adapted model gives."""

    description: str  # of the file's own layout
    layout: LayoutName
    outputs: dict[str, str]
    classes: int | None
    kind: OutputKind = "candidates"
    is_from_pytorch: bool = False


def adopt(model: onnx.ModelProto, options: ForeignOptions, size: SizeOption) -> tuple[onnx.ModelProto, str]:
    """A copy with dark2onnx metadata and a fixed size, and a note on how it was read."""
    metadata = UltralyticsMetadata.of(model)
    if metadata and metadata.task != "detect":
        raise ModelError(f"of Ultralytics' models only the YOLO detectors can be run, and this is for {metadata.task}")
    network = _read_cfg(Path(options.cfg)) if options.cfg else None
    fed = ForeignInput.of(model, network.input_shape[0] if network else None)
    if options.pixels:
        fed = fed.taking(options.pixels)
    chosen = _size(fed, size, network.size if network else metadata.size if metadata else None)
    channels = fed.channels or (network.input_shape[0] if network else 3)
    check_elements((fed.batch or 1, channels, *chosen))
    outputs, picked_from = _trial(model, fed, channels, chosen, doubts_range=not options.pixels)

    maps = map_layout(outputs, fed.batch or 1)
    adapter = GraphAdapter(_with_decodable_opset(model) if maps and network else model)
    input_name, input_kind = adapter.take_pictures(fed, channels, chosen)
    if maps:
        network = network and network.resized(chosen)
        result = _maps(adapter, maps, outputs, network)
    elif metadata and metadata.is_final:
        result = _detections(adapter, outputs)
    else:
        reading = recognise_boxes(outputs, fed.batch or 1, chosen, len(metadata.names) if metadata else None)
        result = _boxes(adapter, reading, outputs, picked_from)

    resize, nms = _rules(options, result, network, metadata)
    plan = BuildPlan(layout=result.layout, batch=fed.batch or "dynamic", input=input_kind, input_name=input_name)
    info = ModelInfo(
        task="detect",
        output_kind=result.kind,
        input_shape=(channels, *chosen[::-1]),
        dynamic_size=False,
        stride=network.stride if network else 1,
        outputs=result.outputs,
        boxes_in_picture=False,
        plan=replace(plan, iou_threshold=1) if result.kind == "detections" else plan,
        source=Source("another converter"),
        names=_names(options, result.classes, network, metadata),
        resize=resize,
        nms=nms,
        heads=network.head_decodings() if network and maps else (),
    )
    adopted = adapter.finish(list(result.outputs.values()))
    stamp(adopted, info)
    if network and maps:
        decoding = replace(plan, opset=min(opset_of(adopted), _OPSETS[1]))
        store_decoder(adopted, build_decoder(network, replace(info, plan=decoding)))
    reading_note = f"read as the {result.description}, with the resize rule {resize.fit}"
    return adopted, f"the model has no dark2onnx metadata: {reading_note}"


def _read_cfg(path: Path) -> Network:
    try:
        network = with_names(read_source(path, SourceOptions(), needs_weights=False), path, None)
    except Dark2OnnxError as error:
        if named("fork", "alexeyab") not in str(error):
            raise
        raise OptionError(
            f"how {path} is read depends on the code that trained it, which its files do not tell. "
            f"Give {named('resize')} in place of {named('cfg')}, or run the source itself"
        ) from error
    if network.output_kind != "candidates" or network.size is None or network.states:
        raise OptionError(f"{named('cfg')} must describe a YOLO detector, and {path} does not")
    return network


def _size(fed: ForeignInput, given: SizeOption, usual: Size | None) -> Size:
    parsed = parse_size(given)
    chosen = parsed if isinstance(parsed, tuple) else usual
    if chosen is None and None in fed.sides:
        raise OptionError(
            f"this model takes any size, and records none. Give the one it was trained at as {named('size')}"
        )
    return fed.size(chosen or (0, 0))


def _trial(
    model: onnx.ModelProto, fed: ForeignInput, channels: int, size: Size, *, doubts_range: bool
) -> tuple[dict[str, Array], int | None]:
    """The outputs for a picture, and the number of classes if the graph picks one of them."""
    picture = synthetic_picture(0, size, channels).transpose(2, 0, 1) / np.float32(255)
    scores = class_scores(model)
    first = first_map(model) if doubts_range and fed.white == 1 else None
    session = Session(model, cpu_provider(), expose=[name for name in (scores and scores[0], first) if name])
    results = session.run(fed.feed(np.stack([picture] * (fed.batch or 1))))
    if first and hardly_responds(results[first]):
        raise OptionError(
            "this model does not record what pixels it takes, and hardly responds to those from 0 to 1. "
            f"Give {named('pixels', 'rgb-255')} or {named('pixels', 'bgr-255')}, or else {named('pixels', 'rgb')}"
        )
    outputs = {value.name: results[value.name] for value in model.graph.output}
    return outputs, results[scores[0]].shape[scores[1]] if scores else None


def _with_decodable_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return model if opset_of(model) >= _OPSETS[0] else onnx.version_converter.convert_version(model, _OPSETS[0])
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"this model's opset is too old to add its decoding to: {error}") from error


def _maps(adapter: GraphAdapter, layout: MapLayout, outputs: dict[str, Array], network: Network | None) -> _Adapted:
    if network is None:
        raise OptionError(
            f"this model gives its heads' maps, and does not record their anchors. Give its cfg as {named('cfg')}"
        )
    shapes = {name: layout.read(array[0]).shape for name, array in outputs.items()}
    if sorted(shapes.values()) != sorted(network.shapes[value] for value in network.raw_outputs.values()):
        raise unknown_layout(outputs, f"its maps are not those of the heads in {named('cfg')}")
    tensors = {}
    for role, value in network.raw_outputs.items():
        name = next(name for name, shape in shapes.items() if shape == network.shapes[value])
        del shapes[name]
        tensors[role] = adapter.give_map(layout, name, outputs[name])
    return _Adapted(f"{layout.name} layout", "raw", tensors, network.classes)


def _boxes(adapter: GraphAdapter, reading: BoxReading, outputs: dict[str, Array], classes: int | None) -> _Adapted:
    name = f"{reading.layout.name} layout"
    layout, tensors = adapter.give_boxes(reading, outputs)
    if has_untrained_class(reading, outputs):
        name += ", scored by objectness alone as its one class is untrained"
        tensors = {role: adapter.with_certain_class(rows) for role, rows in tensors.items()}
    return _Adapted(
        name, layout, tensors, reading.classes or classes, is_from_pytorch=reading.layout is not BOXES_CONFS
    )


def _detections(adapter: GraphAdapter, outputs: dict[str, Array]) -> _Adapted:
    (name, rows), *others = outputs.items()
    if others or rows.ndim != 3 or rows.shape[2] != 6:
        raise unknown_layout(outputs, "it does not give the [B, K, 6] detections that its metadata promises")
    return _Adapted("end-to-end layout", "default", {"output0": adapter.as_float(name, rows)}, None, "detections", True)


def _rules(
    options: ForeignOptions, result: _Adapted, network: Network | None, metadata: UltralyticsMetadata | None
) -> tuple[ResizeRule, NmsRule]:
    if network:
        return replace(network.resize, fit=options.resize or network.resize.fit), network.nms
    fit = options.resize or ("letterbox" if metadata and metadata.letterboxes else None)
    if fit is None:
        raise OptionError(
            f"this model does not record how pictures are fitted to its input. Give {named('resize', 'stretch')} "
            f"(as Darknet does, unless the cfg has letter_box=1) or {named('resize', 'letterbox')} (as YOLOv5 does)"
        )
    return (
        (LETTERBOX, BEST_CLASS_NMS) if fit == "letterbox" and result.is_from_pytorch else (ResizeRule(fit), NmsRule())
    )


def _names(
    options: ForeignOptions, classes: int | None, network: Network | None, metadata: UltralyticsMetadata | None
) -> tuple[str, ...]:
    recorded = (metadata.names if metadata else ()) or (network.names if network else ())
    classes = classes or len(recorded) or (network.classes if network else None)
    if network and classes != network.classes:
        raise OptionError(f"this model has {classes} classes, but {options.cfg} has {network.classes}")
    if options.names:
        return read_names(Path(options.names), classes)
    if classes is None:
        raise OptionError(f"this model does not show how many classes it has. Give them as {named('names')}")
    if recorded and len(recorded) != classes:
        raise ModelError(f"this model gives {classes} classes, but its metadata names {len(recorded)}")
    return recorded or tuple(f"class_{number}" for number in range(classes))
