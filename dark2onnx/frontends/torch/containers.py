"""The two containers of `torch.save`, legacy and zip: a pickle, and the storages that its tensors are views of."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from math import prod
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import numpy as np

from dark2onnx.base.errors import LimitError, SourceError
from dark2onnx.base.types import Array
from dark2onnx.frontends.torch.inert_pickle import Record, read_pickle

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PICKLE_BYTES = 16 << 20
_STORAGE_TYPES = {
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": "<u2",  # NumPy has no such type
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}
_TENSORS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_PARAMETERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_BIG_ENDIAN = "it was saved on a big-endian machine, which is not supported"


@dataclass(frozen=True, eq=False)
class Storage:
    kind: str
    key: str
    count: int

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind not in _STORAGE_TYPES:
            raise SourceError(f"it holds a {self.kind}, which is not supported")
        return np.dtype(_STORAGE_TYPES[self.kind])


def starts_as_legacy(start: bytes) -> bool:
    """With a pickle, of any protocol, of PyTorch's magic number."""
    return start.startswith(b"\x80") and _LEGACY_MAGIC in start[:32]


def is_tensor(value: object) -> bool:
    return isinstance(value, Record) and value.name in (*_TENSORS, *_PARAMETERS)


@dataclass(frozen=True, eq=False)
class Container:
    """An open file. A storage is read only when a tensor needs it, so an optimiser's state costs nothing."""

    content: Any
    read_storage: Callable[[str], bytes]
    _in_use: WeakValueDictionary[str, Array] = field(default_factory=WeakValueDictionary)

    def array(self, tensor: Record, name: str) -> Array:
        """A view of a tensor's storage. `name` is for messages."""
        if tensor.name in _PARAMETERS:
            tensor = tensor.arguments[0]
        if tensor.name not in _TENSORS or not isinstance(tensor.arguments[0], Storage):
            raise SourceError(f"{name[:100]} is not a plain tensor")
        storage, offset, shape, strides = tensor.arguments[:4]
        values = self._values(storage, name)
        if not len(shape) == len(strides) <= 8 or not all(_is_size(number) for number in (offset, *shape, *strides)):
            raise SourceError(f"{name[:100]} has an impossible offset, shape or stride")
        if not prod(shape):
            return np.empty(shape, values.dtype)
        last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if len(values) != storage.count or last >= storage.count or prod(shape) > storage.count:
            raise SourceError(f"{name[:100]} reaches outside its storage: the file is cut short or damaged")
        byte_strides = [stride * values.itemsize for stride in strides]
        return np.ndarray(shape, values.dtype, values, offset * values.itemsize, byte_strides)

    def _values(self, storage: Storage, name: str) -> Array:
        """Floats become float32 at once, so that the weights are in memory only once."""
        values = self._in_use.get(storage.key)
        if values is None:
            try:
                values = np.frombuffer(self.read_storage(storage.key), storage.dtype)
            except KeyError as error:
                raise SourceError(f"the data of {name[:100]} is missing") from error
            if storage.kind == "torch.BFloat16Storage":
                values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
            elif values.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    values = values.astype(np.float32, copy=False)
            self._in_use[storage.key] = values
        return values


def _is_size(number: object) -> bool:
    return isinstance(number, int) and 0 <= number < 1 << 40


def _resolve(fields: Any) -> Any:
    """What a persistent id stands for: a storage, or in the legacy container a module's class."""
    if fields[0] == "module":
        return fields[1]
    _, kind, key, _, count, *view = fields
    if not isinstance(key, str) or not _is_size(count) or any(item is not None for item in view):
        raise TypeError("a storage is not described as PyTorch describes it")
    return Storage(kind.name, key, count)


def open_zip(archive: zipfile.ZipFile) -> Container:
    for member in archive.infolist():
        if member.CRC == 0:  # as after torch.serialization.set_crc32_options(False)
            member.CRC = None  # type: ignore[assignment]  # which zipfile does not check
    names = set(archive.namelist())
    root = min((name.removesuffix("data.pkl") for name in names if name.endswith("/data.pkl")), key=len, default=None)
    if root is None:
        raise SourceError("this zip archive holds neither a PyTorch checkpoint nor NumPy arrays. Unpack it first")
    if f"{root}constants.pkl" in names:
        raise SourceError("this is a TorchScript export. Convert the checkpoint that it was made from")
    if f"{root}byteorder" in names and archive.open(f"{root}byteorder").read(16) != b"little":
        raise SourceError(_BIG_ENDIAN)
    if archive.getinfo(f"{root}data.pkl").file_size > _PICKLE_BYTES:
        raise LimitError(f"its pickle is past the limit of {_PICKLE_BYTES >> 20} MiB")
    content = read_pickle(BytesIO(archive.read(f"{root}data.pkl")), _resolve)
    return Container(content, lambda key: archive.read(f"{root}data/{key}"))


def open_legacy(file: BinaryIO, size: int) -> Container:
    storages: dict[str, Storage] = {}

    def resolve(fields: Any) -> Any:
        found = _resolve(fields)
        if isinstance(found, Storage):
            storages[found.key] = found
        return found

    head = BytesIO(file.read(_PICKLE_BYTES))
    _, _, system, content, keys = (read_pickle(head, resolve) for _ in range(5))
    if system["little_endian"] is not True:
        raise SourceError(_BIG_ENDIAN)
    places = {}
    position = head.tell()
    for key in keys:
        if not isinstance(key, str):
            raise TypeError("a storage is not named by text")
        file.seek(min(position, size))
        length = int.from_bytes(file.read(8), "little") * storages[key].dtype.itemsize
        places[key] = (position + 8, length)
        position += 8 + length

    def read_storage(key: str) -> bytes:
        start, length = places[key]
        if start + length > size:
            return b""
        file.seek(start)
        return file.read(length)

    return Container(content, read_storage)
