"""Loads a YOLOv5 from its pickled modules, or as a stock one from its tensors alone."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import Size
from dark2onnx.frontends.torch.checkpoint import Checkpoint, Module
from dark2onnx.frontends.torch.state_dict import StateDict
from dark2onnx.frontends.yolov5.activation_check import measure_misses, rule_out_silu
from dark2onnx.frontends.yolov5.blocks import BLOCKS
from dark2onnx.frontends.yolov5.network import build_network
from dark2onnx.frontends.yolov5.part import Part, class_of
from dark2onnx.frontends.yolov5.stock import StockYolov5
from dark2onnx.ir.network import Network
from dark2onnx.model.options.source import ActivationName

# What torch.hub and training on several GPUs put around the model, and the child that holds it.
_WRAPPERS = {
    "AutoShape": "model",
    "autoShape": "model",
    "DetectMultiBackend": "model",
    "nn.DataParallel": "module",
    "nn.DistributedDataParallel": "module",
}
_WRAPPED_KEY = re.compile(r"^((model|module)\.)*(?=model\.\d)")
_NOT_COVERED = {
    "SegmentationModel": "a segmentation model",
    "Segment": "a segmentation model",
    "ClassificationModel": "a classification model",
    "Classify": "a classification model",
    "DFL": "an anchor-free model (YOLOv5u, YOLOv8 or later)",
    "Ensemble": "an ensemble of several models",
}
_LARGEST_SIDE = 8192
_LONGEST_NAME = 1000


def has_yolov5_keys(checkpoint: Checkpoint) -> bool:
    return any(_WRAPPED_KEY.match(key) for key in checkpoint.tensors)


def load_state_dict(checkpoint: Checkpoint, size: Size | None, activation: ActivationName | None) -> Network:
    """A stock YOLOv5 from a .wts file or a bare state dict."""
    stored = {_WRAPPED_KEY.sub("", key): array for key, array in checkpoint.tensors.items()}
    tensors = StateDict(checkpoint.path, stored, "a stock YOLOv5", checkpoint.shapeless)
    stock = StockYolov5(tensors, activation or "silu")
    layers = Part(stock.root, tensors, BLOCKS)["model"].children()
    network = _build(layers, stock.channels, None, size)
    notes = () if activation else (_check_silu(network, tensors),)
    source = replace(network.source, activation=activation)
    return replace(network, description=stock.description, source=source, notes=(*network.notes, *notes))


def _check_silu(network: Network, tensors: StateDict) -> str:
    """Stops, or gives the note on what was assumed."""
    misses = measure_misses(network)
    if rule_out_silu(misses):
        fits = ", ".join(f"{name} {miss:.2f}" for name, miss in misses.items())
        raise tensors.error(
            "this file does not record the activation, and its batch norms rule out the stock one, SiLU "
            f"(their means are missed by these standard deviations: {fits}). "
            "Name the one it was trained with as --activation, or convert the .pt file, which records it"
        )
    return "the file does not record the activation, so the stock one, SiLU, is assumed. --activation names another"


def load_pickled(checkpoint: Checkpoint, root: Module, size: Size | None) -> Network:
    """Any structure of known blocks, from the modules that training saved."""
    tensors = StateDict(checkpoint.path, checkpoint.tensors, "its module")
    for module in root.walk():
        if module.kind in _NOT_COVERED:
            raise tensors.error(f"it has {module.name}, so it is {_NOT_COVERED[module.kind]}, which is not covered")
    model = Part(root, tensors, BLOCKS)
    while class_of(model.module) in _WRAPPERS:
        model = model[_WRAPPERS[class_of(model.module)]]
    if class_of(model.module) not in ("Model", "DetectionModel"):
        raise model.error("is not a YOLOv5 detector. For CornerNet, save the model's state_dict() alone")
    with model.building():
        layers = model["model"].children()
    if layers and class_of(layers[-1].module) == "NMS":  # v3.1 to v5.0 could append it
        layers.pop()
    if not layers or class_of(layers[-1].module) != "Detect":
        raise (layers[-1] if layers else model).error("is not YOLOv5's Detect, in which the model must end")
    network = _build(layers, _input_channels(layers[0]), _trained_side(checkpoint), size)
    network = replace(network, description=_describe(checkpoint, model.module))
    names = _stored_names(model.get("names"))
    if len(names) == network.classes:
        return replace(network, names=tuple(names), names_file=str(checkpoint.path))
    note = f"the {len(names)} names in {checkpoint.path} are not used, as the network has {network.classes} classes"
    return replace(network, notes=(*network.notes, note)) if names else network


def _build(layers: list[Part], channels: int, trained_side: int | None, size: Size | None) -> Network:
    """First at a size that must suit it, so that a fault of the file is never blamed on --size, or the reverse."""
    strides = layers[-1].get("stride")
    coarsest = max(strides.ravel().tolist(), default=32) if isinstance(strides, np.ndarray) else 32
    step = int(coarsest) if coarsest in (64, 128, 256) else 32
    side = -(-trained_side // step) * step if trained_side else 640 if step == 32 else 1280
    network = build_network(layers, (channels, side, side))
    if size and any(length % network.stride for length in size):
        nearest = "x".join(str(max(1, round(length / network.stride)) * network.stride) for length in size)
        raise OptionError(f"this YOLOv5 needs sides that are multiples of {network.stride}: try --size {nearest}")
    return network.resized(size) if size else network


def _input_channels(first: Part) -> int:
    conv = next((module for module in first.module.walk() if class_of(module) == "nn.Conv2d"), None)
    if conv is None:
        return 3
    channels = Part(conv, first.tensors, BLOCKS).size("in_channels")
    return max(1, channels // 4) if class_of(first.module) == "Focus" else channels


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


def _describe(checkpoint: Checkpoint, model: Module) -> str:
    kinds = {module.kind for module in model.walk()}
    is_v5 = any(kind.startswith(("C3", "BottleneckCSP")) for kind in kinds)
    average = ", averaged weights (ema)" if checkpoint.beside.get("ema") is not None else ""
    return f"{'YOLOv5' if is_v5 else 'Ultralytics YOLO'}, from its stored modules{average}"
