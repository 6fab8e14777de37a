"""dark2onnx eval"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from dark2onnx.base.errors import OptionError
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.model.options.running import RunOptions, ShapeOptions

if TYPE_CHECKING:
    from dark2onnx.detection.evaluation import Accuracy


@p.with_options
def command(
    running: RunOptions,
    shapes: ShapeOptions,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="MODEL.onnx [OTHER.onnx] DATASET",
            help="One model, or two to compare; then a folder or list file of pictures with Darknet labels.",
        ),
    ],
    ray: p.Ray = None,
    json: p.Json = False,
) -> None:
    """Measure mAP@0.5 as Darknet does, or the difference between two models."""
    from dark2onnx.detection.evaluation import measure_accuracy

    *models, dataset = paths
    if len(models) not in (1, 2) or dataset.suffix.lower() == ".onnx":
        raise OptionError("eval takes one or two models, and then the dataset")
    settings = running.keywords() | shapes.keywords()
    results = [measure_accuracy(model, dataset, ray=ray, progress=out.progress, **settings) for model in models]
    first, last = results[0], results[-1]
    if len(first.classes) != len(last.classes):
        raise OptionError(
            f"the models have {len(first.classes)} and {len(last.classes)} classes, and cannot be compared"
        )
    if json:
        documents = [{"model": str(model), **asdict(result)} for model, result in zip(models, results, strict=True)]
        comparison = {"other": documents[1], "difference": last.map50 - first.map50} if len(results) == 2 else {}
        print(out.to_json(documents[0] | comparison))
    else:
        _print_table(models, results)


def _print_table(models: list[Path], results: list["Accuracy"]) -> None:
    def cells(values: list[float]) -> list[str]:
        return [
            *(f"{value:.2%}" for value in values),
            *([f"{(values[1] - values[0]) * 100:+.2f}"] if values[1:] else []),
        ]

    first = results[0]
    rows = [
        [item.name, item.truths, *cells([result.classes[item.class_id].ap50 for result in results])]
        for item in first.classes
        if item.truths
    ]
    rows.append(["mAP@0.5", sum(item.truths for item in first.classes), *cells([result.map50 for result in results])])
    out.table(["class", ">labels", *(f">{model.name}" for model in models), *[">difference"] * (len(models) - 1)], rows)
    out.say()
    for model, result in zip(models, results, strict=True):
        counts = f"{result.true_positives} right, {result.false_positives} wrong, {result.false_negatives} missed"
        out.say(f"{model.name}: {result.pictures} pictures on {result.provider}; at a score of 0.25, {counts}")
    absent = sum(not item.truths for item in first.classes)
    out.notes([f"{absent} classes have no labels and count as 0 in the mean, as in Darknet"] * bool(absent))
    out.notes(dict.fromkeys(note for result in results for note in result.notes))
