"""Tells which calibration pictures repeat others, as copies and the frames of a video do."""

from collections.abc import Sequence

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.conversion.precision.matching import SAME_BOX_IOU
from dark2onnx.vision.boxes import iou

_CELLS = 16  # along each side of a thumbnail
# Correlations of thumbnails. Unrelated photos stay under 0.75, and one that moves by 1% stays above 0.96.
_SAME_SCENE = 0.9
_SAME_PICTURE = 0.995


def without_near_copies(pictures: Sequence[Array]) -> list[Array]:
    is_copy = _correlations(pictures) > _SAME_PICTURE
    kept: list[int] = []
    for index in range(len(pictures)):
        if not is_copy[index, kept].any():
            kept.append(index)
    return [pictures[index] for index in kept]


def in_halves(pictures: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """Scenes go to the halves in turn. At most one is in both, cut into its earlier and its later pictures."""
    scenes = _scenes(pictures)
    firsts = sorted(set(scenes))
    ordered = [
        planes
        for first in (*firsts[::2], *firsts[1::2])
        for planes, scene in zip(pictures, scenes, strict=True)
        if scene == first
    ]
    middle = (len(ordered) + 1) // 2
    return ordered[:middle], ordered[middle:]


def count_new_objects(pictures: Sequence[Array], detections: Sequence[Array]) -> list[int]:
    """For each picture, how many of its detections no earlier picture of its scene has in the same place.

    A fixed camera shows one scene, in which a parked car counts once, and each passer-by counts too.
    """
    seen: dict[int, Array] = {}
    counts = []
    for scene, rows in zip(_scenes(pictures), detections, strict=True):
        earlier = seen.get(scene, rows[:0])
        is_same = (iou(rows[:, :4], earlier[:, :4]) > SAME_BOX_IOU) & (rows[:, 5:] == earlier[:, 5])
        new = rows[~is_same.any(axis=1)]
        seen[scene] = np.concatenate([earlier, new])
        counts.append(len(new))
    return counts


def _scenes(pictures: Sequence[Array]) -> list[int]:
    """For each picture, the index of its scene's first. Any earlier picture can link it, so a pan is one scene."""
    scenes: list[int] = []
    for index, is_alike in enumerate(_correlations(pictures) > _SAME_SCENE):
        scenes.append(min((scenes[earlier] for earlier in np.flatnonzero(is_alike[:index])), default=index))
    return scenes


def _correlations(pictures: Sequence[Array]) -> Array:
    thumbnails = np.stack([_thumbnail(planes) for planes in pictures])
    return np.asarray(thumbnails @ thumbnails.T)


def _thumbnail(planes: Array) -> Array:
    """As a unit vector, so that brightness and contrast do not count. A flat picture gives zeros."""
    cells = planes.astype(np.float32)
    for axis in (1, 2):
        parts = np.array_split(cells, min(_CELLS, cells.shape[axis]), axis)
        cells = np.stack([part.mean(axis) for part in parts], axis)
    cells -= cells.mean(axis=(1, 2), keepdims=True)
    return cells.ravel() / max(float(np.linalg.norm(cells)), 1e-3)
