"""Charts of the figures, drawn with matplotlib."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from PIL import Image

from dark2onnx.accuracy.figures import ClassResult, Comparison, short_names
from dark2onnx.accuracy.mistakes import BACKGROUND, PictureMistakes
from dark2onnx.accuracy.scoring import Curve
from dark2onnx.base.files import writing
from dark2onnx.base.types import Array, PathLike
from dark2onnx.vision.drawing.annotations import MISSED, RIGHT, WRONG, annotate, readable_name, save_picture
from dark2onnx.vision.pictures.arrays import read_picture

MOST_LINES = 8  # classes in one chart
_MOST_CLASSES = 100  # in the grid and in the confusion matrix
_INK, _GREY, _BLUE, _ORANGE, _GREEN = "#222222", "#666666", "#1f77b4", "#e8710a", "#2a9d55"
_USUAL_FONT = "DejaVu Sans"  # it comes with matplotlib
_INCHES, _HEADING_INCHES = (8.8, 5.4), (6.0, 0.6)
_DOTS_PER_INCH = 120
_PICTURE_SIDES = (1000, 2400)  # the longer side of a drawn picture is brought within these
_STEPS = np.linspace(0, 1, 501)


class Charts:
    """Each method writes one picture about the best model of a comparison. `font` is the user's choice."""

    def __init__(self, comparison: Comparison, font: PathLike | None) -> None:
        assert comparison.best.accuracy
        self._comparison = comparison
        self._accuracy = comparison.best.accuracy
        self._font = font
        self._families: dict[str, str] = {}  # by font file
        self._labelled = [item for item in self._accuracy.classes if item.truths]
        self._involved = [item for item in self._accuracy.classes if item.truths or item.false_positives]
        self._names = {item.class_id: self._showable(item.name, "class", item.class_id) for item in self._involved}
        names = enumerate(short_names(comparison.models), 1)
        self._model_names = [self._showable(name[-40:], "model", number) for number, name in names]
        self._model = self._model_names[comparison.models.index(comparison.best)]

    def precision_recall(self, path: Path, curves: Sequence[Curve]) -> None:
        """The mean curve over the labelled classes, and those of the classes with the most labels."""
        accuracy = self._accuracy
        labelled = self._labelled
        with self._chart(path, f"Precision and recall at IoU {accuracy.iou:g}: {self._model}", _INCHES) as axes:
            if len(labelled) > 1:
                mean = np.mean([curves[item.class_id].precision_at(_STEPS) for item in labelled], axis=0)
                label = f"{accuracy.map_labelled:.1%}  mean of {len(labelled)} classes"
                _line(axes, _STEPS, mean, label, _INK, width=3)
            for item in _most_labelled(labelled, MOST_LINES):
                label = f"{item.ap:.1%}  {_cut(self._names[item.class_id], 24)}"
                _line(axes, _STEPS, curves[item.class_id].precision_at(_STEPS), label)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            _frame(
                axes,
                "recall",
                "precision",
                "AP" if len(labelled) <= MOST_LINES else f"AP; the {MOST_LINES} most labelled classes",
            )

    def classes(self, path: Path, curves: Sequence[Curve]) -> None:
        """A small precision-recall curve for each labelled class, best first."""
        shown = sorted(_most_labelled(self._labelled, _MOST_CLASSES), key=lambda item: -item.ap)
        columns = 6 if len(shown) <= 24 else 8 if len(shown) <= 48 else 10
        rows = -(-len(shown) // columns)
        which = "each class" if len(shown) == len(self._labelled) else f"the {len(shown)} most labelled classes"
        title = f"Precision (up) and recall (across) for {which}: {self._model}"
        # All in one pair of axes, which draws many times faster than a pair each.
        with self._chart(path, title, (1.5 * columns, 0.5 + 1.45 * rows)) as axes:
            axes.set(xlim=(0, columns), ylim=(-rows, 0))
            axes.set_axis_off()
            for place, item in enumerate(shown):
                left, base = place % columns, -(place // columns) - 0.95
                x, y = left + 0.9 * _STEPS, base + 0.62 * curves[item.class_id].precision_at(_STEPS)
                axes.fill_between(x[[0, -1]], base, base + 0.62, color="#f0f0f0", linewidth=0)
                axes.fill_between(x, base, y, color=_BLUE, alpha=0.75, linewidth=0)
                labels = "1 label" if item.truths == 1 else f"{item.truths:,} labels"
                axes.text(left, base + 0.78, _cut(self._names[item.class_id], 17), in_layout=False)
                axes.text(left, base + 0.66, f"AP {item.ap:.0%}, {labels}", size=8, color=_GREY, in_layout=False)

    def thresholds(self, path: Path, overall: Curve) -> None:
        """Precision, recall and F1 of all classes together, against the score threshold."""
        kept = np.searchsorted(-overall.scores, -_STEPS)
        scores = _STEPS[kept > 0]
        last = kept[kept > 0] - 1
        with self._chart(path, f"All classes against the score threshold: {self._model}", _INCHES) as axes:
            _line(axes, scores, overall.f1[last], "F1", _INK, width=3)
            _line(axes, scores, overall.precision[last], "precision", _BLUE)
            _line(axes, scores, overall.recall[last], "recall", _ORANGE)
            if best := self._accuracy.best_f1:
                label = f"best F1, {best.f1:.1%}\nat {best.score_threshold:g}"
                axes.axvline(best.score_threshold, color=_GREEN, linestyle="--", linewidth=1.2, label=label)
            _frame(axes, "score threshold")

    def confusion(self, path: Path, pairs: Mapping[tuple[int, int], int]) -> None:
        """A row for each labelled class and a column for each detected one, shaded by the share of the row."""
        shown = sorted(item.class_id for item in _most_labelled(self._involved, _MOST_CLASSES))
        names = [_cut(self._names[class_id], 24) for class_id in shown]
        if len(shown) < len(self._involved):
            names.append("(other classes)")
        side = len(names) + 1
        places = {class_id: place for place, class_id in enumerate(shown)} | {BACKGROUND: side - 1}
        counts = np.zeros((side, side), int)
        for (labelled, detected), count in pairs.items():
            row, column = places.get(labelled, side - 2), places.get(detected, side - 2)
            if labelled != detected or labelled in places:  # one cell cannot show both right and wrong
                counts[row, column] += count
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        blues, oranges = (colormaps[name](0.12 + 0.73 * shares) for name in ("Blues", "Oranges"))
        colours = np.where(np.diag(np.arange(side) < len(shown))[..., None], blues, oranges)
        colours[counts == 0] = 1
        cell = float(np.clip(7 / side, 0.26, 1.2))  # inches
        accuracy = self._accuracy
        title = f"Confusion at score {accuracy.score_threshold:g} and IoU {accuracy.iou:g}: {self._model}"
        with self._chart(path, title, (max(7.5, 2 + side * cell), 2 + side * cell)) as axes:
            axes.imshow(colours, interpolation="nearest")
            for row, column in np.argwhere(counts):
                text = str(counts[row, column])
                ink = "white" if shares[row, column] > 0.6 else _INK
                size = min(13, 100 * cell / max(3, len(text)))
                axes.text(column, row, text, ha="center", va="center_baseline", size=size, color=ink, in_layout=False)
            is_crowded = max(map(len, [*names, "(missed)"])) > 10 * cell
            axes.set_xticks(range(side), [*names, "(missed)"], rotation=90 if is_crowded else 0)
            axes.set_yticks(range(side), [*names, "(no label)"])
            axes.tick_params(length=0)
            for rule in (axes.hlines, axes.vlines):
                rule(np.arange(side + 1) - 0.5, -0.5, side - 0.5, "#e3e3e3", linewidth=0.6, clip_on=False)
            axes.spines[:].set_visible(False)
            axes.set(xlabel="detected as", ylabel="labelled as")

    def models(self, path: Path) -> None:
        """The mAP of each model of the comparison."""
        results = self._comparison.models
        best = self._comparison.best
        accuracy = self._accuracy
        values = [result.accuracy.map if result.accuracy else 0 for result in results]
        texts = [f"{result.accuracy.map:.2%}" if result.accuracy else result.status for result in results]
        texts[results.index(best)] += "  best"
        title = f"mAP@{accuracy.iou:g} on {accuracy.pictures:,} pictures"
        with self._chart(path, title, (_INCHES[0], 0.8 + min(60, 0.34 * len(results)))) as axes:
            colours = [_GREEN if result is best else _BLUE for result in results]
            axes.bar_label(axes.barh(range(len(results)), values, 0.7, color=colours), texts, padding=4)
            axes.set_yticks(range(len(results)), self._model_names)
            axes.set(xlim=(0, 1.25 * max(*values, 0.01)), ylim=(len(results) - 0.4, -0.6), xticks=[])
            axes.tick_params(length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)

    def mistakes(self, path: Path, picture: PictureMistakes) -> None:
        """A picture with its labels and its detections, under a legend."""
        image = Image.fromarray(read_picture(picture.sample.picture, 3))
        scale = np.clip(max(image.size), *_PICTURE_SIDES) / max(image.size)
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        rows = picture.detections
        names = [item.name for item in self._accuracy.classes]
        labels = picture.labels * (scale, scale, scale, scale, 1)
        verdicts = {"truths": labels, "wrong": picture.wrong, "missed": picture.missed}
        drawn = annotate(
            np.asarray(image), rows[:, :4] * scale, rows[:, 4], rows[:, 5], names, **verdicts, font=self._font
        )
        keys = [
            (f"{np.count_nonzero(~picture.wrong)} right", RIGHT),
            (f"{picture.wrong.sum()} wrong", WRONG),
            (f"{picture.missed.sum()} missed", MISSED),
            ("label that was found", (255, 255, 255)),
        ]
        title = self._showable(picture.sample.picture.name[-40:], "picture", picture.sample.image_id)
        patches = [Patch(label=label, facecolor=f"#{bytes(colour).hex()}", edgecolor=_GREY) for label, colour in keys]
        # Only the heading goes through matplotlib, which is ten times slower at pictures than Pillow.
        with self._figure(title, _HEADING_INCHES) as figure:
            figure.legend(handles=patches, loc="lower left", ncols=len(patches), frameon=False, borderaxespad=0.1)
            data, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
        page = Image.new("RGB", (max(width, image.width), height + image.height), "white")
        page.paste(Image.frombytes("RGBA", (width, height), data))
        page.paste(drawn, (0, height))
        save_picture(page, path)

    def _showable(self, name: str, noun: str, number: object) -> str:
        """A name if some font has its letters, and else its number. That font is then among the charts'."""
        text, file = readable_name(name, -1, self._font)
        if file and file not in self._families:
            fontManager.addfont(file)
            self._families[file] = FontProperties(fname=file).get_name()
        return f"{noun} {number}" if text == "class -1" else text

    @contextmanager
    def _chart(self, path: Path, title: str, inches: tuple[float, float]) -> Iterator[Axes]:
        """Axes to draw on, which are saved at the end."""
        with self._figure(title, inches) as figure:
            yield figure.subplots()
            with writing(path) as file:
                figure.savefig(file, format="png")

    @contextmanager
    def _figure(self, title: str, inches: tuple[float, float]) -> Iterator[Figure]:
        """A figure, while our style holds. The user's matplotlibrc has no say."""
        found = list(self._families.values())
        families = [*found, _USUAL_FONT] if self._font else [_USUAL_FONT, *found]
        # Dollar signs in a name must not start a formula.
        with style.context(["default", {"font.family": families, "text.parse_math": False}]):
            figure = Figure(inches, _DOTS_PER_INCH, layout="constrained")
            figure.suptitle(title, x=0.01, ha="left")
            yield figure


def _most_labelled(classes: Sequence[ClassResult], count: int) -> list[ClassResult]:
    return sorted(classes, key=lambda item: (-item.truths, -item.false_positives))[:count]


def _cut(name: str, longest: int) -> str:
    return name if len(name) <= longest else f"{name[: longest - 1]}…"


def _line(axes: Axes, x: Array, y: Array, label: str, colour: str | None = None, width: float = 1.5) -> None:
    axes.plot(x, y, label=label, color=colour, linewidth=width, clip_on=False, zorder=3)


def _frame(axes: Axes, x_label: str, y_label: str = "", legend_title: str | None = None) -> None:
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=x_label, ylabel=y_label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title=legend_title, loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, alignment="left")
