"""What a pass that reduces the precision declares, as the `FORM` of its file. A provider names the file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module

import onnx_graphsurgeon as gs

from dark2onnx.compiler.passes.int8_pairs import Statistics

Calibrate = Callable[[], Mapping[str, Statistics]]  # runs the network, the first time that it is called


@dataclass(frozen=True)
class PrecisionForm:
    nodes: Callable[[gs.Graph, Calibrate], Sequence[gs.Node]]  # those that can be converted
    rewrite: Callable[..., int]  # from a graph and the `chosen` names. Quantising also takes the `statistics`
    imitation: Callable[..., int] | None = None  # shows its rounding on any CPU, if the rewrite itself does not


def form_named(name: str) -> PrecisionForm:
    form: PrecisionForm = import_module(f"dark2onnx.compiler.passes.{name}").FORM
    return form
