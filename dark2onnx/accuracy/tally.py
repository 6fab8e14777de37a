"""Adding up one model's results, picture by picture."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import TYPE_CHECKING

from dark2onnx.accuracy.box_forms import BoxFormCheck
from dark2onnx.accuracy.class_order import ClassOrderCheck
from dark2onnx.accuracy.dataset import Dataset, Sample
from dark2onnx.accuracy.figures import Accuracy, ClassResult
from dark2onnx.accuracy.mistakes import Mistakes
from dark2onnx.accuracy.options import MATCH_IOU, EvalOptions
from dark2onnx.accuracy.scoring import Scoreboard
from dark2onnx.base.errors import PictureError
from dark2onnx.base.spelling import named
from dark2onnx.detection.results import Result
from dark2onnx.model.info import ModelInfo

if TYPE_CHECKING:
    from dark2onnx.accuracy.coco import CocoRun

_FAR_OUTSIDE = 1e9  # pixels. An unstable checkpoint gives boxes so large that their area would overflow


class Tally:
    """All that is kept of one model's pass over a dataset."""

    def __init__(self, dataset: Dataset, options: EvalOptions, info: ModelInfo) -> None:
        self.dataset = dataset
        self._options = options
        self._info = info
        self._forms = BoxFormCheck(dataset)
        self._order = ClassOrderCheck(dataset)
        self._most_found = 0  # in one picture, above the model's own score threshold
        self.board = Scoreboard(len(dataset.names), options.iou)
        self._board50 = self.board if options.iou == MATCH_IOU else Scoreboard(len(dataset.names), MATCH_IOU)
        self.mistakes = Mistakes(options.score_threshold, options.iou) if options.output else None
        self.coco: CocoRun | None = None
        if options.coco:
            from dark2onnx.accuracy import coco  # it needs an extra

            self.coco = coco.CocoRun(dataset)

    def add_all(self, results: Iterable[Result]) -> None:
        """Count a model's results, which come in the order of the dataset's pictures."""
        samples = self.dataset.samples
        progress = self._options.progress
        for sample, result in zip(samples, progress(results, len(samples)) if progress else results, strict=True):
            self._add(sample, result)
        self._forms.check()

    def _add(self, sample: Sample, result: Result) -> None:
        if result.error:
            raise PictureError(result.error)
        if result.frame is not None:
            raise PictureError(f"{sample.picture} has several frames, and labels can be for only one. Save it alone")
        size = result.width, result.height
        detections = result.as_array()
        detections[:, :4] = detections[:, :4].clip(-_FAR_OUTSIDE, _FAR_OUTSIDE)
        labels = sample.in_pixels(sample.labels, size)
        difficult = sample.in_pixels(sample.difficult, size)
        self._forms.add(labels, detections, size, sample.label_file)
        self._order.add(labels, detections)
        self._most_found = max(self._most_found, int((detections[:, 4] > self._info.plan.score_threshold).sum()))
        matches = self.board.add(detections, labels, difficult)
        if self._board50 is not self.board:
            self._board50.add(detections, labels, difficult)
        if self.mistakes:
            self.mistakes.add(sample, detections, labels, matches.claims)
        if self.coco:
            self.coco.add(detections, size)

    def accuracy(self, provider: str, notes: Sequence[str]) -> Accuracy:
        """The figures, once every picture is counted."""
        dataset = self.dataset
        options = self._options
        curves = self.board.by_class()
        curves50 = curves if self._board50 is self.board else self._board50.by_class()
        classes = [
            ClassResult(
                **asdict(curve.counts(options.score_threshold)),
                class_id=class_id,
                name=name,
                truths=curve.truths,
                ap=curve.average_precision(options.points),
                ap50=curve50.average_precision(options.points),
                best_f1=curve.best_f1(),
            )
            for class_id, (name, curve, curve50) in enumerate(zip(dataset.names, curves, curves50, strict=True))
        ]
        labelled = [item for item in classes if item.truths]
        overall = self.board.overall()
        return Accuracy(
            **asdict(overall.counts(options.score_threshold)),
            map50=fmean(item.ap50 for item in classes),
            map50_labelled=fmean(item.ap50 for item in labelled),
            map=fmean(item.ap for item in classes),
            map_labelled=fmean(item.ap for item in labelled),
            iou=options.iou,
            points=options.points,
            best_f1=overall.best_f1(),
            coco=self.coco.scores() if self.coco else None,
            classes=classes,
            dataset=dataset.sources,
            class_lists=dataset.class_lists,
            pictures=len(dataset.samples),
            unlabelled_pictures=dataset.unlabelled,
            truths=overall.truths,
            detections=len(overall.scores),
            provider=provider,
            notes=[*dataset.notes, *self._order.notes(), *notes, *self._settings_left_out()],
        )

    def _settings_left_out(self) -> list[str]:
        """Notes on where the model, as it will be used, finds less than was measured."""
        info = self._info
        own = info.plan
        notes = []
        if info.layout.suppresses:
            notes.append(
                f"measured without the model's own NMS, which keeps scores above {own.score_threshold:g} at IoU "
                f"{own.iou_threshold:g}, so that the figures are comparable"
            )
        room = own.max_detections or (own.nms.rows if info.layout.suppresses else self._most_found)
        if self._most_found > room:
            notes.append(
                f"in use the model gives at most {room:,} detections, and a picture here has {self._most_found:,}, "
                f"which all count. Convert it with a larger {named('max_detections')}, or measure with "
                + named("max_detections", room)
            )
        elif own.max_detections and not self._options.max_detections:
            notes.append(f"measured without the model's limit of {own.max_detections:,} detections")
        return notes
