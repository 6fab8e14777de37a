"""Running models: providers, sessions and timing. Nothing else imports ONNX Runtime or OpenVINO."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["benchmark"])
