"""Zero the weights that training decayed to almost nothing: many CPUs are slow on their denormal products."""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import LINEAR_OPS, parameters, set_parameters
from dark2onnx.compiler.surgery import nodes_of

_TINY = 1e-24


def flush_tiny_weights(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for node in nodes_of(graph, *LINEAR_OPS):
        arrays = parameters(node)
        tiny = [(np.abs(array) < _TINY) & (array != 0) for array in arrays]
        if any(mask.any() for mask in tiny):
            set_parameters(emit, node, *(np.where(mask, 0, array) for mask, array in zip(tiny, arrays, strict=True)))
            count += 1
    return count
