"""What `eval` returns. Precision, recall, IoU and every mean run from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Counts:
    """How the detections above one score compare with the labels."""

    score_threshold: float
    true_positives: int  # right
    false_positives: int  # wrong
    false_negatives: int  # missed
    precision: float
    recall: float
    f1: float
    average_iou: float  # as in Darknet, a wrong detection counts as 0


@dataclass(frozen=True, kw_only=True)
class ClassResult(Counts):
    """One class. `ap` is at the IoU that was asked for, and `ap50` at 0.5."""

    class_id: int
    name: str
    truths: int
    ap: float
    ap50: float
    best_f1: Counts | None  # at the score threshold that gives it. None if no detection is right


@dataclass(frozen=True, kw_only=True)
class CocoScores:
    """COCO's twelve figures, in its own order. One for a size of object that no label has is None."""

    map: float  # the mean over IoU 0.5, 0.55 and so on to 0.95
    map50: float
    map75: float
    map_small: float | None
    map_medium: float | None
    map_large: float | None
    mar1: float  # mean recall with 1, 10 and 100 detections per picture and class
    mar10: float
    mar100: float
    mar_small: float | None
    mar_medium: float | None
    mar_large: float | None


@dataclass(frozen=True, kw_only=True)
class Accuracy(Counts):
    """One model on one dataset. The counts are those of all classes together."""

    map50: float  # Darknet's mean at IoU 0.5: over all classes, with 0 for those that have no labels
    map50_labelled: float  # the mean over the classes that have labels
    map: float  # the same two, at `iou`
    map_labelled: float
    iou: float
    points: int
    best_f1: Counts | None
    coco: CocoScores | None
    classes: list[ClassResult]
    dataset: list[str]  # the folders, list files or annotations that gave the pictures
    class_lists: list[str]  # the files that say which class each label is. With none, the model's numbers were taken
    pictures: int
    unlabelled_pictures: int  # that have no label file, and count as empty
    truths: int
    detections: int  # of any score
    provider: str
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class ModelResult:
    """One model or checkpoint of a comparison. It has either an `accuracy` or an `error`."""

    model: str  # the file; for a cfg, that of its weights
    accuracy: Accuracy | None = None
    error: str | None = None
    diverged: bool = False
    convert_arguments: list[str] | None = None  # for `dark2onnx convert`, unless it is ONNX already

    @property
    def status(self) -> str:
        """One word for how it went."""
        return "measured" if self.accuracy else "diverged" if self.diverged else "unusable"


@dataclass(frozen=True, kw_only=True)
class WorstPicture:
    """A picture with many mistakes, and the file that shows them."""

    picture: str
    drawing: str
    false_positives: int
    false_negatives: int


@dataclass(frozen=True, kw_only=True)
class Lead:
    """How far the best model is ahead of the next."""

    over: str
    map: float
    margin: float | None  # how much other pictures could change that, with 95% confidence. None with under three
    is_clear: bool


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Several models on one dataset, in the order given. `best` has the highest `map`, and the files are about it."""

    models: list[ModelResult]
    best: ModelResult
    lead: Lead | None  # None if only one model was measured
    seconds: float
    notes: list[str]
    files: list[str] = field(default_factory=list)
    worst: list[WorstPicture] = field(default_factory=list)


def short_names(results: Sequence[ModelResult]) -> list[str]:
    """The models' file names, or their whole paths if file names do not tell them apart."""
    names = [Path(result.model).name for result in results]
    return names if len(set(names)) == len(names) else [result.model for result in results]
