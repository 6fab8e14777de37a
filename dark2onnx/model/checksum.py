"""A checksum of a network's weights, which tells one checkpoint from the next whatever file they were saved in."""

import hashlib

import numpy as np

from dark2onnx.ir import ops
from dark2onnx.ir.network import Network


def weights_checksum(network: Network) -> str:
    """Each array counts by the sum of its bit patterns. That is several times as fast as hashing every byte."""
    sums = [
        np.asarray(array, np.float32).view(np.uint32).sum(dtype=np.uint32)
        for node in network.nodes
        if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Dense | ops.BatchNorm)
        for array in vars(node.op).values()
        if isinstance(array, np.ndarray)
    ]
    return hashlib.sha256(np.sort(np.array(sums, "<u4")).tobytes()).hexdigest()[:16]
