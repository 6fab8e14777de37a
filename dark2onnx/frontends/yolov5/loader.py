"""Loads a YOLOv5 or a relative from its pickled modules, or a stock YOLOv5 from its tensors alone."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.frontends import unrecorded
from dark2onnx.frontends.torch.checkpoint import Checkpoint, Module
from dark2onnx.frontends.torch.search import is_averaged
from dark2onnx.frontends.torch.state_dict import StateDict
from dark2onnx.frontends.yolov5.activation_check import ActivationCheck
from dark2onnx.frontends.yolov5.heads import HEADS
from dark2onnx.frontends.yolov5.network import build_network
from dark2onnx.frontends.yolov5.part import Part, class_of
from dark2onnx.frontends.yolov5.relatives import BLOCKS
from dark2onnx.frontends.yolov5.repositories import YOLOV5, Repository, identify
from dark2onnx.frontends.yolov5.stock import StockYolov5
from dark2onnx.ir.network import Network
from dark2onnx.model.options.source import ReadingOptions

# What torch.hub, weight averaging and training on several GPUs put around the model, and the child that holds it.
_WRAPPERS = {
    "AutoShape": "model",
    "autoShape": "model",
    "DetectMultiBackend": "model",
    "?torch.optim.swa_utils.AveragedModel": "module",
    "nn.DataParallel": "module",
    "nn.DistributedDataParallel": "module",
}
_WRAPPED_KEY = re.compile(r"^([a-z_]+\.)*(?=model\.\d)")
_NOT_COVERED = {
    **dict.fromkeys(("SegmentationModel", "Segment", "ISegment", "MT"), "a segmentation model"),
    "IKeypoint": "a pose model",
    "DFL": "an anchor-free model (YOLOv5u, YOLOv8 or later)",
    "Ensemble": "an ensemble of several models",
}
_LARGEST_SIDE = 8192
_LONGEST_NAME = 1000


def has_yolov5_keys(checkpoint: Checkpoint) -> bool:
    return any(_WRAPPED_KEY.match(key) for key in checkpoint.tensors)


def load_state_dict(checkpoint: Checkpoint, size: Size | None, options: ReadingOptions, was_converted: bool) -> Network:
    """A stock YOLOv5 from a .wts file or a bare state dict."""
    stored = {_WRAPPED_KEY.sub("", key): array for key, array in checkpoint.tensors.items()}
    advice = ". So this is a modified model: convert the .pt file that training saved, which records its structure"
    tensors = StateDict(checkpoint.path, stored, "a stock YOLOv5", checkpoint.shapeless, advice)
    if len(stored) < len(checkpoint.tensors):
        raise tensors.error("it holds several networks, whose keys differ only in how they start. Save one by itself")
    stock = StockYolov5(tensors, options.activation or "silu")
    layers = Part(stock.root, tensors, BLOCKS)["model"].children()
    network = _build(layers, YOLOV5, stock.channels, None, size)
    stock_epsilon = "" if options.epsilon else ", so with the batch-norm epsilon 1e-3"
    network = replace(
        network,
        description=stock.description,
        source=replace(network.source, activation=options.activation),
        readings=(f"a stock YOLOv5, by its keys and their sizes{stock_epsilon}",),
    )
    if options.epsilon:
        network = unrecorded.with_epsilon(network, options.epsilon, unrecorded.as_named("epsilon"))
    if options.activation:
        network = network.with_reading(f"the activation is {options.activation}: {unrecorded.as_named('activation')}")
    else:
        network = _with_silu_checked(network, tensors, was_converted)
    return unrecorded.with_one_class_score(network, options, None, was_converted)


def _with_silu_checked(network: Network, tensors: StateDict, was_converted: bool) -> Network:
    check = ActivationCheck(network)
    doubt = check.doubt()
    if doubt is None:
        return network.with_reading(check.reading())
    if was_converted:
        note = f"the source's activation is taken for SiLU, but {doubt}. If it is another, convert it again"
        return network.with_note(note)
    raise tensors.error(
        f"this file does not record the activation, and {doubt}. Name the one it was trained with, such as the stock "
        f"{named('activation', 'silu')}, or convert the .pt file, which records it"
    )


def load_pickled(
    checkpoint: Checkpoint, root: Module, size: Size | None, options: ReadingOptions, was_converted: bool
) -> Network:
    """Any structure of known blocks, from the modules that training saved."""
    model, layers = _find_layers(Part(root, StateDict(checkpoint.path, checkpoint.tensors, "its module"), BLOCKS))
    repository, evidence = identify(model.module)
    network = _build(layers, repository, _input_channels(layers), _trained_side(checkpoint), size)
    average = ", averaged weights (ema)" if is_averaged(checkpoint.key) else ""
    place = f" under '{checkpoint.key}'" if checkpoint.key else ""
    network = replace(
        network,
        description=f"{repository.name}, from its stored modules{average}",
        readings=(f"{repository.name}, from its stored modules{place}: {evidence}",),
    )
    if unrecorded.has_one_class(network) and not (repository.one_class or options.one_class):
        raise model.tensors.error(
            "it has one class, and nothing tells whether YOLOv7 or a relative trained it. Pass "
            f"{named('one_class', 'objectness')} for the first, or {named('one_class', 'product')} for the second"
        )
    sign = f"{repository.name}'s code ignores the class output" if repository.one_class == "objectness" else None
    network = unrecorded.with_one_class_score(network, options, sign, was_converted)
    names = _stored_names(model.get("names"))
    if len(names) == network.classes:
        return replace(network, names=tuple(names), names_file=str(checkpoint.path))
    note = f"the {len(names)} names in {checkpoint.path} are not used, as the network has {network.classes} classes"
    return network.with_note(note) if names else network


def _holds_layers(module: Module) -> bool:
    """A YOLO's layers name their sources in `f`, whatever the class around them is called."""
    return any("f" in child.attributes for child in module.children.values())


def _find_layers(root: Part) -> tuple[Part, list[Part]]:
    """The model inside its wrappers, and its layers."""
    for module in root.module.walk():
        if kind := _NOT_COVERED.get(module.kind):
            raise root.tensors.error(f"it has {module.name}, so it is {kind}, which is not covered")
    if not any(map(_holds_layers, root.module.walk())):
        raise root.error("is not a YOLOv5, a YOLOv7 or a relative of theirs. Export it with the code that trained it")
    model = root
    while class_of(model.module) in _WRAPPERS:
        model = model[_WRAPPERS[class_of(model.module)]]
    holders = [name for name, child in model.module.children.items() if _holds_layers(child)]
    if not holders and not _holds_layers(model.module):
        raise model.modified("wraps the model in code that dark2onnx does not know")
    with model.building():
        layers = (model[holders[0]] if holders else model).children()
    if layers[1:] and class_of(layers[-1].module) == "NMS":  # v3.1 to v5.0 could append it
        layers.pop()
    if class_of(layers[-1].module) not in HEADS:
        raise layers[-1].modified("is not a head that dark2onnx knows")
    return model, layers


def _build(
    layers: list[Part], repository: Repository, channels: int, trained_side: int | None, size: Size | None
) -> Network:
    """First at a size that must suit it, so that a fault of the file is never blamed on the size, or the reverse."""
    if class_of(layers[-1].module) == "Classify":
        side = trained_side or 224
        network = build_network(layers, (channels, side, side), repository)
        return network.resized(size) if size else network
    strides = layers[-1].get("stride")
    coarsest = max(strides.ravel().tolist(), default=32) if isinstance(strides, np.ndarray) else 32
    step = int(coarsest) if coarsest in (64, 128, 256) else 32
    side = -(-trained_side // step) * step if trained_side else 640 if step == 32 else 1280
    network = build_network(layers, (channels, side, side), repository)
    if size and any(length % network.stride for length in size):
        nearest = "x".join(str(max(1, round(length / network.stride)) * network.stride) for length in size)
        raise OptionError(
            f"this {repository.name} needs sides that are multiples of {network.stride}: try {named('size', nearest)}"
        )
    return network.resized(size) if size else network


def _input_channels(layers: list[Part]) -> int:
    first = class_of(layers[0].module)
    modules = (module for layer in layers[: 2 if first == "ReOrg" else 1] for module in layer.module.walk())
    conv = next((module for module in modules if class_of(module) == "nn.Conv2d"), None)
    if conv is None:
        return 3
    channels = Part(conv, layers[0].tensors, BLOCKS).size("in_channels")
    return max(1, channels // 4) if first in ("Focus", "ReOrg") else channels


def _trained_side(checkpoint: Checkpoint) -> int | None:
    """Stored from v6.2 on."""
    options = checkpoint.beside.get("opt")
    side = options.get("imgsz") if isinstance(options, dict) else None
    return side if isinstance(side, int) and 0 < side <= _LARGEST_SIDE else None


def _stored_names(stored: Any) -> list[str]:
    """From a list, or from v7.0 on a dict by class number."""
    if isinstance(stored, dict):
        stored = [stored.get(index, stored.get(str(index))) for index in range(len(stored))]
    if not isinstance(stored, list | tuple):
        return []
    return [_as_name(name) or f"class_{index}" for index, name in enumerate(stored)]


def _as_name(value: object) -> str:
    """One line of valid text, as from a names file. YAML reads a class called 1 or `no` as a number or a boolean."""
    if isinstance(value, int | float) and abs(value) < 1e18:
        return str(value)
    text = value[:_LONGEST_NAME].encode(errors="replace").decode() if isinstance(value, str) else ""
    return " ".join(text.splitlines())
