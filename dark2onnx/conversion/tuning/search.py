"""The search of `--tune auto` and `--tune cpu`: which candidates are worth timing, and in what order."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

from dark2onnx.base.errors import OptionError, ProviderError
from dark2onnx.conversion.assembly import Assembler, Conversion
from dark2onnx.conversion.tuning.contest import TOO_QUICK_TO_TUNE, Contest, Entry, preferred
from dark2onnx.conversion.tuning.layers import choose_forms, time_layers
from dark2onnx.model.options import Options
from dark2onnx.model.precisions import PRECISIONS, PrecisionName
from dark2onnx.model.tuning import REDUCED_REWRITES, Rewrites, Tile, Tuning
from dark2onnx.runtime.interface import Provider
from dark2onnx.runtime.providers import missing_for, provider_named, providers_to_try, usable_providers

# Each is tried on top of those before it that gained.
_WHOLE_MODEL_REWRITES: list[tuple[str, Any]] = [
    ("mish_without_softplus", True),
    ("stay_in_rows", True),
    ("merge_linear_convs", True),
    ("pad_channels", 16),
    ("pad_channels", 8),
]
# The least share of a model's time that all the rewrites leave, and that Winograd alone does. A provider that would
# lose even then is not searched further.
_LEAST_AFTER_REWRITES, _LEAST_AFTER_WINOGRAD = 0.2, 0.4
_PRICE_OF_DOUBLING = 0.01  # the share of the time that must be saved for each doubling of the weights
_ACCURATE_TILE: Tile = 4  # larger ones round three times as much


def search(assembler: Assembler, options: Options, progress: Callable[[str], None]) -> Conversion:
    """The fastest candidate that passes `verify`, with the table of all."""
    contest, providers = Contest(assembler, options, progress), _providers(options)
    plain = [contest.enter(_entry(options, provider, "fp32")) for provider in providers]
    if options.precision != "fp32":
        _try_precisions(contest, options, providers)
    on_cpu = [entry for entry, provider in zip(plain, providers, strict=True) if entry.can_win and not provider.is_gpu]
    for entry in sorted(on_cpu, key=lambda entry: entry.seconds):
        _try_rewrites(contest, entry)
    contest.play_off()
    winner, notes = _verified_winner(contest)
    if options.tune == "auto" and not provider_named(winner.provider).is_gpu and winner.seconds > TOO_QUICK_TO_TUNE:
        contest.try_fewer_threads(winner)
    tries_all = options.tune == "auto" and options.provider is None and options.device is None
    if tries_all and (missing := missing_for("openvino")):
        notes.append(f"OpenVINO, which is often fastest on a CPU, was not tried. Missing: {'; '.join(missing)}")
    return contest.finish(winner, notes)


def _providers(options: Options) -> list[Provider]:
    """Those to time. This raises the error that names what is missing, if there are none."""
    named = "cpu" if options.tune == "cpu" else options.provider
    if named:
        return providers_to_try(named, options.device, None)[0]
    usable = [
        provider for provider in usable_providers(options.device or 0) if provider.is_gpu or options.device is None
    ]
    return usable or providers_to_try(None, options.device, None)[0]


def _entry(options: Options, provider: Provider, precision: PrecisionName, checked: bool = True) -> Entry:
    """The first candidate for a provider. A file from `--tune cpu` does not say where it must run."""
    own = replace(options, precision=precision, tune=provider.tune if provider.is_gpu else options.tune)
    rewrites = REDUCED_REWRITES if own.number_format.is_reduced and not provider.is_gpu else Rewrites()
    tuning = Tuning(rewrites=rewrites)
    if options.tune == "auto":
        tuning = replace(tuning, provider=provider.name, threads=options.threads)
    return Entry(own, tuning, provider.name, checked, competes=options.precision in ("auto", precision))


def _with_rewrites(entry: Entry, **changes: Any) -> Entry:
    tuning = replace(entry.tuning, rewrites=replace(entry.tuning.rewrites, **changes))
    return Entry(entry.options, tuning, entry.provider)


def _could_lead(contest: Contest, seconds: float) -> bool:
    leader = contest.leader()
    return leader is None or seconds < leader.seconds


def _sketches(options: Options, providers: list[Provider]) -> list[Entry]:
    """One for each reduced precision that the options allow, on each provider that has it."""
    precisions = PRECISIONS.values() if options.precision == "auto" else [options.number_format]
    return [
        _entry(options, provider, precision.name, checked=False)
        for precision in precisions
        if precision.is_reduced and options.opset >= precision.lowest_opset
        for provider in providers
        if provider.computes_in(precision.name)
    ]


def _try_precisions(contest: Contest, options: Options, providers: list[Provider]) -> None:
    """Checking a precision takes many runs, so that waits until a sketch of it has shown that it could win."""
    sketches = [contest.enter(entry) for entry in _sketches(options, providers)]
    refusals = [sketch.error for sketch in sketches if isinstance(sketch.error, OptionError)]
    if refusals and len(refusals) == len(sketches):
        raise refusals[0]
    for sketch in sorted(sketches, key=lambda entry: entry.seconds):
        leader = contest.leader()
        could_win = sketch.error is None and (leader is None or preferred([leader, sketch]) is sketch)
        # A precision that is too coarse for the network on one provider is so on the others.
        too_coarse = {entry.options.precision for entry in contest.entries if entry.fails_verify and not entry.error}
        if could_win and sketch.options.precision not in too_coarse:
            entry = contest.enter(Entry(sketch.options, sketch.tuning, sketch.provider))
            contest.entries.remove(sketch)
            if contest.leader() is entry:
                contest.passes_verify(entry)  # now, because the leader decides what else is worth trying


def _try_rewrites(contest: Contest, best: Entry) -> None:
    if best.seconds < TOO_QUICK_TO_TUNE or not _could_lead(contest, best.seconds * _LEAST_AFTER_REWRITES):
        return
    for name, value in _WHOLE_MODEL_REWRITES:
        entry = _with_rewrites(best, **{name: value})
        if contest.assembler.rewritten(entry.options, entry.tuning.rewrites)[1][name]:
            best = preferred([best, contest.enter(entry, best)])
    if not _could_lead(contest, best.seconds * _LEAST_AFTER_WINOGRAD):
        return
    layers, room = contest.assembler.room_for_winograd(best.options, best.tuning.rewrites)
    savings = time_layers(layers, best.provider, contest.stopwatch, contest.progress)
    if forms := choose_forms(layers, savings, _PRICE_OF_DOUBLING * best.seconds / best.size, room):
        contest.enter(_with_rewrites(best, winograd=forms, stay_in_rows=True))


def _verified_winner(contest: Contest) -> tuple[Entry, list[str]]:
    """The first leader to pass, and any notes. A Winograd model that fails gets a second try with smaller tiles."""
    while leader := contest.leader():
        is_the_default = len(contest.entries) == 1 and leader.options.tune == "cpu"
        if is_the_default or contest.passes_verify(leader):
            return leader, []
        forms = leader.tuning.rewrites.winograd
        if any(form.tile > _ACCURATE_TILE for form in forms.values()):
            smaller = {name: replace(form, tile=min(form.tile, _ACCURATE_TILE)) for name, form in forms.items()}
            contest.enter(_with_rewrites(leader, winograd=smaller))
    rivals = [entry for entry in contest.entries if entry.competes]
    if ran := [entry for entry in rivals if entry.checked and entry.seconds < inf]:
        return ran[0], ["no candidate passes verify, so the plainest was kept. Run verify to see where it differs"]
    errors = (entry.error for entry in rivals if entry.error)
    raise next(errors, ProviderError("no provider that was tried has this precision here. Leave out --precision"))
