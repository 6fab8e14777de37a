"""Named tensors, as PyTorch models store them."""

import hashlib
import re
from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import DivergedError, LimitError, SourceError
from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.ops import Shape, show

# Counters that training and the profiler thop leave behind.
_BOOKKEEPING = ("num_batches_tracked", "n_averaged", "total_ops", "total_params")


def without_wrapper(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """The tensors without the `module.` that training on several GPUs puts before each key."""
    return {key.removeprefix("module."): array for key, array in tensors.items()}


def is_bookkeeping(key: str) -> bool:
    return key.rpartition(".")[2] in _BOOKKEEPING


class StateDict:
    """Hands out checked float32 tensors, and remembers which were never asked for.

    Args:
        path: For messages.
        tensors: By key.
        reader: What asks for the tensors, for messages: "a stock YOLOv5".
        shapeless: The file records only how many values each tensor has.
        advice: Ends each message about a key that is missing, surplus or of another shape.
    """

    def __init__(
        self, path: Path, tensors: Mapping[str, Array], reader: str, shapeless: bool = False, advice: str = ""
    ) -> None:
        self.path = path
        self.keys = tensors.keys()
        self._tensors = tensors
        self._reader = reader
        self._shapeless = shapeless
        self._advice = advice
        self._digest = hashlib.sha256()
        self.used: set[str] = set()
        self.values_taken = 0

    def error(self, message: str) -> SourceError:
        return SourceError(f"{self.path}: {message}")

    def _find(self, key: str) -> Array:
        if key not in self._tensors:
            raise self.error(f"the key {key} is missing, which {self._reader} needs{self._advice}")
        if not self._tensors[key].size:
            raise self.error(f"{key} is empty")
        return self._tensors[key]

    def count(self, key: str) -> int:
        return self._find(key).size

    def shape(self, key: str) -> Shape | None:
        """None where the file does not record it."""
        return None if self._shapeless else self._find(key).shape

    def take(self, key: str, *shape: int) -> Array:
        found = self._find(key)
        if found.size != prod(shape) or not (self._shapeless or found.shape == shape):
            has = f"{found.size} values" if self._shapeless else f"the shape {show(found.shape) or 'of a scalar'}"
            raise self.error(f"{key} has {has}, but {self._reader} needs {show(shape)} there{self._advice}")
        if found.dtype.kind != "f":
            raise self.error(f"{key} holds {found.dtype}, not floats")
        self.values_taken += found.size
        if 4 * self.values_taken > limits.MODEL_BYTES:
            raise LimitError(f"{self.path}: the weights are past the 2 GB that an ONNX file can hold")
        with np.errstate(all="ignore"):
            values = np.ascontiguousarray(found, np.float32).reshape(shape)
        if not np.isfinite(values).all():
            raise DivergedError(f"{self.path}: {key} holds NaN or infinity. Training diverged or the file is damaged")
        self.used.add(key)
        self._digest.update(values.data)
        return values

    def batch_norm(self, prefix: str, channels: int, epsilon: float) -> ops.BatchNorm:
        names = ("weight", "bias", "running_mean", "running_var")
        scale, bias, mean, variance = (self.take(f"{prefix}.{name}", channels) for name in names)
        if variance.min() + epsilon <= 0:
            raise DivergedError(f"{self.path}: {prefix}.running_var is negative: the file is damaged")
        return ops.BatchNorm(scale, bias, mean, variance, epsilon)

    def unused(self) -> list[str]:
        return [key for key in self._tensors if key not in self.used and not is_bookkeeping(key)]

    def finish(self, ignorable: str = "") -> dict[str, str]:
        """Refuse surplus keys, except those matching `ignorable`. Gives the hash of the values that were used.

        Converted models record it, so the order in which a front end takes its tensors must not change.
        """
        if surplus := [key for key in self.unused() if not re.fullmatch(ignorable, key)]:
            more = f" and {len(surplus) - 1} more" if surplus[1:] else ""
            raise self.error(f"{self._reader} has no use for the key {surplus[0][:100]}{more}{self._advice}")
        return {"weights": self._digest.hexdigest()}
