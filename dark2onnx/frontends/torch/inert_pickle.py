"""Reads a pickle without running it.

Python's unpickler calls whatever a file names. This one only walks the opcodes: a global becomes a name, and a call
becomes a record of that name, its arguments and its state. The result may share objects and have cycles, so never
hash, compare or print it.
"""

import pickletools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from dark2onnx.base.errors import LimitError

MOST_OPCODES = 1_000_000  # YOLOv5x with its optimiser needs about a fifth of this

_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "NONE"}
_LITERALS |= {"BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"}
_LITERALS |= {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
_MAKERS: dict[str, Callable[[], Any]] = {
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_DICT": dict,
    "EMPTY_LIST": list,
    "EMPTY_SET": list,
}
_COLLECT_SINCE_MARK = {"TUPLE", "FROZENSET", "APPENDS", "ADDITEMS", "SETITEMS", "POP_MARK"}
_COLLECT_COUNTED = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_LARGEST_KEY = 1 << 60  # larger integers can be chosen so that their hashes collide


@dataclass(frozen=True, eq=False)
class Global:
    """A class or function, by its full name."""

    name: str


@dataclass(eq=False, repr=False)
class Record:
    """The call that would have made an object."""

    name: str
    arguments: Any
    state: Any = None


def read_pickle(stream: BytesIO, resolve: Callable[[Any], Any]) -> Any:
    """The next pickle of the stream. A malformed one raises ValueError, TypeError, AttributeError or LookupError.

    Args:
        stream: Is left at the pickle's end.
        resolve: Gives the object that a persistent id stands for.
    """
    stacks: list[list[Any]] = [[]]  # one more for each open MARK
    memo: dict[int, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if count == MOST_OPCODES:
            raise LimitError(f"its pickle is past the limit of {MOST_OPCODES:,} opcodes")
        name = opcode.name
        stack = stacks[-1]
        value: Any = argument
        if name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if name == "MEMOIZE" else value] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[value])
        elif name in _LITERALS:
            stack.append(value)
        elif name in _MAKERS:
            stack.append(_MAKERS[name]())
        elif name == "MARK":
            stacks.append([])
        elif name in _COLLECT_SINCE_MARK:
            _collect(name, stacks.pop(), stacks[-1])
        elif name in _COLLECT_COUNTED:
            _collect(name, [stack.pop() for _ in range(_COLLECT_COUNTED[name])][::-1], stack)
        elif name == "BINPERSID":
            stack.append(resolve(stack.pop()))
        elif name not in ("PROTO", "FRAME", "STOP"):
            _make_object(name, value, stack)
    return stacks[-1].pop()


def _collect(opcode: str, items: list[Any], stack: list[Any]) -> None:
    if opcode.startswith("TUPLE") or opcode == "FROZENSET":
        stack.append(tuple(items))
    elif opcode == "POP_MARK" or isinstance(stack[-1], Record):
        return  # no network keeps anything in a container of an unknown class
    elif opcode.startswith("SETITEM"):
        stack[-1].update(_as_dict(zip(items[::2], items[1::2], strict=True)))
    else:
        stack[-1].extend(items)


def _make_object(opcode: str, argument: Any, stack: list[Any]) -> None:
    if opcode == "GLOBAL":
        stack.append(_global(*argument.split(" ", 1)))
    elif opcode == "STACK_GLOBAL":
        stack.append(_global(stack.pop(-2), stack.pop()))
    elif opcode in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
        if opcode == "NEWOBJ_EX":
            stack.pop()  # keyword arguments
        stack.append(_call(stack.pop(-2), stack.pop()))
    elif opcode == "BUILD":
        state = stack.pop()
        if isinstance(stack[-1], Record):  # and not a state dict, with its _metadata
            stack[-1].state = state
    elif opcode == "POP":
        stack.pop()
    else:
        raise ValueError(f"PyTorch does not write the pickle opcode {opcode}")


def _as_dict(pairs: Iterable[tuple[Any, Any]]) -> dict[str | int, Any]:
    """Other keys than text and integers are left out: no network has them, and hashing a tuple can take for ever."""
    return {
        key: value for key, value in pairs if isinstance(key, str) or (isinstance(key, int) and abs(key) < _LARGEST_KEY)
    }


def _global(module: object, name: object) -> Global:
    if not isinstance(module, str) or not isinstance(name, str):
        raise TypeError("a global is not named by text")
    return Global(f"{module[:100]}.{name[:100]}")


def _call(function: Any, arguments: Any) -> Any:
    name = function.name if isinstance(function, Global) else "an object without a name"
    if name == "torch._dynamo.eval_frame.OptimizedModule" and arguments:
        return arguments[0]  # the module that torch.compile was given
    if name != "collections.OrderedDict":
        return Record(name, arguments)
    if not arguments:
        return {}
    # Python 2 passed the items as a list. Emptying it keeps a file from having one list copied many times.
    items = _as_dict(arguments[0])
    arguments[0].clear()
    return items
