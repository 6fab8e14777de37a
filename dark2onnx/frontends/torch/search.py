"""Finding the network among what a training script saved."""

import re
from collections.abc import Iterable
from typing import Any

from dark2onnx.base.errors import SourceError
from dark2onnx.frontends.torch.containers import is_tensor
from dark2onnx.frontends.torch.inert_pickle import Record

_USUAL_KEYS = ("ema", "state_dict", "model", "model_state_dict")  # best first
_AVERAGED = re.compile(r"(?<![a-z])ema(?![a-z])|EMA|Ema(?![a-z])")  # as a word, and not in "schema" or "female"
_MOST_DEPTH = 4


def is_averaged(key: str) -> bool:
    return _AVERAGED.search(key) is not None


def is_module(value: Any) -> bool:
    return isinstance(value, Record) and isinstance(value.state, dict) and "_modules" in value.state


def describe(value: Any) -> str:
    return value.name if isinstance(value, Record) else f"a value of type {type(value).__name__}"


def find_network(content: Any) -> tuple[str, Any]:
    """The network's key, and the network. Where there is none, whatever stands in its usual place."""
    found = _search(content, "", set(), 0)
    if len(found) > 1:
        found = {key: network for key, network in found.items() if is_averaged(key)} or found
    if len(found) > 1:
        raise SourceError(
            f"it holds several networks, under {' and '.join(list(found)[:4])}. Save the one to convert by itself"
        )
    entries = _entries(content) if isinstance(content, dict) else {}
    usual = [(key, entries[key]) for key in _USUAL_KEYS if entries.get(key) is not None]
    return [*found.items(), *usual, ("", content)][0]


def _search(value: Any, place: str, visited: set[int], depth: int) -> dict[str, Any]:
    """The networks in `value`, by key. One under a usual key hides the others."""
    if id(value) in visited or depth > _MOST_DEPTH:
        return {}
    visited.add(id(value))
    if is_module(value):
        return {place: value} if value.state["_modules"] else {}  # a loss has no children
    if _is_state_dict(value):
        return {place: value}
    entries = _entries(value)
    found: dict[str, Any] = {}
    for key in (*(key for key in _USUAL_KEYS if key in entries), *entries):
        found |= _search(entries[key], f"{place}.{key}" if place else key, visited, depth + 1)
        if found and key in _USUAL_KEYS:
            break
    return found


def _is_state_dict(value: Any) -> bool:
    """An optimiser also has dicts of tensors, but no dots in their keys."""
    return isinstance(value, dict) and all(map(is_tensor, value.values())) and any("." in str(key) for key in value)


def _entries(value: Any) -> dict[str, Any]:
    """The contents of a dict, a list or an object such as ModelEMA."""
    pairs: Iterable[tuple[object, Any]] = ()
    if isinstance(value, Record):
        value = value.state
    if isinstance(value, dict):
        pairs = value.items()
    elif isinstance(value, list | tuple):
        pairs = enumerate(value)
    return {str(key)[:100]: item for key, item in pairs}
