"""The ways to bring a graph to each precision, in the form that a provider wants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from dark2onnx.base.errors import OptionError
from dark2onnx.compiler.passes.body import body_nodes, inner_convs
from dark2onnx.compiler.passes.int8_pairs import Statistics
from dark2onnx.compiler.passes.linear import LINEAR_OPS
from dark2onnx.compiler.passes.runner import bound
from dark2onnx.compiler.passes.to_bfloat16 import round_to_bfloat16, to_bfloat16
from dark2onnx.compiler.passes.to_float16 import half_nodes, round_to_float16, to_float16
from dark2onnx.compiler.passes.to_int8_onnxruntime import to_int8_onnxruntime
from dark2onnx.compiler.passes.to_int8_openvino import to_int8_openvino
from dark2onnx.compiler.passes.to_int8_tensorrt import to_int8_tensorrt
from dark2onnx.compiler.surgery import nodes_of
from dark2onnx.conversion.precision.agreement import Values
from dark2onnx.conversion.precision.trials import Rewrite, Trials
from dark2onnx.model.options import Options
from dark2onnx.model.options.running import ProviderName
from dark2onnx.runtime.providers import provider_named

Calibrate = Callable[[], Mapping[str, Statistics]]


@dataclass(frozen=True)
class Method:
    nodes: Sequence[gs.Node]  # those that can be converted
    rewrite: Rewrite
    imitation: Rewrite  # shows the same rounding in ONNX Runtime, on any CPU
    checked_on: ProviderName | None = None  # where this machine can run the rewrite itself

    @property
    def names(self) -> set[str]:
        return {node.name for node in self.nodes}

    def values(self, trials: Trials, chosen: set[str], pictures: int | None = None) -> Iterator[Values]:
        """The answers with these nodes converted. OpenVINO is never given an imitation, as it drops idle Casts."""
        rewrite = self.rewrite if self.checked_on else self.imitation
        return replace(trials, provider=self.checked_on or "cpu").values(trials.variant(rewrite, chosen), pictures)


def methods_for(graph: gs.Graph, options: Options, provider: ProviderName, calibrate: Calibrate) -> list[Method]:
    """The usual one comes first. `calibrate` is called only if the precision needs it."""
    if not body_nodes(graph):
        raise OptionError("this network has no convolution or connected layer, so there is no precision to reduce")
    if options.precision == "fp16":
        peaks = {name: item.peak for name, item in calibrate().items()}
        return [Method(half_nodes(graph, peaks), to_float16, round_to_float16)]
    if options.precision == "bf16":
        return [_bfloat16(graph)]
    return _int8(graph, options, provider, calibrate)


def _bfloat16(graph: gs.Graph) -> Method:
    layers = list(nodes_of(graph, *LINEAR_OPS))
    openvino = provider_named("openvino")
    is_native = not openvino.missing() and openvino.computes_in("bf16")
    return Method(layers, to_bfloat16, round_to_bfloat16, openvino.name if is_native else None)


def _int8(graph: gs.Graph, options: Options, provider: ProviderName, calibrate: Calibrate) -> list[Method]:
    if not (convs := inner_convs(graph)):
        raise OptionError("nothing here can be INT8: only convolutions that feed another weighted layer can. Use fp16")
    checked_on = None
    if options.for_gpu:
        quantise = to_int8_tensorrt
    elif provider == "openvino":
        # Its kernels can give float32 sums, so the last convolutions need not be left out.
        quantise, convs = to_int8_openvino, list(nodes_of(graph, "Conv"))
        checked_on = None if provider_named(provider).missing() else provider
    else:
        quantise = to_int8_onnxruntime
    # Most networks gain more from fine steps than they lose by clipping. Some detect by their largest values.
    clipping = calibrate()
    whole = {name: replace(item, clips=False) for name, item in clipping.items()}
    rewrites = [bound(quantise, statistics=statistics) for statistics in (clipping, whole)]
    return [Method(convs, rewrite, rewrite, checked_on) for rewrite in rewrites]
