"""YOLOv5's building blocks. Each takes its channels and repeats from the tensors under its key."""

from dark2onnx.base.types import Array
from dark2onnx.frontends.state_dict import StateDict
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat

_EPSILON = 1e-3  # not in the file, and not PyTorch's default


def _finish(tensors: StateDict, key: str, x: Value, weights: Array, stride: int) -> Value:
    pad = (weights.shape[2] - 1) // 2
    y = x.then(ops.Conv(weights, None, (stride, stride), (pad, pad, pad, pad)))
    return y.then(tensors.batch_norm(f"{key}.bn", len(weights), _EPSILON)).unary("swish")


def conv(tensors: StateDict, key: str, x: Value, size: int = 1, stride: int = 1) -> Value:
    filters = tensors.count(f"{key}.bn.weight")
    return _finish(tensors, key, x, tensors.take(f"{key}.conv.weight", filters, x.shape[0], size, size), stride)


def focus(tensors: StateDict, key: str, x: Value) -> Value:
    """Four half-size samplings and a 3×3 convolution, which together are one 6×6 convolution with stride 2."""
    filters, channels = tensors.count(f"{key}.conv.bn.weight"), x.shape[0]
    stored = tensors.take(f"{key}.conv.conv.weight", filters, 4 * channels, 3, 3)
    by_offset = stored.reshape(filters, 2, 2, channels, 3, 3)  # the column offset varies slowest
    return _finish(tensors, f"{key}.conv", x, by_offset.transpose(0, 3, 4, 2, 5, 1).reshape(filters, channels, 6, 6), 2)


def repeats(tensors: StateDict, key: str) -> int:
    count = 1
    while f"{key}.m.{count}.cv1.conv.weight" in tensors.keys:
        count += 1
    return count


def c3(tensors: StateDict, key: str, x: Value, residual: bool = False) -> Value:
    inner = conv(tensors, f"{key}.cv1", x)
    for index in range(repeats(tensors, key)):
        branch = conv(tensors, f"{key}.m.{index}.cv2", conv(tensors, f"{key}.m.{index}.cv1", inner), 3)
        if branch.shape != inner.shape:
            raise tensors.error(f"{key}.m.{index}.cv2 has {branch.shape[0]} filters, but needs {inner.shape[0]}")
        inner = inner + branch if residual else branch
    return conv(tensors, f"{key}.cv3", concat([inner, conv(tensors, f"{key}.cv2", x)]))


def spp(tensors: StateDict, key: str, x: Value, sizes: tuple[int, ...] = (5, 9, 13)) -> Value:
    """Also SPPF, whose three chained 5×5 pools give the same."""
    inner = conv(tensors, f"{key}.cv1", x)
    pools = [inner.then(ops.Pool("max", size, pads=(size // 2,) * 4)) for size in sizes]
    return conv(tensors, f"{key}.cv2", concat([inner, *pools]))
