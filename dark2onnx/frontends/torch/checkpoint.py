"""The network in a checkpoint: its tensors by key and, where the whole model was pickled, its tree of modules."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, SourceError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array
from dark2onnx.frontends.torch.containers import LEGACY_START, Container, is_tensor, open_legacy, open_zip
from dark2onnx.frontends.torch.inert_pickle import Record

MOST_PARTS = 100_000  # modules and tensors, counted once for each place where they are used
MOST_DEPTH = 64
_LONGEST_KEY = 1000
_CONTENT_BYTES = 2 * limits.MODEL_BYTES  # room for training heads and doubles
# Where training scripts put the network, best first.
_NETWORK_KEYS = ("ema", "state_dict", "model", "model_state_dict")
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, EOFError, OverflowError, SyntaxError, TokenError)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, NotImplementedError, RuntimeError)


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    """One `torch.nn.Module`. Its attributes are as the file gives them, so check each before use."""

    name: str  # of its class, in full
    key: str  # the start of its tensors' keys
    attributes: Mapping[str, Any] = field(default_factory=dict)
    children: Mapping[str, "Module"] = field(default_factory=dict)
    tensors: tuple[str, ...] = ()  # the names of its own parameters and buffers

    @property
    def kind(self) -> str:
        """The name of its class alone."""
        return self.name.rpartition(".")[2]

    def walk(self) -> Iterator["Module"]:
        """Itself and all the modules below it."""
        yield self
        for child in self.children.values():
            yield from child.walk()


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    path: Path
    tensors: Mapping[str, Array]
    root: Module | None = None  # None for a bare state dict
    beside: Mapping[Any, Any] = field(default_factory=dict)  # what the training script saved with the network
    shapeless: bool = False  # the tensors are flat, as in a .wts file


def starts_as_checkpoint(start: bytes) -> bool:
    return start.startswith((LEGACY_START, b"PK\x03\x04"))


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a file from `torch.save`, or an .npz file with a state dict's keys."""
    with reading(path) as file:
        try:
            return _read(file, path)
        except (SourceError, LimitError) as error:
            raise type(error)(f"{path}: {error}") from error
        except (*_MALFORMED, *_BAD_ZIP) as error:
            raise SourceError(f"{path}: the checkpoint is cut short or damaged ({str(error)[:200]})") from error


def _read(file: BinaryIO, path: Path) -> Checkpoint:
    start, size = file.read(len(LEGACY_START)), path.stat().st_size
    file.seek(0)
    if not starts_as_checkpoint(start):
        raise SourceError("not a PyTorch checkpoint or an .npz file")
    archive = None if start == LEGACY_START else zipfile.ZipFile(file)
    if max(size, sum(member.file_size for member in archive.infolist()) if archive else 0) > _CONTENT_BYTES:
        raise LimitError("past the limit of 4 GB for a checkpoint")
    if archive and all(name.endswith(".npy") for name in archive.namelist()):
        return Checkpoint(path, {name.removesuffix(".npy"): _read_npy(archive, name) for name in archive.namelist()})
    container = open_zip(archive) if archive else open_legacy(file, size)
    network, reader = _network_in(container.content), _TensorReader(container)
    beside = container.content if isinstance(container.content, dict) else {}
    if _is_module(network):
        root = reader.read_module(network, "", 0)
        return Checkpoint(path, reader.tensors, root, beside)
    if not isinstance(network, dict):
        raise SourceError(f"it holds {_describe(network)}, and neither a model nor a state dict")
    for key, value in network.items():
        reader.read_tensor(value, str(key))
    return Checkpoint(path, reader.tensors, None, beside)


def _read_npy(archive: zipfile.ZipFile, name: str) -> Array:
    try:
        return np.lib.format.read_array(archive.open(name), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise SourceError(f"{name[:100]} is not a plain array of numbers, or is cut short") from error


def _network_in(content: Any) -> Any:
    if not isinstance(content, dict):
        return content
    network = next((content[key] for key in _NETWORK_KEYS if content.get(key) is not None), content)
    # For some weeks before v5.0, YOLOv5 saved the average together with its count of updates.
    return network[0] if isinstance(network, tuple) else network


def _is_module(value: Any) -> bool:
    return isinstance(value, Record) and isinstance(value.state, dict) and "_modules" in value.state


def _describe(value: Any) -> str:
    return value.name if isinstance(value, Record) else f"a value of type {type(value).__name__}"


class _TensorReader:
    """Collects tensors under the keys that `state_dict()` would give them."""

    def __init__(self, container: Container) -> None:
        self._container, self._parts = container, 0
        self.tensors: dict[str, Array] = {}

    def _count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MOST_PARTS:
            raise LimitError(f"past the limit of {MOST_PARTS:,} modules and tensors")

    def read_tensor(self, value: Any, key: str) -> None:
        self._count(1)
        if not is_tensor(value):
            raise SourceError(f"it does not hold a state dict: {key[:100]} is {_describe(value)}, not a tensor")
        self.tensors[key] = self._container.array(value, key)

    def read_module(self, record: Any, key: str, depth: int) -> Module:
        if depth > MOST_DEPTH or len(key) > _LONGEST_KEY:
            raise LimitError(f"its modules contain themselves, or are past the limit of {MOST_DEPTH} levels")
        if not _is_module(record):
            raise SourceError(f"{key[:100]} is {_describe(record)}, not a module")
        state, prefix = record.state, f"{key}." if key else ""
        tensors = self._present(state["_parameters"]) | self._present(state["_buffers"])
        for name, tensor in tensors.items():
            self.read_tensor(tensor, prefix + name)
        children = {
            name: self.read_module(child, prefix + name, depth + 1)
            for name, child in self._present(state["_modules"]).items()
        }
        # The one attribute that networks need and that is a tensor outside the state dict.
        if is_tensor(state.get("stride")):
            state["stride"] = self._container.array(state["stride"], f"{prefix}stride")
        return Module(record.name, key, state, children, tuple(tensors))

    def _present(self, parts: dict[Any, Any]) -> dict[str, Any]:
        """A part that a module lacks, such as a bias, is stored as None."""
        self._count(len(parts))
        return {str(name)[:100]: part for name, part in parts.items() if part is not None}
