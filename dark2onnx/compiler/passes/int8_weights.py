"""The weights of a convolution as integers."""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.int8_pairs import SMALLEST_SCALE, Statistics
from dark2onnx.compiler.passes.linear import is_depthwise, parameters
from dark2onnx.compiler.surgery import Tensor


def levels_for_cpu(conv: gs.Node) -> int:
    """Without VNNI, x86 sums two products in 16 bits, which 8-bit weights can overflow. Depthwise kernels do not."""
    return 127 if is_depthwise(conv) else 64


def quantise_weights(
    emit: Emitter, conv: gs.Node, of_input: Statistics, levels: int, input_scale: Array | None = None
) -> None:
    """Scale each filter to whole numbers within ±`levels`, and let the bias cancel the mean effect of the rounding.

    With an `input_scale` the bias becomes int32, as ONNX Runtime's kernels need. The other engines want it in float.
    """
    weights, bias = parameters(conv)
    peaks = np.maximum(weights.max(axis=(1, 2, 3)), -weights.min(axis=(1, 2, 3)))
    scale = np.maximum(peaks / levels, SMALLEST_SCALE)
    if input_scale is not None:
        scale = np.maximum(scale, np.abs(bias) / input_scale / 2**29)
    scale = scale.astype(np.float32)
    whole, sum_errors = _round_keeping_sums(weights / scale[:, None, None, None], levels)
    means = of_input.means.mean(axis=0).reshape(conv.attrs["group"], 1, -1)
    # Channels that were added after the calibration have zero weights.
    sum_errors = sum_errors.reshape(len(means), -1, weights.shape[1])[..., : means.shape[2]]
    bias = bias - (sum_errors * means).sum(axis=2).ravel() * scale

    def restored(values: Array, step: Array) -> Tensor:
        return emit("DequantizeLinear", values, step, np.zeros(len(step), values.dtype), axis=0)

    if input_scale is None:
        # OpenVINO drops a bias of zeros, and at a dynamic shape may then compute the next layer wrongly.
        offset = emit.tensor(bias if bias.any() else bias + SMALLEST_SCALE)
    else:
        offset = restored(np.rint(bias / (scale * input_scale)).astype(np.int32), scale * input_scale)
    conv.inputs = [conv.inputs[0], restored(whole, scale), offset]


def _round_keeping_sums(weights: Array, levels: int) -> tuple[Array, Array]:
    """The weights as int8, and the error of each kernel's sum. The array that is given is overwritten.

    Neighbouring pixels are alike, so the error of a kernel's sum is what shows most in its output. The closest calls
    are therefore rounded the other way, until that error is at most a half.
    """
    errors = weights.reshape(-1, weights[0, 0].size)
    whole = np.rint(errors).astype(np.int8)
    np.subtract(whole, errors, out=errors)
    sums = errors @ np.ones(errors.shape[1], errors.dtype)
    kernels = np.flatnonzero(np.abs(sums) > 0.5)
    while len(kernels):
        direction = np.sign(sums[kernels]).astype(np.int8)
        closest = kernels, (errors[kernels] * direction[:, None]).argmax(axis=1)
        whole[closest] -= direction
        errors[closest] -= direction
        sums[kernels] -= direction
        kernels = kernels[np.abs(sums[kernels]) > 0.5]
    return whole.clip(-levels, levels).reshape(weights.shape), sums
