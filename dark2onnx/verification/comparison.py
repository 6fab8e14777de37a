"""The error measure: the largest |got − want| / (1 + |want|), with boxes as fractions of the input size."""

import numpy as np

from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import Array
from dark2onnx.model.options import Options, Size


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


def output_error(role: str, got: Array, want: Array, network: Network, options: Options, frame: Size) -> float:
    got = got.astype(np.float32, copy=False)
    is_answer = network.task != "features" and role in ("output0", "output", "boxes", "confs")
    if options.precision != "fp32" and not is_answer:
        return rms_error(got, want)
    if network.task != "detect" or role not in ("output0", "output") or got.shape != want.shape:
        return error(got, want)
    if network.gives_rows or options.layout == "nms":
        return detections_error(got, want, frame)
    if options.layout == "deepstream":
        other_class = float(np.any(got[..., 5] != want[..., 5]))
        return max(other_class, error(_relative(got, frame, 2), _relative(want, frame, 2)))
    return candidates_error(got, want, frame)
