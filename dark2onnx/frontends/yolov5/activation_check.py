"""Which activation explains the trained batch norms, in a file that does not record it.

The values that leave a batch norm have its bias and scale. Where a 1×1 convolution reads them after the activation, the
mean that its own batch norm recorded can therefore be predicted, for each activation and shape of distribution.
"""

from collections.abc import Callable, Iterator
from math import gamma, sqrt

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import Network

_CANDIDATES: dict[str, Callable[[Array], Array]] = {
    "silu": lambda v: v * (1 + np.tanh(v / 2)) / 2,
    "leaky": lambda v: np.maximum(v, 0.1 * v),
    "relu": lambda v: np.maximum(v, 0),
    "hardswish": lambda v: v * np.clip(v / 6 + 0.5, 0, 1),
    "mish": lambda v: v * np.tanh(np.logaddexp(0, v)),
    "elu": lambda v: np.maximum(v, np.expm1(np.minimum(v, 0))),
}
_POINTS = np.linspace(-10, 10, 201)
# Exponents of the generalised normal distribution: Gaussian, Laplace, and the heavy tails that brief training leaves.
_TAILS = (2, 1, 0.55)
_UNRELATED = 0.8  # a miss of this share of the recorded means is hardly better than predicting zeros
_TIE = 1.15  # misses within this factor of each other are told apart by the heavy tails alone


class ActivationCheck:
    """How far each activation's predictions miss, in standard deviations."""

    def __init__(self, network: Network) -> None:
        pairs = list(_norm_pairs(network))
        self._blind_miss = np.median([_miss(np.zeros(1), after) for _, _, after in pairs]) if pairs else 0
        by_pair = [_miss(_predict_means(before, conv), after) for before, conv, after in pairs]
        by_activation = np.median(by_pair, axis=0) if by_pair else ()
        self._misses = dict(zip(_CANDIDATES, by_activation, strict=False))  # one for each of _TAILS

    @property
    def best(self) -> str | None:
        """None without batch norms, or where their means have nothing to do with the weights before them."""
        least = min((misses.min() for misses in self._misses.values()), default=0)
        close = [name for name, misses in self._misses.items() if misses.min() <= _TIE * least]
        return min(close, key=lambda name: self._misses[name][-1]) if least < _UNRELATED * self._blind_miss else None

    def reading(self) -> str:
        if self.best == "silu":
            return f"the activation is SiLU: it explains the batch norms best ({self._figures()})"
        return "the activation is the stock one, SiLU: the batch norms were never trained, so they show none"

    def doubt(self) -> str | None:
        """Why the user must be asked."""
        if not self._misses:
            return "it is fused, so there are no batch norms to show it"
        if self.best in ("silu", None):
            return None
        return f"{self.best} explains its batch norms at least as well as SiLU ({self._figures()})"

    def _figures(self) -> str:
        ranked = sorted(self._misses.items(), key=lambda item: item[1].min())
        return "misses in standard deviations: " + ", ".join(f"{name} {miss.min():.3f}" for name, miss in ranked)


def _predict_means(before: ops.BatchNorm, conv: ops.Conv) -> Array:
    """As [activations, tails, filters]."""
    densities = np.stack([np.exp(-(np.abs(_POINTS / sqrt(gamma(1 / t) / gamma(3 / t))) ** t)) for t in _TAILS], axis=1)
    variance = np.maximum(before.variance.astype(np.float64), 0)
    spread = before.scale * np.sqrt(variance / (variance + before.epsilon))
    values = before.bias[:, None] + spread[:, None] * _POINTS
    means = np.stack([activation(values) @ densities / densities.sum(axis=0) for activation in _CANDIDATES.values()])
    return np.asarray(means.transpose(0, 2, 1) @ conv.weights[:, :, 0, 0].T)


def _miss(predicted: Array, norm: ops.BatchNorm) -> Array:
    errors = (predicted - norm.mean) / np.sqrt(norm.variance + norm.epsilon)
    return np.asarray(np.abs(errors).mean(axis=-1))


def _norm_pairs(network: Network) -> Iterator[tuple[ops.BatchNorm, ops.Conv, ops.BatchNorm]]:
    """Each run of batch norm, activation, 1×1 convolution and batch norm."""
    makers = {node.output: node for node in network.nodes}
    for node in network.nodes:
        run = [node]
        while len(run) < 4 and run[0].inputs and run[0].inputs[0] in makers:
            run.insert(0, makers[run[0].inputs[0]])
        match [step.op for step in run]:
            case [ops.BatchNorm() as before, ops.Unary(), ops.Conv() as conv, ops.BatchNorm() as after]:
                if conv.weights.shape[2:] == (1, 1) and conv.groups == 1 and conv.bias is None:
                    yield before, conv, after
