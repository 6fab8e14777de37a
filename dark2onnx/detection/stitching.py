"""From the detections in a picture's tiles to the picture's own, in which each object is found once, and whole.

A box that reaches an inner edge of its tile is a piece. It yields to a whole box that holds it, or else joins the
pieces that neighbouring tiles have of the same object. NMS between the views then removes what was seen twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.detection.decoding import Decoder, Found
from dark2onnx.vision.boxes import area, overlap_of, shared_area, touching_pairs
from dark2onnx.vision.nms import settle

_EDGE = 0.03  # a box reaches an edge if it comes within this share of the tile's side
_HELD = 0.75  # the share of a piece that lies in a box which holds it
_HOLDER_SCORE = 0.5  # a box holds no piece unless it has this share of the piece's score
_SAME_OBJECT = 0.5  # the least IoU of two pieces, within the overlap of their tiles
_LONE_PIECE_SCORE = 0.4  # the share of its score that a piece keeps if no other view confirms it


@dataclass(frozen=True)
class _Sightings:
    """A row for each detection of each view. Boxes and regions are in the picture's pixels."""

    boxes: Array
    scores: Array
    class_ids: Array
    labels: Array  # equal for boxes that can be the same object
    views: Array
    regions: Array
    is_piece: Array

    def take(self, chosen: Array) -> "_Sightings":
        return _Sightings(*(getattr(self, column.name)[chosen] for column in fields(self)))

    def pairs(self) -> tuple[Array, Array]:
        """The rows of each two boxes that touch and can be the same object, the earlier one first."""
        tile_height = (self.regions[:, 3] - self.regions[:, 1]).min()
        return touching_pairs(self.boxes, self.labels, strip=tile_height / 2)

    def pairs_across_views(self) -> tuple[Array, Array]:
        """As `pairs`, in both orders."""
        first, second = self.pairs()
        apart = self.views[first] != self.views[second]
        return np.concatenate([first[apart], second[apart]]), np.concatenate([second[apart], first[apart]])

    def is_held(self, rows: Array, holders: Array) -> Array:
        pieces = self.boxes[rows].T
        return np.asarray(self.is_piece[rows] & (shared_area(pieces, self.boxes[holders].T) > _HELD * area(pieces)))


def stitch(parts: Sequence[Found], regions: Array, decoder: Decoder) -> Found:
    """`parts` has the detections in each of the `regions`, in its own pixels. The first region is the whole picture."""
    found = Found.joined(parts)
    if not len(found.scores):
        return found
    views = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    own = regions[views].astype(np.float32)
    lowest, highest = _bounds(own)
    boxes = (found.boxes + lowest).clip(lowest, highest)
    reaches_inner_edge = (own != regions[0]) & (np.abs(boxes - own) <= _EDGE * (highest - lowest))
    is_piece = reaches_inner_edge.any(axis=1)
    seen = _Sightings(boxes, found.scores, found.class_ids, decoder.rivals(found), views, own, is_piece)
    seen = _without_repeats(_joined(_without_held_pieces(seen)), decoder.iou_threshold)
    return decoder.passing(Found(seen.boxes, seen.scores, seen.class_ids)).take(slice(decoder.limit))


def _bounds(regions: Array) -> tuple[Array, Array]:
    """For clipping boxes to regions."""
    return np.tile(regions[:, :2], 2), np.tile(regions[:, 2:], 2)


def _without_held_pieces(seen: _Sightings) -> _Sightings:
    rows, holders = seen.pairs_across_views()
    is_credible = ~seen.is_piece[holders] & (seen.scores[holders] > _HOLDER_SCORE * seen.scores[rows])
    stays = np.ones(len(seen.scores), bool)
    stays[rows[is_credible & seen.is_held(rows, holders)]] = False
    return seen.take(stays)


def _joined(seen: _Sightings) -> _Sightings:
    """The pieces of an object become one, with the box around them all and the best one's class and score."""
    seen = seen.take(np.argsort(-seen.scores, kind="stable"))
    rows, partners = _partners(seen)
    own = np.arange(len(seen.scores))
    best = own.copy()  # for each piece, the best one that a chain of partners leads to
    while (best[partners] < best[rows]).any():
        np.minimum.at(best, rows, best[partners])
    boxes = seen.boxes.copy()
    np.minimum.at(boxes[:, :2], best[rows], seen.boxes[rows, :2])
    np.maximum.at(boxes[:, 2:], best[rows], seen.boxes[rows, 2:])
    is_lone = seen.is_piece.copy()
    is_lone[rows] = False
    scores = np.where(is_lone, seen.scores * np.float32(_LONE_PIECE_SCORE), seen.scores)
    return replace(seen, boxes=boxes, scores=scores).take(best == own)


def _partners(seen: _Sightings) -> tuple[Array, Array]:
    """Pairs of pieces, in both orders. Each is the other's best match in its tile, so that neighbours stay apart."""
    rows, others = seen.pairs_across_views()
    are_pieces = seen.is_piece[rows] & seen.is_piece[others]
    rows, others = rows[are_pieces], others[are_pieces]
    in_other_tile = seen.boxes[rows].clip(*_bounds(seen.regions[others]))
    in_own_tile = seen.boxes[others].clip(*_bounds(seen.regions[rows]))
    agreement = overlap_of(in_other_tile.T, in_own_tile.T, None)
    ranked = np.argsort(-agreement, kind="stable")[: np.count_nonzero(agreement > _SAME_OBJECT)]
    rows, others = rows[ranked], others[ranked]
    _, first_in_tile = np.unique(rows * (seen.views.max() + 1) + seen.views[others], return_index=True)
    rows, others = rows[first_in_tile], others[first_in_tile]
    count = len(seen.scores)
    is_mutual = np.isin(rows * count + others, others * count + rows)
    return rows[is_mutual], others[is_mutual]


def _without_repeats(seen: _Sightings, iou_threshold: float) -> _Sightings:
    """Greedy NMS, best first. Two whole boxes of one view have passed the model's own NMS already."""
    seen = seen.take(np.argsort(-seen.scores, kind="stable"))
    better, worse = seen.pairs()
    are_apart = seen.views[better] != seen.views[worse]
    overlaps = overlap_of(seen.boxes[better].T, seen.boxes[worse].T, None) > iou_threshold
    is_repeat = overlaps & (are_apart | seen.is_piece[better] | seen.is_piece[worse])
    is_repeat |= are_apart & seen.is_held(worse, better)
    stays = np.ones(len(seen.scores), bool)
    settle(stays, better[is_repeat], worse[is_repeat])
    return seen.take(stays)
