"""Fills in every default of a request, and gives the plan."""

from dataclasses import fields, replace
from typing import Any

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.compiler.passes.catalog import passes_of
from dark2onnx.ir.network import Network
from dark2onnx.model.options import MOST_NMS_CANDIDATES, NMS_ROWS
from dark2onnx.model.plan import BuildPlan, Interface, NmsRoom
from dark2onnx.model.signature import check_options, layout_of
from dark2onnx.model.tuning import Tuning
from dark2onnx.planning.effects import check_effects
from dark2onnx.planning.request import MAX_LOSS, BuildRequest
from dark2onnx.planning.targets import precision_provider, target_of
from dark2onnx.runtime.interface import Provider

# Winograd and the sigmoid form of Mish would round too coarsely at a reduced precision, and this only removes work.
REDUCED_REWRITES = {"merge_linear_convs": True}

_NMS_ROUNDS = 12
_FEWEST_CLASSES_TO_GATE = 32  # with fewer, choosing the likely cells costs as much as it saves


def resolve(network: Network, request: BuildRequest) -> BuildPlan:
    """The plan with no timed choices in it. A search starts from it, at float32 if the precision is `auto`.

    Raises:
        OptionError: If an option has no effect, or does not suit the network.
    """
    check_effects(network, request)
    return plan_for(network, request)


def plan_for(network: Network, request: BuildRequest, tuning: Tuning | None = None) -> BuildPlan:
    """The plan for a request that has been checked, with what a search chose or a file recorded."""
    provider = target_of(request, tuning.provider if tuning else None)
    given: dict[str, Any] = request.keywords() | ({"precision": "fp32"} if request.precision == "auto" else {})
    if network.task == "classify":  # which gives its best classes, however low they score
        given.setdefault("score_threshold", 0.0)
    plan = BuildPlan(
        **{item.name: given[item.name] for item in fields(Interface) if item.name in given},
        provider=provider.name if provider else None,
        for_gpu=bool(provider and provider.is_gpu),
    )
    check_options(network, plan)
    plan = replace(plan, rewrites=_rewrites(network, request, plan, provider) | dict(tuning.rewrites if tuning else {}))
    # A GPU needs batches to be busy. Declaring a free batch would break the programs that expect a fixed one.
    if plan.for_gpu and request.batch is None and not (network.states or layout_of(network, plan).drops_batch_of_one):
        plan = replace(plan, any_batch=True)
    if plan.number_format.is_reduced:
        form = (provider or precision_provider(plan.precision)).precision_forms[plan.precision]
        plan = replace(plan, precision_form=form)
    if layout_of(network, plan).suppresses:
        plan = replace(plan, nms=_nms_room(network, request, plan, provider))
    return plan


def max_loss_of(request: BuildRequest) -> float:
    return MAX_LOSS if request.max_loss is None else request.max_loss


def record_of(request: BuildRequest) -> dict[str, Any]:
    """What a file records of the options that only `resolve` reads, for `inspect` and `replay`."""
    given = {name: getattr(request, name) for name in ("cpu_block", "max_candidates", "nms_rounds")}
    return {"tune": request.tune or "portable", **given}


def _rewrites(network: Network, request: BuildRequest, plan: BuildPlan, provider: Provider | None) -> dict[str, Any]:
    is_reduced = plan.number_format.is_reduced
    if request.tune == "none":
        return passes_of("needed") if is_reduced else {}
    rewrites = passes_of("needed", "portable")
    if provider and provider.is_gpu:
        return rewrites | dict.fromkeys(provider.rewrites, True)
    if request.tune in ("auto", "cpu"):
        rewrites |= passes_of("cpu")
    # GPUs need fixed shapes, and reduced precisions are chosen on the whole maps.
    if layout_of(network, plan).suppresses and network.classes >= _FEWEST_CLASSES_TO_GATE and not is_reduced:
        rewrites["objectness_first"] = True
    return rewrites


def _nms_room(network: Network, request: BuildRequest, plan: BuildPlan, provider: Provider | None) -> NmsRoom:
    rows = plan.max_detections or NMS_ROWS
    if provider is None or not provider.is_gpu:
        return NmsRoom(rows, request.max_candidates or MOST_NMS_CANDIDATES)
    # The work grows with the square of the room, so it follows the number of boxes, as the network's own work does.
    sixteenth = network.shapes[network.output][1] // 16
    usual = 2048 if plan.score_threshold < 0.1 else min(max(sixteenth - sixteenth % 128, 256), 1024)
    candidates = request.max_candidates or max(usual, plan.max_detections or 0)
    if provider.largest_top_k and max(rows, candidates) > provider.largest_top_k:
        raise OptionError(
            f"{provider.name} allows {named('max_detections')} and {named('max_candidates')} of up to "
            f"{provider.largest_top_k}"
        )
    return NmsRoom(rows, candidates, request.nms_rounds or _NMS_ROUNDS)
