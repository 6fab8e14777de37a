"""The search of `--tune auto` and `--tune cpu`: which candidates are worth timing, and in what order."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any, cast

import msgspec

from dark2onnx.base.errors import OptionError, ProviderError
from dark2onnx.base.spelling import named
from dark2onnx.compiler.build import optimise
from dark2onnx.compiler.passes.catalog import PASSES
from dark2onnx.conversion.assembly import Assembler, Conversion
from dark2onnx.conversion.precision.evidence import EvidenceError
from dark2onnx.conversion.tuning.contest import TOO_QUICK_TO_TUNE, Contest, Contestant, preferred
from dark2onnx.conversion.tuning.layers import choose_forms, time_layers
from dark2onnx.model.precisions import PRECISIONS, PrecisionName
from dark2onnx.model.tuning import Tile, Tuning
from dark2onnx.planning.request import BuildRequest, Tune
from dark2onnx.planning.resolve import REDUCED_REWRITES
from dark2onnx.runtime.interface import Provider
from dark2onnx.runtime.providers import missing_for, provider_named, providers_to_try, usable_providers

# The least share of a model's time that all the rewrites leave, and that Winograd alone does. A provider that would
# lose even then is not searched further.
_LEAST_AFTER_REWRITES = 0.2
_LEAST_AFTER_WINOGRAD = 0.4
_PRICE_OF_DOUBLING = 0.01  # the share of the time that must be saved for each doubling of the weights
_ACCURATE_TILE: Tile = 4  # larger ones round three times as much


def search(assembler: Assembler, request: BuildRequest, progress: Callable[[str], None]) -> Conversion:
    """The fastest candidate that passes `verify`, with the table of all."""
    contest = Contest(assembler, request, progress)
    providers = _providers(request)
    plain = [contest.enter(_entry(request, provider, "fp32")) for provider in providers]
    notes = [] if request.precision in (None, "fp32") else _try_precisions(contest, request, providers)
    on_cpu = [entry for entry, provider in zip(plain, providers, strict=True) if entry.can_win and not provider.is_gpu]
    for entry in sorted(on_cpu, key=lambda entry: entry.seconds):
        _try_rewrites(contest, entry)
    contest.play_off()
    winner, doubts = _verified_winner(contest)
    notes += doubts
    if request.tune == "auto" and not provider_named(winner.provider).is_gpu and winner.seconds > TOO_QUICK_TO_TUNE:
        contest.try_fewer_threads(winner)
    tries_all = request.tune == "auto" and request.provider is None and request.device is None
    if tries_all and (missing := missing_for("openvino")):
        notes.append(f"OpenVINO, which is often fastest on a CPU, was not tried. Missing: {'; '.join(missing)}")
    return contest.finish(winner, notes)


def _providers(request: BuildRequest) -> list[Provider]:
    """Those to time. This raises the error that names what is missing, if there are none."""
    if asked := "cpu" if request.tune == "cpu" else request.provider:
        return providers_to_try(asked, request.device, None)[0]
    usable = [
        provider for provider in usable_providers(request.device or 0) if provider.is_gpu or request.device is None
    ]
    return usable or providers_to_try(None, request.device, None)[0]


def _entry(request: BuildRequest, provider: Provider, precision: PrecisionName, checked: bool = True) -> Contestant:
    """The first candidate for a provider. A file from `--tune cpu` does not say where it must run."""
    own = replace(request, precision=precision, tune=cast(Tune, provider.tune) if provider.is_gpu else request.tune)
    tuning = Tuning(rewrites=REDUCED_REWRITES if precision != "fp32" and not provider.is_gpu else {})
    if request.tune == "auto":
        tuning = replace(tuning, provider=provider.name, threads=request.threads)
    competes = (request.precision or "fp32") in ("auto", precision)
    return Contestant(own, tuning, provider.name, checked, competes)


def _with_rewrites(entry: Contestant, **changes: Any) -> Contestant:
    tuning = replace(entry.tuning, rewrites={**entry.tuning.rewrites, **msgspec.to_builtins(changes)})
    return Contestant(entry.request, tuning, entry.provider)


def _could_lead(contest: Contest, seconds: float) -> bool:
    leader = contest.leader()
    return leader is None or seconds < leader.seconds


def _sketches(request: BuildRequest, opset: int, providers: list[Provider]) -> list[Contestant]:
    """One for each reduced precision that the options allow, on each provider that has it."""
    precisions = [item for item in PRECISIONS.values() if request.precision in ("auto", item.name)]
    return [
        _entry(request, provider, precision.name, checked=False)
        for precision in precisions
        if precision.is_reduced and opset >= precision.lowest_opset
        for provider in providers
        if provider.computes_in(precision.name)
    ]


def _try_precisions(contest: Contest, request: BuildRequest, providers: list[Provider]) -> list[str]:
    """Checking a precision takes many runs, so that waits until a sketch has shown that it could win. Gives notes."""
    sketches = [contest.enter(entry) for entry in _sketches(request, contest.plan.opset, providers)]
    refusals = [sketch.error for sketch in sketches if isinstance(sketch.error, OptionError)]
    if refusals and len(refusals) == len(sketches):
        raise refusals[0]
    for sketch in sorted(sketches, key=lambda entry: entry.seconds):
        leader = contest.leader()
        could_win = sketch.error is None and (leader is None or preferred([leader, sketch]) is sketch)
        # A precision that is too coarse for the network on one provider is so on the others.
        too_coarse = {entry.precision for entry in contest.entries if entry.fails_verify and not entry.error}
        if could_win and sketch.precision not in too_coarse:
            entry = contest.enter(Contestant(sketch.request, sketch.tuning, sketch.provider))
            if isinstance(entry.error, EvidenceError):
                if request.precision != "auto":
                    raise entry.error
                contest.entries.remove(entry)
                return [f"float32 is kept, though {entry.precision} would be faster: {entry.error}"]
            contest.entries.remove(sketch)
            if contest.leader() is entry:
                contest.passes_verify(entry)  # now, because the leader decides what else is worth trying
    return []


def _try_rewrites(contest: Contest, best: Contestant) -> None:
    if best.seconds < TOO_QUICK_TO_TUNE or not _could_lead(contest, best.seconds * _LEAST_AFTER_REWRITES):
        return
    # Each is tried on top of those before it that gained.
    for listing in sorted(PASSES, key=lambda listing: listing.turn):
        for setting in listing.settings:
            entry = _with_rewrites(best, **{listing.name: setting})
            if optimise(contest.assembler.network, contest.plan_of(entry)).counts[listing.name]:
                best = preferred([best, contest.enter(entry, best)])
    if not _could_lead(contest, best.seconds * _LEAST_AFTER_WINOGRAD):
        return
    layers, room = contest.assembler.room_for_winograd(contest.plan_of(best))
    savings = time_layers(layers, best.provider, contest.stopwatch, contest.progress)
    if forms := choose_forms(layers, savings, _PRICE_OF_DOUBLING * best.seconds / best.size, room):
        contest.enter(_with_rewrites(best, winograd=forms, stay_in_rows=True))


def _verified_winner(contest: Contest) -> tuple[Contestant, list[str]]:
    """The first leader to pass, and any notes. A Winograd model that fails gets a second try with smaller tiles."""
    while leader := contest.leader():
        is_the_default = len(contest.entries) == 1 and leader.request.tune == "cpu"
        if is_the_default or contest.passes_verify(leader):
            return leader, []
        forms = leader.tuning.rewrites.get("winograd", {})
        if any(form["tile"] > _ACCURATE_TILE for form in forms.values()):
            smaller = {name: form | {"tile": min(form["tile"], _ACCURATE_TILE)} for name, form in forms.items()}
            contest.enter(_with_rewrites(leader, winograd=smaller))
    rivals = [entry for entry in contest.entries if entry.competes]
    if ran := [entry for entry in rivals if entry.checked and entry.seconds < inf]:
        return ran[0], ["no candidate passes verify, so the plainest was kept. Run verify to see where it differs"]
    errors = (entry.error for entry in rivals if entry.error)
    raise next(
        errors, ProviderError(f"no provider that was tried has this precision here. Leave out {named('precision')}")
    )
