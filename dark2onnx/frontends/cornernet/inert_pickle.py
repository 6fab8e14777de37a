"""Reads the pickles of a state dict without running them.

Python's unpickler calls whatever a file names. This one only walks the opcodes: a global becomes a name, and a call
becomes a record of that name and its arguments.
"""

import pickletools
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from dark2onnx.base.errors import SourceError

STORAGE_TYPES = {
    f"torch.{name}Storage": dtype
    for name, dtype in {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4"}.items()
}
_ORDERED_DICT = "collections.OrderedDict"
_TENSOR, _PARAMETER = "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_parameter"
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "NONE"}
_LITERALS |= {"BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(frozen=True, eq=False)
class Global:
    name: str


@dataclass(frozen=True, eq=False)
class StorageRecord:
    fields: Any


@dataclass(frozen=True, eq=False)
class TensorRecord:
    arguments: Any


def read_pickle(stream: BytesIO) -> Any:
    """The next pickle of the stream. A malformed one raises ValueError, TypeError, AttributeError or LookupError."""
    stacks: list[list[Any]] = [[]]  # one more for each open MARK
    memo: dict[int, Any] = {}
    for opcode, argument, _ in pickletools.genops(stream):
        name, stack = opcode.name, stacks[-1]
        value: Any = argument
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, value))
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name == "MARK":
            stacks.append([])
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if name == "MEMOIZE" else value] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[value])
        elif name in ("TUPLE", "APPENDS", "SETITEMS"):
            _collect(name, stacks.pop(), stacks[-1])
        elif name in ("TUPLE1", "TUPLE2", "TUPLE3", "APPEND", "SETITEM"):
            count = {"APPEND": 1, "SETITEM": 2}.get(name) or int(name[-1])
            _collect(name, [stack.pop() for _ in range(count)][::-1], stack)
        elif name == "GLOBAL":
            stack.append(_global(*value.split(" ", 1)))
        elif name == "STACK_GLOBAL":
            stack.append(_global(stack.pop(-2), stack.pop()))
        elif name == "REDUCE":
            stack.append(_call(stack.pop(-2), stack.pop()))
        elif name == "BINPERSID":
            stack.append(StorageRecord(stack.pop()))
        elif name == "BUILD":
            stack.pop()  # a state dict's _metadata
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"a state dict has no use for the pickle opcode {name}")
    return stacks[-1].pop()


def _collect(opcode: str, items: list[Any], stack: list[Any]) -> None:
    if opcode.startswith("TUPLE"):
        stack.append(tuple(items))
    elif opcode.startswith("APPEND"):
        stack[-1].extend(items)
    else:
        stack[-1].update(_as_dict(zip(items[::2], items[1::2], strict=True)))


def _as_dict(pairs: Any) -> dict[str | int, Any]:
    result = {}
    for key, value in pairs:
        if not isinstance(key, str | int):  # hashing a crafted tuple can take for ever
            raise TypeError("a key is neither text nor a number")
        result[key] = value
    return result


def _global(module: object, name: object) -> Global:
    if not isinstance(module, str) or not isinstance(name, str):
        raise TypeError("a global is not named by text")
    full = f"{module}.{name}"
    if full not in (_ORDERED_DICT, _TENSOR, _PARAMETER, *STORAGE_TYPES):
        remedy = "Save the model's state_dict() alone"
        if module.startswith(("models.", "ultralytics.")):
            remedy = "For YOLOv5, write a .wts file with tensorrtx's gen_wts.py and convert that"
        raise SourceError(f"it names {full[:100]}, which a state dict does not need, so it is not read. {remedy}")
    return Global(full)


def _call(function: Global, arguments: tuple[Any, ...]) -> Any:
    if function.name == _ORDERED_DICT:
        return _as_dict(arguments[0] if arguments else ())
    if function.name not in (_TENSOR, _PARAMETER):
        raise TypeError(f"{function.name} cannot be called")
    return TensorRecord(arguments) if function.name == _TENSOR else arguments[0]
