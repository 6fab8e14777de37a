"""Running the models of a comparison over a dataset, as many at a time as memory allows."""

import gc
import math
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dark2onnx.accuracy.candidates import Candidate, list_candidates
from dark2onnx.accuracy.dataset import Sample
from dark2onnx.accuracy.dataset_reader import DatasetReader
from dark2onnx.accuracy.figures import Comparison, ModelResult
from dark2onnx.accuracy.options import EvalOptions
from dark2onnx.accuracy.tally import Tally
from dark2onnx.base.errors import (
    Dark2OnnxError,
    DivergedError,
    FileError,
    ModelError,
    OptionError,
    SourceError,
)
from dark2onnx.detection.cluster import stream_on_ray
from dark2onnx.detection.detector import Detector, stream_together
from dark2onnx.detection.opening import keep_model
from dark2onnx.detection.options import DetectOptions
from dark2onnx.detection.pipeline import Outcome
from dark2onnx.detection.results import Result
from dark2onnx.ir.network import Network
from dark2onnx.model.file import Model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of
from dark2onnx.model.options import IOU_THRESHOLD, LOWEST_SCORE
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.plan import BuildRequest, resolve
from dark2onnx.model.readable import readable

if TYPE_CHECKING:
    from dark2onnx.accuracy.report import Report

# Models share a pass over the pictures while they fit in this. With larger ones, reading the pictures again is a small
# part of the time.
GROUP_BYTES = 1 << 30
_MOST_IN_GROUP = 32  # each has threads of its own
_NO_LIMIT = 10**9


@dataclass
class _Runner:
    """An open model, and what it has found so far."""

    index: int
    source: Detector | Iterator[Result]  # or the results from a Ray cluster
    provider: str
    tally: Tally
    notes: list[str]
    bytes: int


class Evaluation:
    """One run of `eval`. Making it checks all that can be checked without a model."""

    def __init__(self, models: Sequence[Model | Network], dataset: Path, options: EvalOptions) -> None:
        self._options, self._reader = options, DatasetReader(dataset, options)
        self.candidates, self._notes = list_candidates(models, options, self._reader.data)
        if options.coco:
            _require("faster_coco_eval", "--coco", "coco")
        self._report: Report | None = None
        if options.output:
            _require("matplotlib", "--output", "plot")
            from dark2onnx.accuracy import report

            self._report = report.Report(Path(options.output), dataset, options)
        elif unused := options.given() & {"overwrite", "font"}:
            raise OptionError(f"--{min(unused)} is for the files of --output, which was not given")
        self._results: dict[int, ModelResult] = {}
        self._best: tuple[ModelResult, Tally] | None = None

    def run(self) -> Comparison:
        """Measure every candidate, and write the report if one was asked for."""
        start = time.perf_counter()
        group: list[_Runner] = []
        for index, candidate in enumerate(self.candidates):
            if index:
                gc.collect()  # the compiler's graph is full of cycles, and would keep the last weights in memory
            with _naming(candidate):
                group += self._open(index)
            sizes = [runner.bytes for runner in group]
            is_last = index == len(self.candidates) - 1
            if group and (is_last or self._options.ray or sum(sizes) + sizes[-1] > GROUP_BYTES):
                self._measure(group)
                group.clear()
        self._raise_unless_measured()
        assert self._best
        best, tally = self._best
        results = [self._results[index] for index in range(len(self.candidates))]
        comparison = Comparison(models=results, best=best, seconds=time.perf_counter() - start, notes=self._notes)
        return self._report.write(comparison, tally) if self._report else comparison

    def _open(self, index: int) -> list[_Runner]:
        """The candidate ready to run, or nothing if it is a checkpoint that cannot be used."""
        candidate, options = self.candidates[index], self._options
        try:
            model = candidate.read()
        except (SourceError, FileError) as error:
            if not candidate.is_checkpoint:
                raise
            self._fail(index, error)
            return []
        info = ModelInfo.of(model, resolve(model, BuildRequest())) if isinstance(model, Network) else info_of(model)
        if info.task != "detect":
            raise ModelError(f"eval needs a detector, and {candidate.name} gives no boxes")
        dataset = self._reader.for_model(candidate.name, info.names)
        if isinstance(model, Network):
            notes, weight_bytes = list(model.notes), model.weights_bytes
        else:
            model = readable(model, keep_nms=False)
            notes, weight_bytes = [], sum(tensor.ByteSize() for tensor in model.graph.initializer)
        settings = self._detector_settings(info)
        source: Detector | Iterator[Result]
        if options.ray:
            pictures = [sample.picture for sample in dataset.samples]
            compiled = keep_model(model, DetectOptions(**settings)).as_bytes()
            source, provider = stream_on_ray(compiled, pictures, options.ray, **settings)
        else:
            source = Detector(model, **settings)
            provider, notes = source.provider, source.notes
        tally = Tally(dataset, options, info)
        return [_Runner(index, source, provider, tally, notes, _memory_when_open(weight_bytes, info))]

    def _detector_settings(self, info: ModelInfo) -> dict[str, Any]:
        """The thresholds and limit given to `convert` are for use. Accuracy is measured without them."""
        options = self._options
        usual_iou = IOU_THRESHOLD if info.nms.soft_sigma is None else None
        return options.keywords(RunOptions) | {
            "batch": options.batch,
            "size": options.size,
            "score_threshold": LOWEST_SCORE,
            "iou_threshold": usual_iou if options.iou_threshold is None else options.iou_threshold,
            "max_detections": options.max_detections or info.nms.limit or _NO_LIMIT,
        }

    def _measure(self, group: list[_Runner]) -> None:
        samples, progress = group[0].tally.dataset.samples, self._options.progress
        with closing(_outcomes(group, [sample.picture for sample in samples])) as rows:
            for sample, outcomes in zip(samples, progress(rows, len(samples)) if progress else rows, strict=True):
                for runner, outcome in zip(group, outcomes, strict=True):
                    self._count(runner, sample, outcome)
                if all(runner.index in self._results for runner in group):  # all have diverged
                    break
        for runner in group:
            if runner.index not in self._results:
                self._finish(runner)

    def _count(self, runner: _Runner, sample: Sample, outcome: Outcome) -> None:
        if isinstance(outcome, Result):
            runner.tally.add(sample, outcome)
        elif isinstance(outcome, DivergedError) and self.candidates[runner.index].is_checkpoint:
            self._fail(runner.index, outcome)
        else:
            with _naming(self.candidates[runner.index]):
                raise outcome

    def _finish(self, runner: _Runner) -> None:
        candidate = self.candidates[runner.index]
        accuracy = runner.tally.accuracy(runner.provider, runner.notes)
        result = ModelResult(model=candidate.name, accuracy=accuracy, convert_arguments=candidate.convert_arguments())
        self._results[runner.index] = result
        if self._best is None or _rank(result) > _rank(self._best[0]):
            self._best = result, runner.tally

    def _fail(self, index: int, error: Dark2OnnxError) -> None:
        diverged = isinstance(error, DivergedError)
        self._results[index] = ModelResult(model=self.candidates[index].name, error=str(error), diverged=diverged)

    def _raise_unless_measured(self) -> None:
        """If none of a cfg's checkpoints could even be read, the fault is the cfg's or an option's."""
        results = [(self.candidates[index].model, result) for index, result in sorted(self._results.items())]
        read = [model for model, result in results if result.status != "unusable"]
        for model, result in results:
            if result.error and (self._best is None or model not in read):
                raise DivergedError(result.error) if result.diverged else SourceError(result.error)


@contextmanager
def _naming(candidate: Candidate) -> Iterator[None]:
    """Among several models, an error about "this model" must say which."""
    try:
        yield
    except (ModelError, OptionError) as error:
        if candidate.name not in str(error):
            error.args = (f"{candidate.name}: {error}",)
        raise


def _memory_when_open(weight_bytes: int, info: ModelInfo) -> int:
    """A rough figure: three copies of the weights, and the activations of a YOLO at the model's size."""
    return max(GROUP_BYTES // _MOST_IN_GROUP, 3 * weight_bytes + 80 * math.prod(info.input_shape))


def _outcomes(group: list[_Runner], pictures: list[Path]) -> Generator[Sequence[Outcome], None, None]:
    """For each picture, every model's result or its error. On Ray, a group is one model."""
    first = group[0].source
    if isinstance(first, Detector):
        yield from stream_together([runner.source for runner in group if isinstance(runner.source, Detector)], pictures)
        return
    try:
        yield from ([result] for result in first)
    except DivergedError as error:
        yield [error]


def _rank(result: ModelResult) -> tuple[float, float, float]:
    """On an easy set several models reach the same mAP. Then F1 decides, and then how closely the boxes fit."""
    accuracy = result.accuracy
    assert accuracy
    return round(accuracy.map, 12), accuracy.f1, accuracy.average_iou


def _require(module: str, flag: str, extra: str) -> None:
    if find_spec(module) is None:
        raise OptionError(f"{flag} needs {module.replace('_', '-')}. Install the extra dark2onnx[{extra}]")
