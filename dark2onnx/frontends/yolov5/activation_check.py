"""Whether trained batch norms rule out SiLU, in a file that does not record the activation.

The values that leave a batch norm have its bias and scale, and about a Laplace distribution: their tails are heavier
than a Gaussian's. Where a 1×1 convolution reads them after the activation, the mean that its own batch norm recorded
can therefore be predicted for each candidate.
"""

from collections.abc import Callable, Iterator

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
}
_POINTS = np.linspace(-6, 6, 49)
_DENSITY = np.exp(-np.sqrt(2) * np.abs(_POINTS)) / np.exp(-np.sqrt(2) * np.abs(_POINTS)).sum()
_GOOD_MISS = 0.15
# A candidate rules SiLU out if it misses by less than this share of SiLU's miss. The smooth ones are so like SiLU
# that the shape of the distribution alone can favour them.
_CLEARLY_BETTER = {"leaky": 0.8, "relu": 0.8, "hardswish": 0.4, "mish": 0.4}


def measure_misses(network: Network) -> dict[str, float]:
    """How far each candidate's predictions miss, in standard deviations, best first. Empty without batch norms."""
    misses: dict[str, list[float]] = {name: [] for name in _CANDIDATES}
    for before, conv, after in _norm_pairs(network):
        variance = np.maximum(before.variance.astype(np.float64), 0)
        spread = before.scale * np.sqrt(variance / (variance + before.epsilon))
        values = before.bias[:, None] + spread[:, None] * _POINTS
        means = np.stack([activation(values) @ _DENSITY for activation in _CANDIDATES.values()])
        errors = (means @ conv.weights[:, :, 0, 0].T - after.mean) / np.sqrt(after.variance + after.epsilon)
        for name, error in zip(_CANDIDATES, errors, strict=True):
            misses[name].append(float(np.abs(error).mean()))
    medians = {name: float(np.median(found)) for name, found in misses.items() if found}
    return dict(sorted(medians.items(), key=lambda item: item[1]))


def rule_out_silu(misses: dict[str, float]) -> bool:
    return bool(misses) and any(
        misses[name] < min(_GOOD_MISS, share * misses["silu"]) for name, share in _CLEARLY_BETTER.items()
    )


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
