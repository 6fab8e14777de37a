"""Mish from a sigmoid: ONNX Runtime's CPU Softplus is slow enough to take over a third of YOLOv4's time.

With u = −x and s = σ(u), Mish is u − u / (½ + ½s²). That is five quick passes, and nothing in it can overflow.
"""

import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import parameters, set_parameters
from dark2onnx.compiler.surgery import (
    is_constant,
    is_output,
    nodes_of,
    only_reader,
    producer,
    rename_to_view,
    take_over,
    typed,
)


def mish_without_softplus(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for softplus in nodes_of(graph, "Softplus"):
        x = softplus.inputs[0]
        tanh = only_reader(graph, softplus.outputs[0], "Tanh")
        product = tanh and only_reader(graph, tanh.outputs[0], "Mul")
        if product is None or product.inputs[0] is not x:
            continue
        conv = producer(x, "Conv")
        if conv is not None and is_constant(conv.inputs[1]) and len(x.outputs) == 2 and not is_output(graph, x):
            set_parameters(emit, conv, *(-array for array in parameters(conv)))
            rename_to_view(x, "negated")
            negated = x
        else:
            negated = typed(emit.near(softplus)("Neg", x), x.shape)
        sigmoid = typed(emit.near(softplus)("Sigmoid", negated), x.shape)
        square = typed(emit("Mul", sigmoid, sigmoid), x.shape)
        half_sum = typed(emit("HardSigmoid", square, alpha=0.5, beta=0.5), x.shape)  # never clips, as s² ≤ 1
        take_over(product.outputs[0], emit("Sub", negated, typed(emit("Div", negated, half_sum), x.shape)))
        count += 1
    return count
