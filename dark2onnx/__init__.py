"""Darknet, YOLOv5 and CornerNet models as fast, verified ONNX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dark2onnx.base.errors import Dark2OnnxError
from dark2onnx.version import __version__

if TYPE_CHECKING:
    from dark2onnx.conversion.converter import convert
    from dark2onnx.detection.detector import Detector
    from dark2onnx.frontends import load
    from dark2onnx.ir.network import Network
    from dark2onnx.model.file import save
    from dark2onnx.oracle.evaluation import evaluate
    from dark2onnx.verification.verifier import verify

__all__ = ["Dark2OnnxError", "Detector", "Network", "__version__", "convert", "evaluate", "load", "save", "verify"]

# Imported on first use, so that `--help` and `inspect` do not wait for onnx.
_HOMES = {
    "Detector": "detection.detector",
    "Network": "ir.network",
    "convert": "conversion.converter",
    "evaluate": "oracle.evaluation",
    "load": "frontends",
    "save": "model.file",
    "verify": "verification.verifier",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dark2onnx' has no attribute {name!r}")
    return getattr(import_module(f"dark2onnx.{_HOMES[name]}"), name)
