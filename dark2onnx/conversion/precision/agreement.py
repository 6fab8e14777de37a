"""How far a model's answers are from float32's, from 0 to 1: the measure behind --max-loss."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.options import IOU_THRESHOLD, SCORE_THRESHOLD
from dark2onnx.oracle import boxes

Values = Mapping[str, Array]

_SCORE_GAP = 0.1
_SAME_BOX_IOU = 0.5  # as in mAP@0.5
_DETECTIONS_PER_PICTURE = 100
_RIVALS_PER_PICTURE = 1 << 18


@dataclass(frozen=True)
class Sighting:
    """One picture's detections, and the candidates before NMS. Both are rows of box, score and class."""

    detections: Array
    candidates: Array


def _sighting(network: Network, result: Array, images: Array) -> Sighting:
    if network.output_kind == "detections":
        return Sighting(result[result[:, 4] > SCORE_THRESHOLD][:_DETECTIONS_PER_PICTURE], result)
    corners, scores = boxes.to_corners(result[:4].T), result[4:].T
    box, label = np.nonzero(scores > SCORE_THRESHOLD - _SCORE_GAP)
    best = np.argsort(-scores[box, label], kind="stable")[:_RIVALS_PER_PICTURE]
    frame = (images.shape[3], images.shape[2])
    found = boxes.suppress(corners, scores, frame, network.nms, SCORE_THRESHOLD, IOU_THRESHOLD, _DETECTIONS_PER_PICTURE)
    return Sighting(
        found[:_DETECTIONS_PER_PICTURE],
        np.column_stack([corners[box], scores[box, label], label])[best].astype(np.float32),
    )


def _unmatched(detections: Array, candidates: Array) -> int:
    """Candidates count, not only detections: of near-equal boxes, NMS may keep either."""

    def has_twin(row: Array) -> bool:
        alike = candidates[(candidates[:, 5] == row[5]) & (np.abs(candidates[:, 4] - row[4]) <= _SCORE_GAP)]
        return bool((boxes.iou(row[:4], alike[:, :4]) > _SAME_BOX_IOU).any())

    return sum(not has_twin(row) for row in detections)


class Agreement:
    """Holds float32's answers.

    For a detector, the loss is the share of both models' detections that have no twin in the other: the same class, an
    IoU above 0.5 and a score within 0.1. For a classifier it is the share of pictures whose best class changes. Where
    neither applies, or float32 detects nothing, it is the relative RMS error of the network's last maps.
    """

    def __init__(self, network: Network, reference: Iterable[Values]) -> None:
        self._network = network
        self._sightings, self._maps = self._digest(reference)
        self.detections = sum(len(item.detections) for item in self._sightings)

    def _digest(self, runs: Iterable[Values]) -> tuple[list[Sighting], Array]:
        network, sightings, maps = self._network, [], []
        for values in runs:
            if network.task == "detect":
                sightings += [_sighting(network, result, values[INPUT]) for result in values[network.output]]
            ends = [values[name] for name in network.last_maps]
            flat = np.hstack([end.reshape(len(end), -1) for end in ends])
            maps.append(flat[:, :: 1 if network.task == "classify" else flat.shape[1] // 20_000 + 1].copy())
        return sightings, np.concatenate(maps)

    def loss(self, runs: Iterable[Values]) -> float:
        sightings, maps = self._digest(runs)
        if not np.isfinite(maps).all():
            return np.inf
        if self.detections:
            pairs = list(zip(self._sightings, sightings, strict=True))
            lost = sum(
                _unmatched(a.detections, b.candidates) + _unmatched(b.detections, a.candidates) for a, b in pairs
            )
            return lost / (self.detections + sum(len(item.detections) for item in sightings))
        if self._network.task == "classify":
            return float(np.mean(maps.argmax(axis=1) != self._maps.argmax(axis=1)))
        return float(np.linalg.norm(maps - self._maps) / max(float(np.linalg.norm(self._maps)), 1e-30))

    def describe(self, loss: float) -> str:
        if self.detections:
            return f"{loss:.1%} of detections differ from float32's {self.detections}"
        return f"{loss:.1%} of best classes change" if self._network.task == "classify" else f"{loss:.1%} RMS error"
