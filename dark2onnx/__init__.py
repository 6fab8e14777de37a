"""Darknet, YOLOv5, YOLOv7 and CornerNet models as fast, verified ONNX. docs/api.md describes every name here."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` and `inspect` do not wait for onnx.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
