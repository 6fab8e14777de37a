"""The error measure: the largest |got − want| / (1 + |want|), with boxes as fractions of the input size."""

from collections.abc import Callable

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import PAST_CANDIDATES, PAST_ROUNDS, PAST_ROWS, TRUNCATED, Arrays, Measure


def error(got: Array, want: Array, unit: float = 1.0) -> float:
    """Infinite for another shape, and for NaN or infinity on either side."""
    if got.shape != want.shape:
        return np.inf
    with np.errstate(all="ignore"):
        largest = float(np.max(np.abs(got - want) / (unit + np.abs(want)), initial=0))
    return np.inf if np.isnan(largest) else largest


def layer_error(got: Array, want: Array) -> float:
    """In units of the layer's RMS where that is above 1: a sum that lands near zero has the rounding of its terms."""
    with np.errstate(all="ignore"):
        return error(got, want, max(1.0, float(np.sqrt(np.square(want, dtype=np.float64).mean()))))


def rms_error(got: Array, want: Array) -> float:
    """For feature maps at reduced precision, where single values near zero say little: ‖got − want‖ / ‖want‖."""
    if got.shape != want.shape:
        return np.inf
    with np.errstate(all="ignore"):
        ratio = float(np.sqrt(np.square(got - want).mean() / (np.square(want).mean() + 1e-6)))
    return np.inf if np.isnan(ratio) else ratio


def _relative(array: Array, frame: Size, axis: int) -> Array:
    """With the first four entries along an axis divided by the frame's size."""
    units = np.ones(array.shape[axis], np.float32)
    units[:4] = np.tile(frame, 2)
    return np.moveaxis(np.moveaxis(array, axis, -1) / units, -1, axis)


def candidates_error(got: Array, want: Array, frame: Size) -> float:
    return error(_relative(got, frame, 1), _relative(want, frame, 1)) if got.shape == want.shape else np.inf


def detections_error(got: Array, want: Array, frame: Size) -> float:
    """For [B, K, 6]. Near-equal scores may swap, so each row is held against the nearest one of the other side."""
    if got.shape != want.shape or not np.isfinite([got, want]).all():
        return np.inf
    worst = error(got[..., 4], want[..., 4])  # both are best first
    for mine, theirs in zip(_relative(got, frame, 2), _relative(want, frame, 2), strict=True):
        mine, theirs = np.unique(mine, axis=0), np.unique(theirs, axis=0)
        for rows, others in ((mine, theirs), (theirs, mine)):
            for row in rows:
                distances = (np.abs(others - row) / (1 + np.abs(row))).max(axis=1)
                # Classes are labels, so 79 is as far from 78 as from 0.
                worst = max(worst, float(np.where(others[:, 5] == row[5], distances, 1).min()))
    return worst


def best_class_error(got: Array, want: Array, frame: Size) -> float:
    """For [B, N, 6], in order."""
    if got.shape != want.shape:
        return np.inf
    other_class = float(np.any(got[..., 5] != want[..., 5]))
    return max(other_class, error(_relative(got, frame, 2), _relative(want, frame, 2)))


MEASURES: dict[Measure, Callable[[Array, Array, Size], float]] = {
    "candidates": candidates_error,
    "rows": lambda got, want, frame: candidates_error(got.swapaxes(1, -1), want.swapaxes(1, -1), frame),
    "ranked": detections_error,
    "best_class": best_class_error,
    "plain": lambda got, want, frame: error(got, want),
}


def output_errors(got: Arrays, want: Arrays, info: ModelInfo, frame: Size) -> dict[str, float]:
    """By role, for the roles in `got`."""
    laid_out = info.layout.by_role(len(info.heads))
    errors = {}
    if TRUNCATED in want:  # format 1 has no such output, so there the oracle says what is cut
        want = _as_truncated({TRUNCATED: want[TRUNCATED], **got}, want, info.plan.for_gpu)
    for role, array in got.items():
        theirs = array.astype(np.float32, copy=False)
        if role in laid_out:
            errors[role] = MEASURES[laid_out[role].measure](theirs, want[role], frame)
        else:
            errors[role] = map_error(theirs, want[role], info, role)
    return errors


def map_error(got: Array, want: Array, info: ModelInfo, role: str) -> float:
    """For an output that holds no boxes."""
    is_exact = not info.plan.number_format.is_reduced or (info.task, role) == ("classify", "output0")
    return error(got, want) if is_exact else rms_error(got, want)


def _as_truncated(got: Arrays, want: Arrays, has_rounds: bool) -> Arrays:
    """The expected outputs, cut to the model's rows wherever it rightly reports that NMS ran out of room."""
    if any(got[role].shape != want[role].shape for role in ("output0", TRUNCATED)):
        return want
    cause = got[TRUNCATED]
    is_given = got["output0"][..., 4] > 0
    has_a_row = is_given[:, :1]
    is_full = is_given[:, -1:]
    is_cut = has_a_row & (
        ((cause == PAST_ROWS) & is_full)
        | ((cause == PAST_CANDIDATES) & (want[TRUNCATED] > 0))
        | ((cause == PAST_ROUNDS) & has_rounds)  # the oracle cannot tell how many are needed
    )
    return {
        **want,
        "output0": np.where((is_cut & ~is_given)[..., None], 0, want["output0"]),
        TRUNCATED: np.where(is_cut, cause, want[TRUNCATED]),
    }
