"""Box geometry. Boxes are rows of x1, y1, x2, y2 unless said otherwise."""

import numpy as np

from dark2onnx.base.types import Array


def to_corners(centred: Array) -> Array:
    """From rows of centre x, centre y, width and height."""
    centre = centred[:, :2]
    half = centred[:, 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=1)


def iou(boxes: Array, others: Array) -> Array:
    """The intersection over union of each of N boxes with each of M others, as [N, M]."""
    return overlap_of(boxes.T[:, :, None], others.T[:, None, :], None)


def overlap_of(first: Array, second: Array, distance_power: float | None) -> Array:
    """As NmsRule defines it. The four coordinates lie along the first axis, and the other axes broadcast."""
    shared = shared_area(first, second)
    overlap = _ratio(shared, area(first) + area(second) - shared)
    if distance_power is None:
        return overlap
    apart = first - second
    distance = np.square(apart[:2] + apart[2:]) / 4
    diagonal = np.square(np.maximum(first[2:], second[2:]) - np.minimum(first[:2], second[:2]))
    return np.asarray(overlap - _ratio(distance[0] + distance[1], diagonal[0] + diagonal[1]) ** distance_power)


def shared_area(first: Array, second: Array) -> Array:
    """With the coordinates as for `overlap_of`."""
    sides = np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]), 0)
    return np.asarray(sides[0] * sides[1])


def area(corners: Array) -> Array:
    sides = corners[2:] - corners[:2]
    return np.asarray(sides[0] * sides[1])


def _ratio(part: Array, whole: Array) -> Array:
    """Where the whole is nothing, so is the part."""
    return np.asarray(part / np.maximum(whole, 1e-30))


def touching_pairs(boxes: Array, labels: Array, strip: float) -> tuple[Array, Array]:
    """The indices of each pair of boxes that have one label and intersect, with the lower index first.

    Boxes must be finite and not negative. They are swept from left to right in strips of the given height, so the work
    follows the number of neighbours, and not the square of the number of boxes.
    """
    left, top, right, bottom = boxes.T.astype(np.float64)
    first_strips = (top // strip).astype(int)
    box, offset = _ranges((bottom // strip).astype(int) - first_strips + 1)
    strips = first_strips[box] + offset
    # Each label's strips lie end to end on one line.
    starts = (labels[box] * (strips.max(initial=0) + 1) + strips) * (right.max(initial=0) + 1)
    order = np.argsort(starts + left[box], kind="stable")
    box, strips, starts = box[order], strips[order], starts[order]
    ends = np.searchsorted(starts + left[box], starts + right[box])
    entry, offset = _ranges(ends - np.arange(len(box)) - 1)
    one, other = box[entry], box[entry + 1 + offset]
    shared_top = np.maximum(top[one], top[other])
    # A pair counts in the strip in which its intersection begins.
    counts = (shared_top < np.minimum(bottom[one], bottom[other])) & (shared_top // strip == strips[entry])
    return np.minimum(one, other)[counts], np.maximum(one, other)[counts]


def _ranges(lengths: Array) -> tuple[Array, Array]:
    """Each index, as often as its length says, and beside it 0, 1, 2 and so on."""
    lengths = lengths.clip(0)
    index = np.repeat(np.arange(len(lengths)), lengths)
    return index, np.arange(len(index)) - (np.cumsum(lengths) - lengths)[index]
