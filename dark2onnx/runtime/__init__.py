"""Running models: providers, sessions and timing. Nothing else imports ONNX Runtime or OpenVINO."""

import lazy_loader

# The manual names this module, so it is there after a plain `import dark2onnx`.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["benchmark"])
