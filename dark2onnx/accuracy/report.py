"""The folder that `eval --output` writes."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from dark2onnx.accuracy.figures import Comparison, WorstPicture
from dark2onnx.accuracy.mistakes import WORST_PICTURES
from dark2onnx.accuracy.options import EvalOptions
from dark2onnx.accuracy.plots import MOST_LINES, Charts
from dark2onnx.accuracy.tally import Tally
from dark2onnx.base.errors import FileError, OptionError
from dark2onnx.base.files import real_path
from dark2onnx.base.spelling import named
from dark2onnx.vision.drawing.annotations import readable_name

_CURVES, _CLASSES, _THRESHOLDS = "precision-recall.png", "classes.png", "thresholds.png"
_CONFUSION, _MODELS = "confusion.png", "models.png"
_RESULTS, _ANNOTATIONS = "coco-results.json", "coco-annotations.json"
_WORST = [f"worst-{rank:02}.jpg" for rank in range(1, WORST_PICTURES + 1)]
_ALL_FILES = (_CURVES, _CLASSES, _THRESHOLDS, _CONFUSION, _MODELS, _RESULTS, _ANNOTATIONS, *_WORST)


class ReportFolder:
    """Making one checks the folder, so that a long run does not end in a refusal."""

    def __init__(self, folder: Path, dataset: Path, options: EvalOptions) -> None:
        self._folder = folder
        self._font = options.font
        another = f"Choose another {named('output')}"
        nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise FileError(f"{folder}: cannot be written: {nearest} is not a folder that allows it")
        if real_path(folder).is_relative_to(real_path(dataset)):
            raise OptionError(
                f"{folder} is inside {dataset}, so its pictures would be scored next time. Choose another"
            )
        self._earlier = [folder / name for name in _ALL_FILES if os.path.lexists(folder / name)]
        if self._earlier and not options.overwrite:
            raise OptionError(f"{self._earlier[0]} exists. {another}, or pass {named('overwrite', True)}")
        if real_path(dataset) in map(real_path, self._earlier):
            raise OptionError(f"{dataset} is the dataset, and would be replaced. {another}")
        readable_name("a", 0, options.font)  # fails on a bad font

    def write(self, comparison: Comparison, tally: Tally) -> Comparison:
        """Write the files about the best model, whose `tally` this is. Returns the comparison with their names."""
        folder = self._folder
        assert tally.mistakes
        charts = Charts(comparison, self._font)
        curves = tally.board.by_class()
        writers: dict[str, Callable[[Path], None]] = {
            _CURVES: partial(charts.precision_recall, curves=curves),
            _THRESHOLDS: partial(charts.thresholds, overall=tally.board.overall()),
            _CONFUSION: partial(charts.confusion, pairs=tally.mistakes.confusion),
        }
        if sum(curve.truths > 0 for curve in curves) > MOST_LINES:
            writers[_CLASSES] = partial(charts.classes, curves=curves)
        if len(comparison.models) > 1:
            writers[_MODELS] = charts.models
        if tally.coco:
            writers[_RESULTS] = tally.coco.write_results
        if tally.coco and not tally.dataset.is_coco:
            writers[_ANNOTATIONS] = tally.coco.write_annotations
        for name, write in writers.items():
            write(folder / name)
        files = [folder / name for name in writers]
        worst = []
        for name, picture in zip(_WORST, tally.mistakes.worst(), strict=False):
            files.append(folder / name)
            charts.mistakes(files[-1], picture)
            counts = {"false_positives": int(picture.wrong.sum()), "false_negatives": int(picture.missed.sum())}
            worst.append(WorstPicture(picture=str(picture.sample.picture), drawing=str(files[-1]), **counts))
        for stale in set(self._earlier) - set(files):  # it would pass for a part of this report
            stale.unlink()
        return replace(comparison, files=[str(file) for file in files], worst=worst)
