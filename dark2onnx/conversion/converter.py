"""From a network and options to a finished ONNX model."""

from collections.abc import Callable
from dataclasses import replace

import onnx

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import takes
from dark2onnx.base.values import check_type
from dark2onnx.conversion.assembly import Assembler, Conversion
from dark2onnx.conversion.tuning.estimate import block_of_this_cpu, estimated_rewrites
from dark2onnx.conversion.tuning.replay import replay
from dark2onnx.frontends import adjust
from dark2onnx.ir.network import Network
from dark2onnx.model.options import Options
from dark2onnx.model.options.running import ProviderName, RunOptions
from dark2onnx.model.signature import check_effects, check_options
from dark2onnx.model.tuning import REDUCED_REWRITES, Rewrites, Tuning
from dark2onnx.runtime.providers import missing_for, provider_named


@takes(Options)
def convert(network: Network, options: Options) -> onnx.ModelProto:
    """Return a network as an ONNX model. `build` also gives the notes, findings and candidates.

    Args:
        network: From `load`. It is left unchanged.
    """
    return build_with_progress(network, options).model


@takes(Options)
def build(network: Network, options: Options) -> Conversion:
    """Convert a network, and return the model with the notes, findings and candidates that the command prints.

    Args:
        network: From `load`. It is left unchanged.
    """
    return build_with_progress(network, options)


def build_with_progress(
    network: Network, options: Options, progress: Callable[[str], None] = lambda _: None
) -> Conversion:
    """`progress` is told each step of a search, as it begins."""
    network = adjust(check_type("network", network, Network, "dark2onnx.load"), options)
    if unused := unused_run_options(options):
        raise OptionError(
            f"--{min(unused)} has no effect on this conversion. It narrows the search of --tune auto, and says where "
            "--verify runs. To make a model for a GPU, use --tune"
        )
    if options.replay is not None:
        return replay(network, options, options.replay)
    check_effects(network, options)
    check_options(network, options)
    assembler = Assembler(network, options)
    if _searches(options):
        from dark2onnx.conversion.tuning.search import search  # only now, as it brings in all of verify

        return search(assembler, options, progress)
    if options.number_format.is_reduced:
        return _reduced(assembler, options)
    if options.tune == "cpu":
        return _estimated(assembler, options)
    return assembler.assemble(options, None)


def unused_run_options(options: Options) -> set[str]:
    """Those of `provider`, `threads` and `device` that were given, and would change nothing in the conversion."""
    given = options.given() & RunOptions.declarations().keys()
    if options.replay is not None:
        return given - {"provider", "threads"} if options.tune == "auto" else given
    if options.tune == "auto":
        return set()
    if _searches(options) or _is_for_a_faster_cpu_precision(options):
        given -= {"threads"}
    if _is_for_a_faster_cpu_precision(options) and _provider_of_precision(options) == options.provider:
        given -= {"provider"}
    return given


def _searches(options: Options) -> bool:
    if options.tune != "cpu":
        return options.tune == "auto"
    return options.precision == "fp32" and options.cpu_block is None and not missing_for("cpu")


def _is_for_a_faster_cpu_precision(options: Options) -> bool:
    return options.precision in ("int8", "bf16") and not options.for_gpu


def _provider_of_precision(options: Options) -> ProviderName:
    """Only OpenVINO computes in bfloat16, and each CPU provider wants INT8 in a form of its own."""
    if options.precision == "bf16":
        return "openvino"
    return options.provider if options.provider and not provider_named(options.provider).is_gpu else "cpu"


def _reduced(assembler: Assembler, options: Options) -> Conversion:
    rewrites = REDUCED_REWRITES if options.tune == "cpu" else Rewrites()
    if not _is_for_a_faster_cpu_precision(options):
        return assembler.assemble(options, Tuning(rewrites=rewrites) if options.tune == "cpu" else None)
    from dark2onnx.conversion.tuning.speed import with_speed_finding

    provider = _provider_of_precision(options)
    tuning = Tuning(provider=None if provider == "cpu" else provider, rewrites=rewrites)
    return with_speed_finding(assembler, options, assembler.assemble(options, tuning), provider)


def _estimated(assembler: Assembler, options: Options) -> Conversion:
    block = options.cpu_block or block_of_this_cpu()
    rewrites = estimated_rewrites(assembler, options, 16 if block == 16 else 8)
    conversion = assembler.assemble(replace(options, cpu_block=block), Tuning(rewrites=rewrites))
    if options.cpu_block:
        return conversion
    note = f"nothing was timed without ONNX Runtime: the rewrites are estimated, as with --cpu-block {block}"
    return replace(conversion, notes=[*conversion.notes, note])
