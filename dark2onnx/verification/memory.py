"""Refuses a check that cannot fit in memory, before any of it is made."""

import sys
from contextlib import suppress
from math import prod
from pathlib import Path

import psutil

from dark2onnx.base.errors import LimitError
from dark2onnx.base.spelling import named
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.ir.ops import show

# The runtime's buffers, the oracle's with its temporary arrays, and the inputs in their several forms.
_COPIES_OF_LIVE_VALUES = 4
_COPIES_OF_A_PICTURE = 12  # bytes for each of its own, as it is resized in float32


def check_memory(network: Network, batch: int, picture_bytes: int = 0) -> None:
    """`picture_bytes` is the size of each picture, where the model takes them whole."""
    for_each_item = _COPIES_OF_LIVE_VALUES * 4 * _most_live_values(network) + picture_bytes
    every_layer = sum(prod(network.shapes[layer.output]) for layer in network.layers if layer.output)  # of one item
    needed = batch * for_each_item + 4 * every_layer + _COPIES_OF_A_PICTURE * picture_bytes
    free = free_memory()
    if needed > free:
        raise LimitError(
            f"checking a batch of {batch:,} at {show(network.size or network.input_shape)} needs about "
            f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free. Convert with a smaller "
            f"{named('batch')} or {named('size')}, or with {named('batch', 'dynamic')}, which is checked at 1 and 2"
        )


def free_memory() -> int:
    """The bytes that this process can still take, within the limits of a container and of `ulimit -v`."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            room.append(address_space - used.vms)
        for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroup v2 and v1
            with suppress(OSError, ValueError):
                room.append(int(Path("/sys/fs/cgroup", limit).read_text()) - used.rss)
    return max(0, min(room))


def _most_live_values(network: Network) -> int:
    """For one item of a batch: the input, and the most that the layers hold at one time."""
    last_reader = {name: node for node in network.nodes for name in node.inputs}
    live = most = 0
    for node in network.nodes:
        live += prod(network.shapes[node.output])
        most = max(most, live)
        live -= sum(prod(network.shapes[name]) for name in set(node.inputs) - {INPUT} if last_reader[name] is node)
    return prod(network.input_shape) + most
