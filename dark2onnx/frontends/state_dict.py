"""Named tensors, as PyTorch models store them."""

import hashlib
import re
from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import SourceError
from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.ops import show


class StateDict:
    """Hands out checked tensors, and remembers which were never asked for. A `shapeless` file has only counts."""

    def __init__(self, path: Path, tensors: Mapping[str, Array], family: str, shapeless: bool = False) -> None:
        self.path, self.keys = path, tensors.keys()
        self._tensors, self._family, self._shapeless = tensors, family, shapeless
        self._used: set[str] = set()
        self._digest = hashlib.sha256()
        self.values_taken = 0

    def error(self, message: str) -> SourceError:
        return SourceError(f"{self.path}: {message}")

    def _find(self, key: str) -> Array:
        if key not in self._tensors:
            raise self.error(f"the key {key} is missing. The file is incomplete, or not a stock {self._family}")
        return self._tensors[key]

    def count(self, key: str) -> int:
        if not self._find(key).size:
            raise self.error(f"{key} is empty")
        return self._find(key).size

    def take(self, key: str, *shape: int) -> Array:
        found = self._find(key)
        if found.size != prod(shape) or not (self._shapeless or found.shape == shape):
            has = f"{found.size} values" if self._shapeless else f"the shape {show(found.shape) or 'of a scalar'}"
            raise self.error(f"{key} has {has}, but a stock {self._family} needs {show(shape)} there")
        if found.dtype.kind != "f":
            raise self.error(f"{key} holds {found.dtype}, not floats")
        with np.errstate(all="ignore"):
            values = np.ascontiguousarray(found, np.float32).reshape(shape)
        if not np.isfinite(values).all():
            raise self.error(f"{key} holds NaN or infinity. Training diverged or the file is damaged")
        self._used.add(key)
        self._digest.update(values.data)
        self.values_taken += values.size
        return values

    def batch_norm(self, prefix: str, channels: int, epsilon: float) -> ops.BatchNorm:
        names = ("weight", "bias", "running_mean", "running_var")
        scale, bias, mean, variance = (self.take(f"{prefix}.{name}", channels) for name in names)
        if variance.min() + epsilon <= 0:
            raise self.error(f"{prefix}.running_var is negative: the file is damaged")
        return ops.BatchNorm(scale, bias, mean, variance, epsilon)

    def finish(self, ignorable: str = "") -> dict[str, str]:
        """Refuse surplus keys, except those matching `ignorable`. Gives the hash of the values that were used."""
        unused = (key for key in self._tensors if key not in self._used and not key.endswith(".num_batches_tracked"))
        surplus = [key for key in unused if not re.fullmatch(ignorable, key)]
        if surplus:
            more = f" and {len(surplus) - 1} more" if surplus[1:] else ""
            raise self.error(f"a stock {self._family} has no use for the key {surplus[0][:100]}{more}")
        return {"weights": self._digest.hexdigest()}
