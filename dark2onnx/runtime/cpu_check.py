"""Holding a GPU's opening run against the CPU, so that a wrong kernel is never used in silence."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.types import Array
from dark2onnx.model.shape_profile import Shapes
from dark2onnx.runtime import ort
from dark2onnx.runtime.cache import Remembered
from dark2onnx.runtime.interface import OpenRequest, summary_of
from dark2onnx.runtime.sample_inputs import sample_input
from dark2onnx.runtime.source import computed_from_inputs, with_outputs

_SKIP = "DARK2ONNX_SKIP_CPU_CHECK"

# The largest `difference`, by the coarsest arithmetic. TF32 has the 10 fraction bits of float16.
_LIMITS = {"fp32": 0.01, "tf32": 0.2, "fp16": 0.2, "bf16": 1.0, "int8": 1.0}
_PERCENTILE = 99.9
_SMALLEST_SCALE = 0.1

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm")
_SELECTING = {"TopK", "NonMaxSuppression", "NonZero", "Compress", "ArgMax", "ArgMin", "Loop", "If"}
_SELECTING |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


class CpuCheck:
    """The check of one model on one device. It is made once, and a pass is remembered.

    Args:
        request: The model, before any workaround, so that those are checked too.
        conditions: All that a pass depends on: the device, its driver, and the provider's version.
        has_tf32: Whether the device multiplies float32 as TF32.

    Attributes:
        request: What to open. Its `hidden_outputs` are the inner tensors that the check needs.
        notes: Why it could not be made, if so.
    """

    def __init__(self, request: OpenRequest, conditions: Sequence[object], has_tf32: bool = False) -> None:
        # `verify` makes a closer check of its own, and names the layer that is wrong.
        is_wanted = not request.exact and os.environ.get(_SKIP) != "1"
        self._compared = _continuous_results(request.outline) if is_wanted else []
        hidden = [name for name in self._compared if name not in request.output_names]
        if hidden:
            request = replace(request, source=request.model_bytes() + with_outputs(hidden), hidden_outputs=hidden)
        self.request = request
        self.notes: list[str] = []
        self._conditions = (request.fingerprint, ort.onnxruntime().__version__, *conditions)
        self._limit = _LIMITS["tf32" if has_tf32 and request.precision == "fp32" else request.precision]

    def hold(self, run: Callable[[Mapping[str, Array]], Sequence[Array]], shapes: Shapes, form: object = None) -> None:
        """Raises ProviderError if the device is wrong. `run` gives every output, with the hidden ones last."""
        passed = Remembered(bool, *self._conditions, form)
        if not self._compared or passed.read():
            return
        request = self.request
        # Where the batch is free, the CPU runs one picture, and the device has it in every row.
        is_free = request.info is not None and request.inputs[0].shape[0] == "batch"
        on_cpu = {
            tensor.name: sample_input(tensor, (1, *shapes[tensor.name][1:]) if is_free else shapes[tensor.name])
            for tensor in request.inputs
        }
        try:
            expected = ort.OrtSession(replace(request, profile=False), [(ort.CPU, {})]).run_all(on_cpu)
        except Exception as error:  # the engines' exceptions have no common base
            self.notes = [f"the GPU's results were not checked, as the CPU cannot run this model: {summary_of(error)}"]
            return
        results = run({name: np.broadcast_to(array, shapes[name]) for name, array in on_cpu.items()})
        for name, got, wanted in zip(request.all_outputs, results, expected, strict=True):
            if name in self._compared and not (off := difference(got, wanted)) <= self._limit:
                raise ProviderError(
                    f"its results are wrong: {name} differs from the CPU's by {off:.0%} of its size. "
                    f"Run verify on this provider to find the layer. If that passes, set {_SKIP}=1"
                )
        passed.write(True)


def difference(got: Array, wanted: Array) -> float:
    """The relative error that all but a thousandth of the values stay within. Small values count as typical ones."""
    if not wanted.size or got.size % wanted.size:
        return 0 if got.size == wanted.size else np.inf
    is_finite = np.isfinite(wanted.ravel())
    if not is_finite.any():
        return 0
    values = wanted.ravel()[is_finite].astype(np.float32)
    scale = np.abs(values) + max(float(np.median(np.abs(values))), _SMALLEST_SCALE)
    errors = np.abs(got.reshape(-1, wanted.size)[:, is_finite] - values) / scale
    return float(np.percentile(np.nan_to_num(errors, nan=np.inf), _PERCENTILE, method="higher"))


def _continuous_results(graph: onnx.GraphProto) -> list[str]:
    """The outputs, or where one comes from a selection such as NMS, the tensors that it selects from.

    Rounding may change what a selection picks, and on a made-up picture it often picks nothing.
    """
    in_network: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in _WEIGHTED or in_network.intersection(node.output):
            in_network.update(node.input)
    from_data = computed_from_inputs(graph)
    selected: set[str] = set()
    results = [value.name for value in graph.output]
    for node in graph.node:
        if not from_data.intersection(node.output):
            continue
        selects = node.op_type in _SELECTING and not in_network.intersection(node.output)
        if selects or selected.intersection(node.input):
            selected.update(node.output)
            results += [name for name in node.input if name in from_data]
    inputs = {value.name for value in graph.input}
    return [name for name in dict.fromkeys(results) if name not in selected and name not in inputs]
