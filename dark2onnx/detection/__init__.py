"""Pictures in, boxes out: detecting, drawing and scoring."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["evaluation"])
