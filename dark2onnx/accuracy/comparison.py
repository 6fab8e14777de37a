"""Running the models of a comparison over a dataset, one after another."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from dark2onnx.accuracy.contenders import Contender, list_contenders
from dark2onnx.accuracy.dataset_reader import DatasetReader
from dark2onnx.accuracy.figures import Accuracy, Comparison, Lead, ModelResult
from dark2onnx.accuracy.lead import margin_of_difference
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
from dark2onnx.base.spelling import named
from dark2onnx.detection.cluster import stream_on_ray
from dark2onnx.detection.detector import Detector
from dark2onnx.detection.opening import keep_model
from dark2onnx.detection.options import DetectOptions, TileOptions
from dark2onnx.foreign.options import ForeignOptions
from dark2onnx.ir.network import Network
from dark2onnx.model.file import Model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options import IOU_THRESHOLD, LOWEST_SCORE
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.readable import readable
from dark2onnx.model.ultralytics import UltralyticsMetadata

if TYPE_CHECKING:
    from dark2onnx.accuracy.report import ReportFolder

_NO_LIMIT = 10**9


class Evaluation:
    """One run of `eval`. Making it checks all that can be checked without a model."""

    def __init__(self, models: Sequence[Model | Network], dataset: Path, options: EvalOptions) -> None:
        self._options = options
        self._reader = DatasetReader(dataset, options)
        self.contenders, self._notes = list_contenders(models, options, self._reader.data)
        if options.coco:
            _require("faster_coco_eval", "coco", "coco")
        self._report: ReportFolder | None = None
        if options.output:
            _require("matplotlib", "output", "plot")
            from dark2onnx.accuracy import report

            self._report = report.ReportFolder(Path(options.output), dataset, options)
        elif unused := options.given() & {"overwrite", "font"}:
            raise OptionError(f"{named(min(unused))} is for the files of {named('output')}, which was not given")
        self._leaders: list[tuple[ModelResult, Tally]] = []  # the best two

    def run(self) -> Comparison:
        """Measure every contender, and write the report if one was asked for."""
        start = time.perf_counter()
        results: list[ModelResult] = []
        for contender in self.contenders:
            if results:
                gc.collect()  # the compiler's graph is full of cycles, and would keep the last weights in memory
            with _naming(contender):
                results.append(self._result_of(contender))
        self._raise_unless_measured(results)
        best, tally = self._leaders[0]
        seconds = time.perf_counter() - start
        comparison = Comparison(models=results, best=best, lead=self._lead(), seconds=seconds, notes=self._notes)
        return self._report.write(comparison, tally) if self._report else comparison

    def _lead(self) -> Lead | None:
        if len(self._leaders) < 2:
            return None
        (best, best_tally), (second, second_tally) = self._leaders
        assert best.accuracy and second.accuracy
        lead = max(0.0, best.accuracy.map - second.accuracy.map)
        margin = margin_of_difference(best_tally.board, second_tally.board, self._options.points)
        return Lead(over=second.model, map=lead, margin=margin, is_clear=margin is not None and lead > margin + 1e-12)

    def _result_of(self, contender: Contender) -> ModelResult:
        """A checkpoint that cannot be read, or has diverged, gets a result that says so."""
        try:
            model = contender.read(self._reader.class_list)
        except (SourceError, FileError) as error:
            return _failure(contender, error)
        try:
            accuracy, tally = self._measure(contender.name, model)
        except DivergedError as error:
            return _failure(contender, error)
        arguments = contender.convert_arguments(model, self._reader.data, self._reader.class_list)
        result = ModelResult(model=contender.name, accuracy=accuracy, convert_arguments=arguments)
        self._leaders = sorted([*self._leaders, (result, tally)], key=lambda pair: _rank(pair[0]), reverse=True)[:2]
        return result

    def _measure(self, name: str, model: onnx.ModelProto | Network) -> tuple[Accuracy, Tally]:
        options = self._options
        if not isinstance(model, Network) and not is_ours(model):
            model = self._adopted(name, model)
        info = ModelInfo.of(model, BuildPlan()) if isinstance(model, Network) else info_of(model)
        if info.task != "detect":
            raise ModelError(f"eval needs a detector, and {name} gives no boxes")
        dataset = self._reader.for_model(name, info.names)
        if not isinstance(model, Network):
            model = readable(model, keep_nms=False)
        settings = self._detector_settings(info)
        pictures = [sample.picture for sample in dataset.samples]
        tally = Tally(dataset, options, info)
        if options.ray:
            compiled = keep_model(model, DetectOptions(**settings)).as_bytes()
            notes = list(model.notes) if isinstance(model, Network) else []
            results, provider = stream_on_ray(compiled, pictures, options.ray, notes, **settings)
            with closing(results):
                tally.add_all(results)
            return tally.accuracy(provider, notes), tally
        detector = Detector(model, **settings)
        tally.add_all(detector.stream(pictures, separate=True))
        return tally.accuracy(detector.provider, detector.notes), tally

    def _adopted(self, name: str, model: onnx.ModelProto) -> onnx.ModelProto:
        """Here `names` are the dataset's, so they do not replace any that the file records."""
        from dark2onnx.foreign.adoption import adopt  # which brings in the compiler

        options = self._options
        names = None if UltralyticsMetadata.of(model) else options.names
        said = ForeignOptions(cfg=options.cfg, pixels=options.pixels, resize=options.resize, names=names)
        adopted, note = adopt(model, said, options.size)
        self._notes.append(f"{name}: {note}")
        return adopted

    def _detector_settings(self, info: ModelInfo) -> dict[str, Any]:
        """The thresholds and limit given to `convert` are for use. Accuracy is measured without them."""
        options = self._options
        usual_iou = IOU_THRESHOLD if info.output_kind == "candidates" else None
        return {
            **options.keywords(RunOptions),
            **options.keywords(TileOptions),
            "agnostic_nms": options.agnostic_nms,
            "batch": options.batch,
            "size": options.size,
            "score_threshold": LOWEST_SCORE,
            "iou_threshold": usual_iou if options.iou_threshold is None else options.iou_threshold,
            "max_detections": options.max_detections or _NO_LIMIT,
        }

    def _raise_unless_measured(self, results: list[ModelResult]) -> None:
        """If no checkpoint of a cfg or a folder could even be read, the fault is the cfg's or an option's."""
        pairs = list(zip(self.contenders, results, strict=True))
        read = [contender.family for contender, result in pairs if result.status != "unusable"]
        for contender, result in pairs:
            if result.error and (not self._leaders or contender.family not in read):
                raise DivergedError(result.error) if result.diverged else SourceError(result.error)


def _failure(contender: Contender, error: Dark2OnnxError) -> ModelResult:
    if not contender.is_checkpoint:
        raise error
    return ModelResult(model=contender.name, error=str(error), diverged=isinstance(error, DivergedError))


@contextmanager
def _naming(contender: Contender) -> Iterator[None]:
    """Among several models, an error about "this model" must say which."""
    try:
        yield
    except (ModelError, OptionError) as error:
        if contender.name not in str(error):
            error.args = (f"{contender.name}: {error}",)
        raise


def _rank(result: ModelResult) -> tuple[float, float, float]:
    """On an easy set several models reach the same mAP. Then F1 decides, and then how closely the boxes fit."""
    accuracy = result.accuracy
    assert accuracy
    return round(accuracy.map, 12), accuracy.f1, accuracy.average_iou


def _require(module: str, option: str, extra: str) -> None:
    if find_spec(module) is None:
        raise OptionError(f"{named(option)} needs {module.replace('_', '-')}. Install the extra dark2onnx[{extra}]")
