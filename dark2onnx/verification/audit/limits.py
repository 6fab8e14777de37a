"""How far rounding alone takes one step of a file from the oracle, when both start from the file's own values."""

from dataclasses import dataclass

import onnx

from dark2onnx.model.precisions import PrecisionName


@dataclass(frozen=True, kw_only=True)
class RoundingLimits:
    precision: PrecisionName
    step: float  # relative RMS error. Past it, an explanation is looked for, which must bring the error back under it
    unexplained: float  # an error up to this for which there is no explanation is still rounding
    weights: float  # relative RMS error of a kernel or a bias
    hidden: float  # a runtime may compute on values this much more exact than those it shows
    decoding: float  # of a head's centres, sizes or scores


FLOAT32 = RoundingLimits(precision="fp32", step=5e-6, unexplained=5e-5, weights=1e-5, hidden=0, decoding=2e-5)
FLOAT16 = RoundingLimits(precision="fp16", step=1e-3, unexplained=4e-3, weights=1e-3, hidden=2**-11, decoding=1.5e-3)

_QUANTISED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}


def limits_for(model: onnx.ModelProto) -> RoundingLimits | None:
    """None for INT8 and bfloat16, whose rounding is as large as a fault."""
    graph = model.graph
    types = {tensor.data_type for tensor in graph.initializer}
    types |= {value.type.tensor_type.elem_type for value in graph.input}
    types |= {node.attribute[0].i for node in graph.node if node.op_type == "Cast"}
    if onnx.TensorProto.BFLOAT16 in types or any(node.op_type in _QUANTISED for node in graph.node):
        return None
    return FLOAT16 if onnx.TensorProto.FLOAT16 in types else FLOAT32
