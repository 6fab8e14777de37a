"""Let a shrinking MaxPool go before the leaky ReLU that feeds it. A rising function keeps the maximum in its place.

This pays only at INT8, where the runtime cannot fuse the activation into the convolution.
"""

import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.surgery import nodes_of, only_reader, take_over


def pool_before_activation(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for leaky in nodes_of(graph, "LeakyRelu"):
        pool = only_reader(graph, leaky.outputs[0], "MaxPool")
        if pool and max(pool.attrs["strides"]) > 1 and leaky.attrs["alpha"] >= 0:
            pooled = emit.near(pool)("MaxPool", leaky.inputs[0], **pool.attrs)
            take_over(pool.outputs[0], emit("LeakyRelu", pooled, **leaky.attrs))
            count += 1
    return count
