"""What `eval` prints: tables and a summary, or one JSON document."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.cells import cell_len, set_cell_size

from dark2onnx.accuracy.figures import (
    Accuracy,
    ClassResult,
    CocoScores,
    Comparison,
    Counts,
    ModelResult,
    short_names,
)
from dark2onnx.accuracy.options import MATCH_IOU
from dark2onnx.base import shell
from dark2onnx.cli import output as out

_TABLE_WIDTH = 80
_MOST_THRESHOLDS = 5  # more do not fit on a line, and the table has them all


def json_document(comparison: Comparison) -> dict[str, Any]:
    """The top level describes the best model, so that one model needs no list."""

    def entry(result: ModelResult) -> dict[str, Any]:
        figures = asdict(result.accuracy) if result.accuracy else {"error": result.error}
        if result.accuracy and not result.accuracy.coco:
            del figures["coco"]
        convert = result.convert_arguments and out.command_line("convert", *result.convert_arguments)
        return {"model": result.model, "status": result.status, **figures, "convert": convert}

    best = entry(comparison.best)
    document = best | {
        "notes": [*comparison.notes, *best["notes"]],
        "best": comparison.best.model,
        "files": comparison.files,
        "worst": [asdict(picture) for picture in comparison.worst],
    }
    if len(comparison.models) > 1:
        document["lead"] = comparison.lead and asdict(comparison.lead)
        document["models"] = [entry(result) for result in comparison.models]
    return document


def print_comparison(comparison: Comparison) -> None:
    """What to do next comes last, where a long table of classes cannot push it off the screen."""
    results = comparison.models
    best = comparison.best
    assert best.accuracy
    pair = [result.accuracy for result in results if result.accuracy]
    if len(results) == len(pair) == 2 and not best.convert_arguments:
        _print_differences(*pair)
    else:
        _print_classes(best.accuracy)
    out.say()
    _print_summary(best.model, best.accuracy, comparison.seconds)
    if len(results) > 1:
        out.say()
        _print_models(results, best)
        _print_lead(comparison)
    if comparison.worst:
        out.say()
        rows = [
            [picture.picture, picture.false_positives, picture.false_negatives, Path(picture.drawing).name]
            for picture in comparison.worst
        ]
        _table(["worst pictures", ">wrong", ">missed", "drawn in"], rows)
    out.notes(_notes(comparison))
    if comparison.files:
        drawings = {picture.drawing for picture in comparison.worst}
        names = [Path(file).name for file in comparison.files if file not in drawings]
        out.say()
        out.say(f"Wrote to {Path(comparison.files[0]).parent}: {', '.join(names)}")
    if best.convert_arguments:
        out.say()
        out.suggest("Next:", "convert", *best.convert_arguments)


def _notes(comparison: Comparison) -> list[str]:
    """A note that holds for only some models names them."""
    named = list(zip(short_names(comparison.models), comparison.models, strict=True))
    measured = {name: result.accuracy.notes for name, result in named if result.accuracy}
    notes = list(comparison.notes)
    for note in dict.fromkeys(note for own in measured.values() for note in own):
        holders = [name for name, own in measured.items() if note in own]
        notes.append(note if len(holders) == len(measured) else f"{', '.join(holders)}: {note}")
    for name, result in named:
        if result.error:
            notes.append(result.error if name in result.error else f"{name}: {result.error}")
    return notes


def _print_classes(accuracy: Accuracy) -> None:
    def row(name: str, truths: int, ap: float | None, counts: Counts, best: Counts | None) -> list[object]:
        found = [counts.true_positives, counts.false_positives, counts.false_negatives]
        precision = f"{counts.precision:.2f}" if counts.true_positives + counts.false_positives else "-"
        recall, f1 = (f"{value:.2f}" if truths else "-" for value in (counts.recall, counts.f1))
        return [
            name,
            truths,
            _percent(ap),
            *found,
            precision,
            recall,
            f1,
            best.score_threshold if best else "-",
        ]

    rows = [
        row(item.name, item.truths, item.ap if item.truths else None, item, item.best_f1)
        for item in accuracy.classes
        if item.truths or item.false_positives
    ]
    rows.append(row("all", accuracy.truths, accuracy.map_labelled, accuracy, accuracy.best_f1))
    _table(["class", ">labels", ">AP", ">right", ">wrong", ">missed", ">P", ">R", ">F1", ">best at"], rows)


def _print_differences(first: Accuracy, second: Accuracy) -> None:
    def row(name: str, truths: int, before: float, after: float) -> list[object]:
        return [name, truths, _percent(before), _percent(after), f"{(after - before) * 100:+.2f}"]

    pairs = zip(first.classes, second.classes, strict=True)
    rows = [row(one.name, one.truths, one.ap, other.ap) for one, other in pairs if one.truths]
    if len(rows) < len(first.classes):
        rows.append(row("labelled classes", first.truths, first.map_labelled, second.map_labelled))
    rows.append(row(f"mAP@{first.iou:g}", first.truths, first.map, second.map))
    _table(["class", ">labels", ">AP of first", ">AP of second", ">difference"], rows)


def _print_summary(model: str, accuracy: Accuracy, seconds: float) -> None:
    out.say(model, "bold")
    labelled = sum(item.truths > 0 for item in accuracy.classes)
    points = f", at {accuracy.points} recall points" if accuracy.points else ""
    means = {accuracy.iou: (accuracy.map, accuracy.map_labelled), MATCH_IOU: (accuracy.map50, accuracy.map50_labelled)}
    for iou, (mean, labelled_mean) in means.items():
        if labelled == len(accuracy.classes):
            out.fact(f"mAP@{iou:g}", f"{mean:.2%}{points}")
        else:
            absent = len(accuracy.classes) - labelled
            out.fact(
                f"mAP@{iou:g}",
                f"{labelled_mean:.2%} over the labelled classes, {labelled} of {len(accuracy.classes)}{points}",
            )
            out.fact("", f"{mean:.2%} as Darknet gives it, with 0 for the other {absent}")
    out.fact(
        f"at {accuracy.score_threshold:g}",
        f"{accuracy.true_positives:,} right, {accuracy.false_positives:,} wrong, {accuracy.false_negatives:,} missed; "
        f"average IoU {accuracy.average_iou:.2%}",
    )
    out.fact("", _rates(accuracy))
    if best := accuracy.best_f1:
        out.fact("best F1", f"--score-threshold {best.score_threshold}: {_rates(best)}")
    by_class = [f"{_as_option(item)}={item.best_f1.score_threshold}" for item in accuracy.classes if item.best_f1]
    if 1 < len(by_class) <= _MOST_THRESHOLDS:
        out.fact("by class", shell.join(["--class-thresholds", ",".join(by_class)]))
    if accuracy.coco:
        _print_coco(accuracy.coco)
    out.fact("dataset", ", ".join(accuracy.dataset))
    out.fact("classes", ", ".join(accuracy.class_lists) or "no list was found, so the labels' numbers are the model's")
    sizes = [out.count(accuracy.pictures, "picture"), out.count(accuracy.truths, "label")]
    out.fact(
        "run",
        f"{', '.join(sizes)}, {out.count(accuracy.detections, 'detection')}; {seconds:.1f} s on {accuracy.provider}",
    )


def _as_option(item: ClassResult) -> str:
    return item.name if item.name.isidentifier() else str(item.class_id)


def _rates(counts: Counts) -> str:
    return f"precision {counts.precision:.2f}, recall {counts.recall:.2f}, F1 {counts.f1:.2f}"


def _print_coco(coco: CocoScores) -> None:
    def by_size(small: float | None, medium: float | None, large: float | None) -> str:
        return f"small {_percent(small)}, medium {_percent(medium)}, large {_percent(large)}"

    out.fact("COCO mAP", f"{coco.map:.2%} at IoU 0.5:0.95, {coco.map50:.2%} at 0.5, {coco.map75:.2%} at 0.75")
    out.fact("", by_size(coco.map_small, coco.map_medium, coco.map_large))
    out.fact("COCO mAR", f"{coco.mar100:.2%} with 100 detections, {coco.mar10:.2%} with 10, {coco.mar1:.2%} with 1")
    out.fact("", by_size(coco.mar_small, coco.mar_medium, coco.mar_large))


def _print_models(results: list[ModelResult], best: ModelResult) -> None:
    def cells(accuracy: Accuracy) -> dict[str, str]:
        columns = {f">mAP@{accuracy.iou:g}": _percent(accuracy.map)}
        if not all(item.truths for item in accuracy.classes):
            columns[">labelled"] = _percent(accuracy.map_labelled)
        if accuracy.coco:
            columns[">COCO"] = _percent(accuracy.coco.map)
        return columns | {
            ">P": f"{accuracy.precision:.2f}",
            ">R": f"{accuracy.recall:.2f}",
            ">F1": f"{accuracy.f1:.2f}",
        }

    assert best.accuracy
    titles = list(cells(best.accuracy))
    rows: list[list[object]] = []
    for name, result in zip(short_names(results), results, strict=True):
        figures = cells(result.accuracy).values() if result.accuracy else [result.status, *("" for _ in titles[1:])]
        rows.append([name, *figures, "best" if result is best else ""])
    _table(["model", *titles, ""], rows)


def _print_lead(comparison: Comparison) -> None:
    if (lead := comparison.lead) is None:
        return
    names = dict(zip((result.model for result in comparison.models), short_names(comparison.models), strict=True))
    out.say(f"The best is {'clearly' if lead.is_clear else 'not clearly'} better than the next.")
    out.fact("next", names[lead.over])
    if lead.margin is None:
        out.fact("lead", f"{lead.map * 100:.2f} points of mAP, on too few pictures to tell")
    else:
        out.fact("lead", f"{lead.map * 100:.2f} ± {lead.margin * 100:.2f} points of mAP")


def _table(columns: list[str], rows: list[list[object]]) -> None:
    """Within 80 columns: a name in the first that is too long loses its middle."""
    widths = [max(len(str(cell).lstrip(">")) for cell in column) for column in zip(columns, *rows, strict=True)]
    room = max(len(columns[0]), _TABLE_WIDTH - sum(width + 2 for width in widths[1:]))
    out.table(columns, ([_shortened(out.printable(row[0]), room), *row[1:]] for row in rows))


def _shortened(name: str, room: int) -> str:
    """More of the end is kept, where checkpoints and pictures differ."""
    if cell_len(name) <= room:
        return name
    start = room // 3
    return f"{set_cell_size(name, start)}…{set_cell_size(name[::-1], room - start - 1)[::-1]}"


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2%}"
