"""Whether the calibration pictures can support a promise about new ones."""

from collections.abc import Callable
from math import ceil

import numpy as np

from dark2onnx.base.errors import AccuracyError
from dark2onnx.base.spelling import named
from dark2onnx.conversion.precision.agreement import OBJECTS_A_PICTURE, Agreement
from dark2onnx.conversion.precision.inputs import CalibrationInputs
from dark2onnx.ir.network import Network
from dark2onnx.model.options import SCORE_THRESHOLD

# The least that each half needs, times the limit: 5 objects or 12 classified pictures for a limit of 0.05.
_NEEDED = {"detect": 0.25, "classify": 0.6}
_SMALLEST_LIMIT = 0.005


class EvidenceError(AccuracyError):
    """The pictures are too few, or show too little, for any reduced precision."""


def check_evidence(
    network: Network,
    inputs: CalibrationInputs,
    halves: list[Agreement],
    synthetic: Callable[[], Agreement],
    limit: float,
) -> None:
    """A limit of 1 promises nothing, and a flat input has no pictures."""
    if limit >= 1 or network.size is None:
        return
    found = sum(half.detections for half in halves)
    if network.task == "features" or (network.task == "detect" and not found and _is_untrained([*halves, synthetic()])):
        if inputs.count < 2:
            raise _too_little("one picture cannot both calibrate and check", "Add 1 picture", limit)
        return
    needed = ceil(_NEEDED[network.task] / max(limit, _SMALLEST_LIMIT))
    least = min(half.evidence for half in halves) if inputs.count > 1 else 0
    if least >= needed:
        return
    if inputs.are_synthetic:
        count = f"{2 * needed} or more pictures" + (" that show objects," if network.task == "detect" else "")
        raise EvidenceError(
            f"synthetic pictures give too little evidence for {named('max_loss', limit)}. Give {named('calibration')}, "
            f"with {count} like those that the model will see"
        )
    if network.task == "classify":
        cause = f"{2 * needed} different pictures are needed, and there are {inputs.count}"
        raise _too_little(cause, f"Add {2 * needed - inputs.count} pictures", limit)
    cause = (
        f"float32 finds {found if inputs.count > 1 else halves[0].detections} objects in {inputs.count} pictures. "
        f"Each half of them needs {needed}, and one half has {least}. A picture gives at most {OBJECTS_A_PICTURE}, "
        "and an object that stays in its place from frame to frame counts once"
    )
    remedy = f"Add {2 * (needed - least)} pictures that each show an object"
    if least and (total := ceil(inputs.count * needed / least)) <= inputs.most:
        remedy += f", or about {total - inputs.count} like these"
    elif inputs.count == inputs.most:
        remedy += f" in place of others, as only {inputs.most} are read"
    raise _too_little(cause, remedy, limit)


def _too_little(cause: str, remedy: str, limit: float) -> EvidenceError:
    return EvidenceError(
        f"{named('calibration')} has too little evidence for {named('max_loss', limit)}: {cause}. {remedy}"
    )


def _is_untrained(answers: list[Agreement]) -> bool:
    """Whether its scores hardly depend on the picture, so that no picture would give a detection.

    A trained detector's logits span 8 or more, whatever it is shown.
    """
    scores = np.clip([pair for item in answers for pair in item.score_ranges], 1e-30, 0.5)
    low, high, threshold = (np.log(x / (1 - x)) for x in (scores.min(), scores.max(), SCORE_THRESHOLD))
    return bool(high - low < min(threshold - high, 3))
