"""The accuracy of one model, or of several side by side, on labelled pictures."""

from collections.abc import Sequence

from dark2onnx.accuracy.comparison import Evaluation
from dark2onnx.accuracy.figures import (
    Accuracy,
    ClassResult,
    CocoScores,
    Comparison,
    Counts,
    Lead,
    ModelResult,
    WorstPicture,
)
from dark2onnx.accuracy.options import EvalOptions
from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import takes
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import as_path
from dark2onnx.ir.network import Network
from dark2onnx.model.file import Model

__all__ = [
    "Accuracy",
    "ClassResult",
    "CocoScores",
    "Comparison",
    "Counts",
    "Lead",
    "ModelResult",
    "WorstPicture",
    "compare_models",
    "measure_accuracy",
]


@takes(EvalOptions)
def measure_accuracy(model: Model | Network, dataset: PathLike, options: EvalOptions) -> Accuracy:
    """Return a detector's mAP as Darknet defines it, with counts, precision, recall and F1 for each class.

    Args:
        model: A converted model (its path, proto or bytes), a source's path, or a Network.
        dataset: A folder or list file of pictures with Darknet labels, a .data file, data.yaml, or COCO annotations.
    """
    evaluation = Evaluation([model], as_path("dataset", dataset), options)
    if len(evaluation.contenders) > 1:
        raise OptionError(f"there are {len(evaluation.contenders)} checkpoints. Give one, or call compare_models")
    accuracy = evaluation.run().best.accuracy
    assert accuracy is not None
    return accuracy


@takes(EvalOptions)
def compare_models(models: Sequence[Model | Network], dataset: PathLike, options: EvalOptions) -> Comparison:
    """Measure several detectors on the same pictures, and return each one's accuracy and the best.

    A checkpoint that has diverged or cannot be read gets a result with `error` set, and the others are still measured.

    Args:
        models: A list, each as for `measure_accuracy`. A cfg stands for each of its checkpoints: the files and
            folders that follow it in this list, and those of `weights`. Any other folder stands for the models in it.
        dataset: A folder or list file of pictures with Darknet labels, a .data file, data.yaml, or COCO annotations.
    """
    if isinstance(models, str | bytes) or not isinstance(models, Sequence) or not models:
        raise OptionError("models must be a list of one or more models")
    return Evaluation(models, as_path("dataset", dataset), options).run()
