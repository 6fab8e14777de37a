"""Editing a checkpoint without PyTorch: its objects as records with arrays for tensors, and saving them again."""

import pickle
import zipfile

import numpy as np

from dark2onnx.frontends.torch.containers import is_tensor, open_zip
from dark2onnx.frontends.torch.inert_pickle import Global, Record


def open_model(path):
    """The record of the model in a checkpoint."""
    with zipfile.ZipFile(path) as archive:
        container = open_zip(archive)
        model = container.content["model"]
        for module in walk(model):
            for holder in (module.state, module.state["_parameters"], module.state["_buffers"]):
                holder |= {key: container.array(value, key).copy() for key, value in holder.items() if is_tensor(value)}
            for cache in ("grid", "class_weights", "transforms"):
                module.state.pop(cache, None)
    return model


def walk(module):
    yield module
    for child in filter(None, module.state["_modules"].values()):
        yield from walk(child)


def child(module, key):
    for name in key.split("."):
        module = module.state["_modules"][name]
    return module


def module(name, children=(), parameters=(), **attributes):
    return Record(name, (), {"_parameters": dict(parameters), "_buffers": {}, "_modules": dict(children), **attributes})


def save(content, path, storage="Float", crc=True):
    """As torch.save would, with floats in a FloatStorage, HalfStorage or BFloat16Storage."""
    with zipfile.ZipFile(path, "w") as archive:
        pickler = _Pickler(archive, storage)
        pickler.write(content)
        archive.writestr("m/data.pkl", b"\x80\x02" + b"".join(pickler.pieces) + b".")
        for member in () if crc else archive.infolist():
            member.CRC = 0
    return path


class _Pickler:
    def __init__(self, archive, storage):
        self.archive = archive
        self.storage = storage
        self.pieces = []
        self.memo = {}

    def write(self, value):
        add = self.pieces.append
        if id(value) in self.memo:
            add(b"j" + self.memo[id(value)][0])
        elif isinstance(value, np.ndarray):
            self.write_tensor(value)
        elif isinstance(value, Global):
            add("c{}\n{}\n".format(*value.name.rsplit(".", 1)).encode())
        elif isinstance(value, Record):
            self.write(Global(value.name))
            self.write(value.arguments)
            index = len(self.memo).to_bytes(4, "little")
            self.memo[id(value)] = (index, value)
            add(b"Rr" + index)
            if value.state is not None:
                self.write(value.state)
                add(b"b")
        elif isinstance(value, dict):
            self.write_items(b"}(", [item for pair in value.items() for item in pair], b"u")
        elif isinstance(value, list):
            self.write_items(b"](", value, b"e")
        elif isinstance(value, tuple):
            self.write_items(b"(", value, b"t")
        else:
            add(
                pickle.dumps(value, 2)[2:-1].removesuffix(b"q\0")
                if isinstance(value, str)
                else pickle.dumps(value, 2)[2:-1]
            )

    def write_items(self, start, items, end):
        self.pieces.append(start)
        for item in items:
            self.write(item)
        self.pieces.append(end)

    def write_tensor(self, array):
        kind = self.storage if array.dtype.kind == "f" else "Long"
        values = array.astype({"Half": "<f2", "Long": "<i8"}.get(kind, "<f4"), order="C")
        strides = tuple(stride // values.itemsize for stride in values.strides)
        key = str(len(self.archive.infolist()))
        stored = (values.view("<u4") >> 16).astype("<u2") if kind == "BFloat16" else values
        self.archive.writestr(f"m/data/{key}", stored.tobytes())
        self.write(Global("torch._utils._rebuild_tensor_v2"))
        self.write_items(b"((", ("storage", Global(f"torch.{kind}Storage"), key, "cpu", array.size), b"tQ")
        self.write_items(b"", (0, array.shape, strides), b"tR")
