"""The network in a checkpoint: its tensors by key and, where the whole model was pickled, its tree of modules."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, SourceError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array
from dark2onnx.frontends.torch.containers import Container, is_tensor, open_legacy, open_zip, starts_as_legacy
from dark2onnx.frontends.torch.search import describe, find_network, is_module

MOST_PARTS = 100_000  # modules and tensors, counted once for each place where they are used
MOST_DEPTH = 64
_LONGEST_KEY = 1000
_CONTENT_BYTES = 2 * limits.MODEL_BYTES  # room for training heads and doubles
_COMPILED = "_orig_mod"  # where torch.compile keeps a module: in keys, and in older pickles as a child
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, EOFError, OverflowError, SyntaxError, TokenError)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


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
    key: str = ""  # under which the file holds the network


def starts_as_checkpoint(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04") or starts_as_legacy(start)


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
    size = path.stat().st_size
    is_legacy = starts_as_legacy(file.read(32))
    file.seek(0)
    archive = None if is_legacy else zipfile.ZipFile(file)
    if max(size, sum(member.file_size for member in archive.infolist()) if archive else 0) > _CONTENT_BYTES:
        raise LimitError("past the limit of 4 GB for a checkpoint")
    if archive and {member.compress_type for member in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise SourceError("this archive is compressed in a way that neither PyTorch nor NumPy writes. Unpack it first")
    if archive and all(name.endswith(".npy") for name in archive.namelist()):
        arrays = {name.removesuffix(".npy"): _read_npy(archive, name) for name in archive.namelist()}
        return Checkpoint(path, plain_tensors(arrays))
    container = open_zip(archive) if archive else open_legacy(file, size)
    key, network = find_network(container.content)
    reader = _TensorReader(container)
    beside = container.content if isinstance(container.content, dict) else {}
    if is_module(network):
        root = reader.read_module(network, "", 0)
        return Checkpoint(path, reader.tensors, root, beside, key=key)
    if not isinstance(network, dict):
        raise SourceError(f"it holds {describe(network)}, and neither a model nor a state dict")
    reader.read_tensors(network, "")
    return Checkpoint(path, reader.tensors, None, beside, key=key)


def plain_tensors(stored: dict[str, Array]) -> dict[str, Array]:
    """The tensors as they would be without torch.compile, and with pruning made permanent. This empties `stored`."""
    for key in [key for key in stored if key.endswith("_orig")]:
        name = key.removesuffix("_orig")
        if f"{name}_mask" in stored and stored[f"{name}_mask"].shape == stored[key].shape:
            with np.errstate(all="ignore"):
                stored[name] = stored.pop(key) * stored.pop(f"{name}_mask")
    return {key.replace(f"{_COMPILED}.", ""): stored.pop(key) for key in list(stored)}


def _read_npy(archive: zipfile.ZipFile, name: str) -> Array:
    try:
        return np.lib.format.read_array(archive.open(name), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise SourceError(f"{name[:100]} is not a plain array of numbers, or is cut short") from error


class _TensorReader:
    """Collects tensors under the keys that `state_dict()` would give them."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._parts = 0
        self._values = 0
        self.tensors: dict[str, Array] = {}

    def _count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MOST_PARTS:
            raise LimitError(f"past the limit of {MOST_PARTS:,} modules and tensors")

    def _read_tensor(self, value: Any, key: str) -> Array:
        self._count(1)
        if not is_tensor(value):
            raise SourceError(f"it does not hold a state dict: {key[:100]} is {describe(value)}, not a tensor")
        array = self._container.array(value, key)
        self._values += array.size
        if self._values > _CONTENT_BYTES // 2:
            raise LimitError("its tensors are past the limit of 4 GB for a checkpoint")
        return array

    def read_tensors(self, stored: Mapping[Any, Any], prefix: str) -> tuple[str, ...]:
        """Gives their names."""
        arrays = plain_tensors({str(name): self._read_tensor(stored[name], f"{prefix}{name}") for name in stored})
        self.tensors |= {prefix + name: array for name, array in arrays.items()}
        return tuple(arrays)

    def read_module(self, record: Any, key: str, depth: int) -> Module:
        if depth > MOST_DEPTH or len(key) > _LONGEST_KEY:
            raise LimitError(f"its modules contain themselves, or are past the limit of {MOST_DEPTH} levels")
        if not is_module(record):
            raise SourceError(f"{key[:100]} is {describe(record)}, not a module")
        state = record.state
        stored_children = self._present(state["_modules"])
        if list(stored_children) == [_COMPILED]:
            inner = self.read_module(stored_children[_COMPILED], key, depth + 1)
            names = {"names": state["names"]} if "names" in state else {}  # PyTorch 2.0 set them on the wrapper
            return replace(inner, attributes={**inner.attributes, **names}) if names else inner
        prefix = f"{key}." if key else ""
        tensors = self.read_tensors(self._present(state["_parameters"]) | self._present(state["_buffers"]), prefix)
        children = {name: self.read_module(child, prefix + name, depth + 1) for name, child in stored_children.items()}
        # The one attribute that networks need and that is a tensor outside the state dict.
        if is_tensor(state.get("stride")):
            state["stride"] = self._container.array(state["stride"], f"{prefix}stride")
        return Module(record.name, key, state, children, tensors)

    def _present(self, parts: dict[Any, Any]) -> dict[str, Any]:
        """A part that a module lacks, such as a bias, is stored as None."""
        self._count(len(parts))
        return {str(name)[:100]: part for name, part in parts.items() if part is not None}
