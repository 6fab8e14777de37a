"""From a network and a request to a finished ONNX model."""

from collections.abc import Callable
from dataclasses import replace

import onnx

from dark2onnx.base.options import takes
from dark2onnx.base.spelling import named
from dark2onnx.base.values import check_type
from dark2onnx.conversion.assembly import Assembler, Conversion
from dark2onnx.conversion.tuning.estimate import block_of_this_cpu, estimated_rewrites
from dark2onnx.conversion.tuning.replay import replay
from dark2onnx.frontends import adjust
from dark2onnx.ir.network import Network
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.tuning import Tuning
from dark2onnx.planning.effects import check_run_options
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import REDUCED_REWRITES, resolve
from dark2onnx.planning.targets import searches


@takes(BuildRequest)
def convert(network: Network, request: BuildRequest) -> onnx.ModelProto:
    """Return a network as an ONNX model. `build` also gives the notes, findings and candidates.

    Args:
        network: From `load`. It is left unchanged.
    """
    return build_with_progress(network, request).model


@takes(BuildRequest)
def build(network: Network, request: BuildRequest) -> Conversion:
    """Convert a network, and return the model with the notes, findings and candidates that the command prints.

    Args:
        network: From `load`. It is left unchanged.
    """
    return build_with_progress(network, request)


def build_with_progress(
    network: Network, request: BuildRequest, progress: Callable[[str], None] = lambda _: None
) -> Conversion:
    """`progress` is told each step of a search, as it begins."""
    network = adjust(check_type("network", network, Network, "dark2onnx.load"), request)
    check_run_options(request)
    if request.replay is not None:
        return replay(network, request, request.replay)
    plan = resolve(network, request)
    assembler = Assembler(network, request)
    if searches(request):
        from dark2onnx.conversion.tuning.search import search  # only now, as it brings in all of verify

        return search(assembler, request, progress)
    if plan.number_format.is_reduced:
        return _reduced(assembler, request, plan)
    if request.tune == "cpu":
        return _estimated(assembler, request)
    return assembler.assemble(request, None)


def _reduced(assembler: Assembler, request: BuildRequest, plan: BuildPlan) -> Conversion:
    rewrites = REDUCED_REWRITES if request.tune == "cpu" else {}
    if plan.for_gpu or plan.provider is None or plan.precision == "fp16":  # which gains nothing on a CPU
        return assembler.assemble(request, Tuning(rewrites=rewrites) if rewrites else None)
    from dark2onnx.conversion.tuning.speed import with_speed_finding

    tuning = Tuning(provider=None if plan.provider == "cpu" else plan.provider, rewrites=rewrites)
    return with_speed_finding(assembler, request, assembler.assemble(request, tuning), plan.provider)


def _estimated(assembler: Assembler, request: BuildRequest) -> Conversion:
    block = request.cpu_block or block_of_this_cpu()
    rewrites = estimated_rewrites(assembler, request, 16 if block == 16 else 8)
    conversion = assembler.assemble(replace(request, cpu_block=block), Tuning(rewrites=rewrites))
    if request.cpu_block:
        return conversion
    note = f"nothing was timed without ONNX Runtime: the rewrites are estimated, as with {named('cpu_block', block)}"
    return replace(conversion, notes=[*conversion.notes, note])
