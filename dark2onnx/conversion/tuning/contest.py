"""The candidates of a search: timing each against a rival, verifying, and which of them leads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf
from typing import cast

import onnx

from dark2onnx.base.errors import AccuracyError, Dark2OnnxError, LimitError, ModelError, OptionError, ProviderError
from dark2onnx.base.spelling import named
from dark2onnx.compiler.passes.catalog import PASSES
from dark2onnx.conversion.assembly import Assembler, Candidate, Conversion
from dark2onnx.conversion.feeds import typical_feed
from dark2onnx.conversion.tuning.end_to_end import PICTURE_SIZE, EndToEnd
from dark2onnx.model.metadata import stamp
from dark2onnx.model.options.running import ProviderName, RunOptions
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.model.tuning import Tuning
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import plan_for
from dark2onnx.runtime.providers import provider_named
from dark2onnx.runtime.timing import Runnable, Stopwatch
from dark2onnx.verification.verifier import verify
from dark2onnx.vision.parallel import usable_cores
from dark2onnx.vision.pictures.finding import find_pictures

TOO_QUICK_TO_TUNE = 200e-6  # seconds
_CLOSE = 0.03  # prefer a smaller file within this share of the fastest time
_SAME = 0.015  # and within this, the candidate that was tried first
_SAME_SECONDS = 20e-6
_SAME_SIZE = 0.05
_FINALISTS = 4
_NEAR = 1.12  # times the fastest, for a finalist
_PATIENCE_SECONDS = 0.75  # for each model in a race
_PATIENCE_ROUNDS = 7  # or so many runs, if that is longer
_WORTH_FEWER_THREADS = 0.9
_VERIFIED_PICTURES = 2
# Any other, such as an unreadable picture, ends the search.
_ERRORS_OF_ONE_CANDIDATE = (AccuracyError, LimitError, ModelError, OptionError, ProviderError)


@dataclass(eq=False)
class Contestant:
    """A candidate while the search goes on. Its model is dropped once it is beaten, and made again if needed."""

    request: BuildRequest
    tuning: Tuning
    provider: ProviderName
    checked: bool = True  # False for a sketch of a reduced precision, which is timed to see if checking could pay
    competes: bool = True
    seconds: float = inf
    size: int = 0
    loss: float | None = None
    error: Dark2OnnxError | None = None  # that kept it from being made or run
    fails_verify: bool | None = None
    conversion: Conversion | None = field(default=None, repr=False)
    runnable: Runnable | None = field(default=None, repr=False)

    @property
    def precision(self) -> PrecisionName:
        return cast(PrecisionName, self.request.precision)

    @property
    def can_win(self) -> bool:
        return self.competes and self.checked and self.error is None and not self.fails_verify


class Contest:
    """Times are measured in pairs and chained, so that only two or three models are open at once."""

    def __init__(self, assembler: Assembler, request: BuildRequest, progress: Callable[[str], None]) -> None:
        self.assembler = assembler
        self.stopwatch = Stopwatch(request.threads)
        self.progress = progress
        self.entries: list[Contestant] = []
        self._method = self.stopwatch.method()  # by which the entries' seconds were measured
        self._request = request
        self.plan = plan_for(assembler.network, request)  # what all the entries have in common
        self._feed = typical_feed(assembler.network, self.plan)
        # --tune cpu is for the user's own program, which has its own steps around the model.
        network = assembler.network
        takes_pictures = network.size is not None and network.input_shape[0] in (1, 3)
        self._is_end_to_end = request.tune == "auto" and takes_pictures and network.task != "features"

    def plan_of(self, entry: Contestant) -> BuildPlan:
        return plan_for(self.assembler.network, entry.request, entry.tuning)

    def enter(self, entry: Contestant, rival: Contestant | None = None) -> Contestant:
        """Time an entry against a rival, by default the leader. If it cannot be made or run, it gets an `error`."""
        rival = rival or self.leader() or next((other for other in self.entries if other.error is None), None)
        self._free_all_but(rival, self.leader())
        self.progress(f"{entry.provider}, {entry.precision}: {describe(entry)}")
        try:
            self._race([rival, entry] if rival else [entry])
        except _ERRORS_OF_ONE_CANDIDATE as error:
            entry.error = error
            entry.runnable = entry.conversion = None
        self.entries.append(entry)
        return entry

    def play_off(self) -> None:
        """Errors add up along a chain of pairs, so the best few meet directly if they are near one another."""
        entries = sorted((entry for entry in self.entries if entry.can_win), key=lambda entry: entry.seconds)
        finalists = [entry for entry in entries[:_FINALISTS] if entry.seconds < entries[0].seconds * _NEAR]
        if len(finalists) > 1 and entries[0].seconds > TOO_QUICK_TO_TUNE:
            self.progress(f"the best {len(finalists)} against one another")
            self._free_all_but(*finalists)
            self._race(finalists)

    def leader(self) -> Contestant | None:
        """Never one that is slower than the first, which is the default conversion, however small its file."""
        entries = [entry for entry in self.entries if entry.can_win]
        return preferred([entry for entry in entries if entry.seconds <= entries[0].seconds]) if entries else None

    def passes_verify(self, entry: Contestant) -> bool:
        if entry.fails_verify is None:
            self.progress(f"{entry.provider}, {entry.precision}: verifying")
            self._free_all_but(entry)
            entry.runnable = None  # verify opens the model twice more
            calibration = self._request.calibration
            pictures = list(find_pictures([calibration]))[:_VERIFIED_PICTURES] if calibration else []
            where = RunOptions(provider=entry.provider, threads=self.stopwatch.threads, device=self._device(entry))
            try:
                report = verify(
                    self.conversion(entry).model, self.assembler.network, image=pictures, **where.keywords()
                )
                entry.fails_verify = not report.passed
            except _ERRORS_OF_ONE_CANDIDATE as error:
                entry.error = error
                entry.fails_verify = True
        return not entry.fails_verify

    def try_fewer_threads(self, entry: Contestant) -> None:
        """A small model can be faster on some of a large machine's cores than on all. If so, its file says so."""
        conversion = self.conversion(entry)
        threads = usable_cores() // 2
        while threads and self.stopwatch.threads is None:
            self.progress(f"{entry.provider}, {entry.precision}: threads {threads}")
            fewer = self._new_runnable(entry, threads)
            before, after = self.stopwatch.race([self._runnable(entry), fewer], 2 * _PATIENCE_SECONDS)
            if self.stopwatch.is_busy or after > _WORTH_FEWER_THREADS * before:
                return
            entry.tuning = replace(entry.tuning, threads=threads)
            entry.runnable = fewer
            entry.seconds *= after / before
            entry.conversion = replace(conversion, info=replace(conversion.info, tuning=entry.tuning))
            stamp(conversion.model, entry.conversion.info)
            threads //= 2

    def conversion(self, entry: Contestant) -> Conversion:
        if entry.conversion is None:
            entry.conversion = self.assembler.assemble(entry.request, entry.tuning, checked=entry.checked)
            graph = entry.conversion.model.graph  # measured in parts, as measuring the whole would copy it
            entry.size = sum(part.ByteSize() for part in (*graph.initializer, *graph.node, *graph.value_info))
            entry.loss = entry.conversion.loss if entry.checked else None
        return entry.conversion

    def finish(self, winner: Contestant, notes: list[str]) -> Conversion:
        """The winner's conversion, with the table."""
        conversion = self.conversion(winner)
        self._free_all_but()
        candidates = [
            Candidate(
                provider=entry.provider,
                precision=entry.precision,
                rewrites=describe(entry),
                milliseconds=entry.seconds * 1000 if entry.seconds < inf else None,
                megabytes=entry.size / 1e6 or None,
                loss=entry.loss,
                chosen=entry is winner,
                problem=str(entry.error) if entry.error else "fails verify" if entry.fails_verify else None,
            )
            for entry in sorted(self.entries, key=lambda entry: entry.seconds)
        ]
        span = "from a {}×{} picture to its results".format(*PICTURE_SIZE) if self._is_end_to_end else "the model alone"
        findings = conversion.findings | {"timed": f"{span}; {self._method}"}
        return replace(conversion, findings=findings, notes=[*conversion.notes, *notes], candidates=candidates)

    def _race(self, entries: list[Contestant]) -> None:
        """Time entries together. The first links them to all the others, whose times are scaled to match."""
        first = entries[0]
        is_timed = first.seconds < inf
        patience = len(entries) * max(_PATIENCE_SECONDS, _PATIENCE_ROUNDS * first.seconds) if is_timed else 0
        if first.seconds < TOO_QUICK_TO_TUNE:
            patience = 0
        times = self.stopwatch.race([self._runnable(entry) for entry in entries], patience)
        self._method = self.stopwatch.method()
        scale = times[0] / first.seconds if is_timed else 1
        for entry in self.entries:
            entry.seconds *= scale
        for entry, seconds in zip(entries, times, strict=True):
            entry.seconds = seconds

    def _free_all_but(self, *kept: Contestant | None) -> None:
        for entry in self.entries:
            if entry not in kept:
                entry.runnable = entry.conversion = None

    def _runnable(self, entry: Contestant) -> Runnable:
        entry.runnable = entry.runnable or self._new_runnable(entry)
        return entry.runnable

    def _new_runnable(self, entry: Contestant, threads: int | None = None) -> Runnable:
        def model() -> onnx.ModelProto:
            return self.conversion(entry).model

        if self._is_end_to_end:
            return EndToEnd(model, entry.provider, self._device(entry), threads)
        return Runnable(model, self._feed, entry.provider, self._device(entry), threads)

    def _device(self, entry: Contestant) -> int | None:
        return self._request.device if provider_named(entry.provider).is_gpu else None


def preferred(entries: list[Contestant]) -> Contestant:
    """The fastest, unless one that is close to it has a smaller file or is earlier in the list."""

    def close_to_the_fastest(among: list[Contestant], share: float) -> list[Contestant]:
        limit = min(entry.seconds for entry in among) * (1 + share) + _SAME_SECONDS
        return [entry for entry in among if entry.seconds <= limit]

    close = close_to_the_fastest(entries, _CLOSE)
    smallest = min(entry.size for entry in close)
    return close_to_the_fastest([entry for entry in close if entry.size <= smallest * (1 + _SAME_SIZE)], _SAME)[0]


def describe(entry: Contestant) -> str:
    """Its rewrites, in the words of the table."""
    if provider_named(entry.provider).is_gpu:
        return f"as {named('tune', entry.request.tune)}"
    if entry.precision != "fp32":
        return "checked layers" if entry.checked else "all layers, unchecked"
    settings = {name: len(value) if isinstance(value, dict) else value for name, value in entry.tuning.rewrites.items()}
    return ", ".join(item.label.format(settings[item.name]) for item in PASSES if item.name in settings) or "portable"
