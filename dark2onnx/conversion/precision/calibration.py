"""Measures each channel of a graph's inner tensors, inside the graph, so that no large tensor leaves the runtime."""

from collections.abc import Iterable

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.errors import AccuracyError
from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.body import body_nodes, data_inputs
from dark2onnx.compiler.passes.int8_pairs import Statistics
from dark2onnx.compiler.passes.to_float16 import HALF_OPS
from dark2onnx.compiler.surgery import Tensor, is_constant, network_input, producer, typed
from dark2onnx.conversion.precision.agreement import Values
from dark2onnx.ir.network import Network

_REDUCTIONS = ("ReduceMin", "ReduceMax", "ReduceMean")
_SYNTHETIC_SHARE = 0.6  # their hard edges give larger extremes than photographs do, and spanning all costs accuracy


def _measured_tensors(graph: gs.Graph) -> dict[str, Tensor]:
    """All that a reduced precision may hold. The steps inside a Mish are left out: its input bounds them."""
    tensors: dict[str, Tensor] = {}
    for node in body_nodes(graph):
        if node.op in HALF_OPS:
            tensors |= {x.name: x for x in (*(node.inputs[index] for index in data_inputs(node)), *node.outputs)}
    return {name: x for name, x in tensors.items() if name and not is_constant(x) and not _is_inside_mish(x)}


def _is_inside_mish(x: Tensor) -> bool:
    tanh = producer(x, "Tanh")
    softplus = producer(tanh.inputs[0] if tanh else x, "Softplus")
    return softplus is not None and [node.op for node in x.outputs] == ["Mul" if tanh else "Tanh"]


class Calibration:
    """Adds outputs to a graph, and reads them from its runs."""

    def __init__(self, graph: gs.Graph, network: Network) -> None:
        emit = Emitter(graph, "calibration")
        self._images = network_input(graph).name if network.size else None
        self._outputs: dict[str, str] = {}
        # ONNX Runtime computes the last output first. In this order it can free each tensor before it makes the next.
        for name, tensor in reversed(_measured_tensors(graph).items()):
            by_channel = emit("Reshape", tensor, [0, 0, -1])
            figures = emit("Concat", *(emit(op, by_channel, axes=[2]) for op in _REDUCTIONS), axis=2)
            graph.outputs.append(typed(figures, [None, None, len(_REDUCTIONS)]))
            self._outputs[name] = figures.name

    def statistics(self, pictures: Iterable[Values], synthetic: Iterable[Values]) -> dict[str, Statistics]:
        """By tensor name, from the results of runs.

        Ranges from dark or plain pictures alone would clip any livelier one, so each picture's extremes are widened
        to a share of those in the runs on `synthetic` pictures.
        """
        runs = list(map(self._figures, pictures))
        others = list(map(self._figures, synthetic))
        found = {}
        for name in self._outputs:
            lows, highs, means = np.concatenate([run[name] for run in runs]).transpose(2, 0, 1)
            for run in others:
                lows = np.minimum(lows, _SYNTHETIC_SHARE * run[name][..., 0].min(axis=0))
                highs = np.maximum(highs, _SYNTHETIC_SHARE * run[name][..., 1].max(axis=0))
            if not np.isfinite([lows, highs, means]).all():
                raise AccuracyError("the network gives NaN or infinity in float32, so its precision cannot be reduced")
            found[name] = Statistics(lows, highs, means, (0, 1) if name == self._images else None)
        return found

    def _figures(self, results: Values) -> dict[str, Array]:
        return {name: results[output] for name, output in self._outputs.items()}
