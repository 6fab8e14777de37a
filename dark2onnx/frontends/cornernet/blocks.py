"""CornerNet's building blocks. Each public method adds one layer."""

from collections.abc import Iterator
from contextlib import contextmanager

from dark2onnx.frontends.torch.state_dict import StateDict
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder, Value, concat

_EPSILON = 1e-5
WIDTH = 256


class Blocks:
    def __init__(self, tensors: StateDict, builder: Builder) -> None:
        self._tensors = tensors
        self._builder = builder
        self._layer_of: dict[str, int] = {}

    @contextmanager
    def layer(self, kind: str, key: str | None, *inputs: Value) -> Iterator[list[Value]]:
        """The layer's output is what the caller appends to the list."""
        before = self._tensors.values_taken
        index = len(self._builder.layers)
        result = list[Value]()
        sources = [self._layer_of[x.name] for x in inputs if x.name in self._layer_of]
        self._builder.begin_layer(kind, key=key)
        yield result
        self._layer_of[result[0].name] = index
        parameters = self._tensors.values_taken - before
        self._builder.end_layer(result[0], parameters, [] if sources == [index - 1] else sources)

    def _conv(
        self, key: str, x: Value, filters: int, size: int, stride: int = 1, groups: int = 1, bias: bool = False
    ) -> Value:
        weights = self._tensors.take(f"{key}.weight", filters, x.shape[0] // groups, size, size)
        if x.shape[0] == 3:
            weights = weights[:, ::-1]  # trained on BGR
        offsets = self._tensors.take(f"{key}.bias", filters) if bias else None
        return x.then(ops.Conv(weights, offsets, (stride, stride), (size // 2,) * 4, groups=groups))

    def _norm(self, key: str, x: Value) -> Value:
        return x.then(self._tensors.batch_norm(key, x.shape[0], _EPSILON))

    def _conv_norm(self, key: str, conv: str, norm: str, x: Value, filters: int, size: int, stride: int = 1) -> Value:
        return self._norm(f"{key}.{norm}", self._conv(f"{key}.{conv}", x, filters, size, stride))

    def _conv_norm_relu(self, key: str, x: Value, filters: int, size: int = 3, stride: int = 1) -> Value:
        return self._conv_norm(key, "conv", "bn", x, filters, size, stride).unary("relu")

    def convolution(self, key: str, x: Value, filters: int, size: int = 3, stride: int = 1) -> Value:
        with self.layer("convolution", key, x) as result:
            result.append(self._conv_norm_relu(key, x, filters, size, stride))
        return result[0]

    def residual(self, key: str, x: Value, filters: int, stride: int = 1) -> Value:
        with self.layer("residual", key, x) as result:
            inner = self._conv_norm(key, "conv1", "bn1", x, filters, 3, stride).unary("relu")
            inner = self._conv_norm(key, "conv2", "bn2", inner, filters, 3)
            keeps_shape = stride == 1 and x.shape[0] == filters
            skip = x if keeps_shape else self._conv_norm(key, "skip.0", "skip.1", x, filters, 1, stride)
            result.append((inner + skip).unary("relu"))
        return result[0]

    def fire(self, key: str, x: Value, filters: int, stride: int = 1) -> Value:
        with self.layer("fire", key, x) as result:
            half = filters // 2
            inner = self._conv_norm(key, "conv1", "bn1", x, half, 1)
            branches = (
                self._conv(f"{key}.conv_1x1", inner, half, 1, stride),
                self._conv(f"{key}.conv_3x3", inner, half, 3, stride, groups=half),
            )
            # Each branch takes its half of the batch norm, which can then be folded into it.
            norm = self._tensors.batch_norm(f"{key}.bn2", filters, _EPSILON)
            arrays = (norm.scale, norm.bias, norm.mean, norm.variance)
            halves = ([array[start : start + half] for array in arrays] for start in (0, half))
            norms = [ops.BatchNorm(scale, bias, mean, variance, _EPSILON) for scale, bias, mean, variance in halves]
            joined = concat([branch.then(own) for branch, own in zip(branches, norms, strict=True)])
            result.append((joined + x if stride == 1 and x.shape[0] == filters else joined).unary("relu"))
        return result[0]

    def upsample_onto(self, key: str, low: Value, skip: Value, learned: bool) -> Value:
        with self.layer("upsample", key, low, skip) as result:
            op: ops.Op = ops.Upsample(2)
            if learned:
                channels = low.shape[0]
                weights = self._tensors.take(f"{key}.weight", channels, channels, 4, 4)
                op = ops.ConvTranspose(weights, self._tensors.take(f"{key}.bias", channels), stride=2, pad=1)
            result.append(skip + low.then(op))
        return result[0]

    def merge(self, stack: int, x: Value, features: Value) -> Value:
        with self.layer("merge", f"hg.inters_.{stack}", x, features) as result:
            kept = self._conv_norm(f"hg.inters_.{stack}", "0", "1", x, WIDTH, 1)
            result.append((kept + self._conv_norm(f"hg.cnvs_.{stack}", "0", "1", features, WIDTH, 1)).unary("relu"))
        return result[0]

    def corner(self, key: str, x: Value, vertical: ops.Direction, horizontal: ops.Direction) -> Value:
        with self.layer("corner", key, x) as result:
            first = self._conv_norm_relu(f"{key}.p1_conv1", x, 128).then(ops.CornerPool(vertical))
            second = self._conv_norm_relu(f"{key}.p2_conv1", x, 128).then(ops.CornerPool(horizontal))
            pooled = self._conv_norm(key, "p_conv1", "p_bn1", first + second, WIDTH, 3)
            joined = (pooled + self._conv_norm(key, "conv1", "bn1", x, WIDTH, 1)).unary("relu")
            result.append(self._conv_norm_relu(f"{key}.conv2", joined, WIDTH))
        return result[0]

    def head(self, key: str, x: Value, outputs: int, size: int, squash: bool = False) -> Value:
        with self.layer("head", key, x) as result:
            inner = self._conv(f"{key}.0.conv", x, WIDTH, size, bias=True).unary("relu")
            y = self._conv(f"{key}.1", inner, outputs, 1, bias=True)
            result.append(y.unary("sigmoid") if squash else y)
        return result[0]
