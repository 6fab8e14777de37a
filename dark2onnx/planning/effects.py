"""Refuses a request in which an option lacks another, or would change nothing."""

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import CornerPool
from dark2onnx.model.layouts import find_layout
from dark2onnx.model.options.running import RunOptions
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.targets import gpu_of, searches, target_of


def check_effects(network: Network, request: BuildRequest) -> None:
    _check_precision(request)
    suppresses = find_layout(network.output_kind, request.layout or "default").suppresses
    nms_layout = named("layout", "nms")
    gives_scores = network.task != "features"
    conditions = {
        "cpu_block": (request.tune == "cpu", f"without {named('tune', 'cpu')}"),
        "calibration": (request.precision not in (None, "fp32"), f"at float32. Add {named('precision', 'int8')}"),
        "max_loss": (
            request.calibration is not None or request.precision == "bf16",
            f"without {named('calibration')} or {named('precision', 'bf16')}",
        ),
        "max_candidates": (suppresses, f"without {nms_layout}"),
        "nms_rounds": (
            suppresses and gpu_of(request) is not None,
            f"without {nms_layout} and a GPU tuning, such as {named('tune', 'cuda')}",
        ),
        "score_threshold": (gives_scores, "on a network that gives no scores"),
        "max_detections": (gives_scores, "on a network that gives no scores"),
        "iou_threshold": (
            network.task == "detect" and network.nms.soft_sigma is None,
            "on a network without plain NMS",
        ),
        "inline_functions": (
            any(isinstance(node.op, CornerPool) for node in network.nodes),
            "on a network without corner pooling",
        ),
    }
    for name, (applies, reason) in conditions.items():
        if name in request.given() and not applies:
            raise OptionError(f"{named(name)} has no effect {reason}")


def _check_precision(request: BuildRequest) -> None:
    precision = request.precision
    if precision == "auto" and request.tune != "auto":
        raise OptionError(f"{named('precision', 'auto')} chooses by timing, so it needs {named('tune', 'auto')}")
    gpu = gpu_of(request)
    if gpu and precision not in (None, "fp32", *gpu.precision_forms):
        other = f", or {named('tune', 'tensorrt')}" if precision == "int8" else ""
        raise OptionError(f"{gpu.name} has no {precision} convolutions. Use {named('precision', 'fp16')}{other}")
    if precision in ("int8", "auto") and request.calibration is None:
        raise OptionError(
            f"{named('precision', precision)} needs {named('calibration')}, with a few dozen pictures like those "
            "that the model will see"
        )


def unused_run_options(request: BuildRequest) -> set[str]:
    """Those of `provider`, `threads` and `device` that were given, and would change nothing in the conversion."""
    given = request.given() & RunOptions.declarations().keys()
    if request.replay is not None:
        return given - {"provider", "threads"} if request.tune == "auto" else given
    if request.tune == "auto":
        return set()
    target = target_of(request)
    if searches(request):
        return given - {"threads"}
    if target and not target.is_gpu and request.precision in ("int8", "bf16"):  # which are timed there
        return given - ({"threads", "provider"} if target.name == request.provider else {"threads"})
    return given


def check_run_options(request: BuildRequest) -> None:
    if unused := unused_run_options(request):
        raise OptionError(
            f"{named(min(unused))} has no effect on this conversion. It narrows the search of {named('tune', 'auto')}, "
            f"and says where verify runs. To make a model for a GPU, use {named('tune')}"
        )
