"""Merge a 1×1 convolution into the convolution before it, where no activation lies between and that saves work."""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import is_plain_conv, parameters, set_parameters
from dark2onnx.compiler.surgery import nodes_of, only_reader, producer, take_over


def merge_linear_convs(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for second in nodes_of(graph, "Conv"):
        first = producer(second.inputs[0], "Conv")
        if first is None or first.attrs["group"] != 1 or not is_plain_conv(second, 1):
            continue
        (weights, bias), (mix, offset) = parameters(first), parameters(second)
        if only_reader(graph, first.outputs[0]) is None or len(mix) * weights[0].size >= weights.size + mix.size:
            continue
        matrix = mix[:, :, 0, 0].astype(np.float64)
        set_parameters(emit, first, np.tensordot(matrix, weights, 1), matrix @ bias + offset)
        first.name = second.name
        take_over(second.outputs[0], first.outputs[0])
        count += 1
    return count
