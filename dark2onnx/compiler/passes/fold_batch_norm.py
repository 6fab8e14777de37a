"""Fold batch norm into the weights before it."""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import LINEAR_OPS, filter_axis, parameters, set_parameters
from dark2onnx.compiler.surgery import nodes_of, only_reader, producer, take_over


def fold_batch_norm(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for norm in nodes_of(graph, "BatchNormalization"):
        linear = producer(norm.inputs[0], *LINEAR_OPS)
        if linear is None or only_reader(graph, norm.inputs[0]) is None:
            continue
        weights, bias = parameters(linear)
        scale, offset, mean, variance = (tensor.values.astype(np.float64) for tensor in norm.inputs[1:])
        gain = scale / np.sqrt(variance + norm.attrs["epsilon"])
        per_filter = gain.astype(np.float32).reshape(-1, *[1] * (weights.ndim - filter_axis(linear) - 1))
        set_parameters(emit, linear, weights * per_filter, (bias - mean) * gain + offset)
        take_over(norm.outputs[0], linear.outputs[0])
        count += 1
    return count
