"""Corner pooling and the pairing of corners."""

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.ir import ops


def corner_pool(op: ops.CornerPool, x: Array) -> Array:
    axis = 2 if op.direction in ("top", "bottom") else 3
    if op.direction in ("bottom", "right"):
        return np.maximum.accumulate(x, axis)
    return np.flip(np.maximum.accumulate(np.flip(x, axis), axis), axis)


def _best_corners(count: int, peaks: Array, tags: Array, offsets: Array) -> tuple[Array, ...]:
    """Score, class, cell (x, y), point (x, y) and tag of each."""
    label, row, column = np.unravel_index(np.argsort(-peaks, axis=None, kind="stable")[:count], peaks.shape)
    cell = np.stack([column, row], axis=1).astype(np.float32)
    return peaks[label, row, column], label, cell, cell + offsets[:, row, column].T, tags[0, row, column]


def pair_corners(op: ops.PairCorners, *inputs: Array) -> Array:
    *maps, images = inputs
    cells = np.array(maps[0].shape[:1:-1])
    result = np.zeros((len(images), op.kept, 6), np.float32)
    first, second = np.indices((op.corners, op.corners)).reshape(2, -1)
    for item, rows in enumerate(result):
        top_left, bottom_right = (_best_corners(op.corners, *(x[item] for x in maps[side::2])) for side in (0, 1))
        score_a, label_a, cell_a, point_a, tag_a = (field[first] for field in top_left)
        score_b, label_b, cell_b, point_b, tag_b = (field[second] for field in bottom_right)
        valid = (label_a == label_b) & (np.abs(tag_a - tag_b) <= op.tag_distance) & (point_b >= point_a).all(axis=1)
        valid &= score_a + score_b > 0
        if op.no_border:
            valid &= (cell_a > 0).all(axis=1) & (cell_b < cells - 1).all(axis=1)
        scale = images.shape[:1:-1] / cells
        pairs = np.column_stack([point_a * scale, point_b * scale, (score_a + score_b) / 2, label_a])[valid]
        best = pairs[np.argsort(-pairs[:, 4], kind="stable")[: op.kept]]
        rows[: len(best)] = best
    return result
