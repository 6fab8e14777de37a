"""State dicts from `torch.save`, in its legacy and zip containers, and from .npz files."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from io import BytesIO
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, SourceError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array
from dark2onnx.frontends.cornernet.inert_pickle import STORAGE_TYPES, StorageRecord, TensorRecord, read_pickle

_LEGACY_START = b"\x80\x02\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PICKLE_BYTES = 16 << 20
_CONTENT_BYTES = 2 * limits.MODEL_BYTES  # room for training heads and doubles
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, EOFError, OverflowError, SyntaxError, TokenError)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, NotImplementedError, RuntimeError)


def read_checkpoint(path: Path) -> dict[str, Array]:
    with reading(path) as file:
        start = file.read(len(_LEGACY_START))
        file.seek(0)
        try:
            if path.stat().st_size > _CONTENT_BYTES:
                raise LimitError(f"{path}: past the limit of 4 GB for a checkpoint")
            if start == _LEGACY_START:
                return _read_legacy(file, path.stat().st_size)
            if start.startswith(b"PK"):
                return _read_zip(zipfile.ZipFile(file), path)
            raise SourceError("not a PyTorch checkpoint or an .npz file")
        except SourceError as error:
            raise SourceError(f"{path}: {error}") from error
        except (*_MALFORMED, *_BAD_ZIP) as error:
            raise SourceError(f"{path}: the checkpoint is cut short or damaged ({str(error)[:200]})") from error


def _read_zip(archive: zipfile.ZipFile, path: Path) -> dict[str, Array]:
    members = {member.filename: member for member in archive.infolist()}
    if sum(member.file_size for member in members.values()) > _CONTENT_BYTES:
        raise LimitError(f"{path}: unpacks to more than the limit of 4 GB for a checkpoint")
    if all(name.endswith(".npy") for name in members):
        return {name.removesuffix(".npy"): _read_npy(archive, name) for name in members}
    root = next((name.removesuffix("data.pkl") for name in members if name.endswith("/data.pkl")), None)
    if root is None:
        raise SourceError("this zip archive holds neither a PyTorch checkpoint nor NumPy arrays")
    if f"{root}byteorder" in members and archive.open(f"{root}byteorder").read(16) != b"little":
        raise SourceError("it was saved on a big-endian machine, which is not supported")
    records = _tensor_records(read_pickle(BytesIO(archive.open(f"{root}data.pkl").read(_PICKLE_BYTES))))
    return _views(records, cache(lambda key: archive.read(f"{root}data/{key}")))


def _read_npy(archive: zipfile.ZipFile, name: str) -> Array:
    try:
        return np.lib.format.read_array(archive.open(name), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise SourceError(f"{name[:100]} is not a plain array of numbers, or is cut short") from error


def _read_legacy(file: BinaryIO, size: int) -> dict[str, Array]:
    head = BytesIO(file.read(_PICKLE_BYTES))
    _, _, system, content, keys = (read_pickle(head) for _ in range(5))
    if system["little_endian"] is not True:
        raise SourceError("it was saved on a big-endian machine, which is not supported")
    records = _tensor_records(content)
    types = {key: dtype for key, dtype, _ in map(_storage, records.values())}
    file.seek(head.tell())
    storages = {}
    for key in keys:
        if not isinstance(key, str) or key not in types:
            raise SourceError("it holds more than a state dict. Save the model's state_dict() alone")
        length = int.from_bytes(file.read(8), "little") * types[key].itemsize
        if file.tell() + length > size:
            owner = next(name for name, record in records.items() if _storage(record)[0] == key)
            raise SourceError(f"the file is cut short: it ends inside the data of {owner[:100]}")
        storages[key] = file.read(length)
    return _views(records, storages.__getitem__)


def _tensor_records(content: Any) -> dict[str, TensorRecord]:
    """The state dict, which training scripts often put under one of two keys."""
    if not isinstance(content, dict):
        raise SourceError("it does not hold a state dict")
    state = next((content[key] for key in ("state_dict", "model") if isinstance(content.get(key), dict)), content)
    for key, value in state.items():
        if not isinstance(key, str) or not isinstance(value, TensorRecord):
            raise SourceError(f"it does not hold a state dict: {str(key)[:100]} is not a tensor")
    return dict(state)


def _storage(record: TensorRecord) -> tuple[str, np.dtype[Any], int]:
    """Key, element type and element count."""
    storage = record.arguments[0]
    if not isinstance(storage, StorageRecord):
        raise TypeError("a tensor has no storage")
    _, kind, key, _, count, *view = storage.fields
    if not isinstance(key, str) or not isinstance(count, int) or any(item is not None for item in view):
        raise TypeError("a storage is not described as PyTorch describes it")
    return key, np.dtype(STORAGE_TYPES[kind.name]), count


def _views(records: Mapping[str, TensorRecord], storage_bytes: Callable[[str], bytes]) -> dict[str, Array]:
    tensors = {}
    for name, record in records.items():
        (key, dtype, count), (offset, shape, strides) = _storage(record), record.arguments[1:4]
        try:
            data = storage_bytes(key)
        except KeyError as error:
            raise SourceError(f"the data of {name[:100]} is missing") from error
        numbers = (offset, *shape, *strides)
        if len(shape) != len(strides) or len(shape) > 8 or not all(isinstance(n, int) and n >= 0 for n in numbers):
            raise SourceError(f"{name[:100]} has an impossible offset, shape or stride")
        last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if len(data) != count * dtype.itemsize or (prod(shape) and (last >= count or prod(shape) > count)):
            raise SourceError(f"{name[:100]} reaches outside its storage: the file is damaged")
        steps = [stride * dtype.itemsize for stride in strides]
        tensors[name] = (
            np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps) if prod(shape) else np.empty(shape, dtype)
        )
    return tensors
