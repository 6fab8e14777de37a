"""How far a model's answers are from float32's, from 0 to 1: the measure behind --max-loss.

A count of mismatches among a few dozen detections says little: it is often 0 for a model that loses a tenth. How close
the matches are says more. So the loss on new pictures is estimated by counting again with every error magnified, by
more the fewer objects there are.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from math import inf, sqrt

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.conversion.precision.inputs import PictureSet
from dark2onnx.conversion.precision.likeness import count_new_objects
from dark2onnx.conversion.precision.matching import SAME_BOX_IOU, SCORE_GAP, PictureBoxes
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.options import SCORE_THRESHOLD

Values = Mapping[str, Array]

_DOUBT = 4  # errors are magnified by 1 + this / √objects. tools/check_max_loss.py holds it against trained models
OBJECTS_A_PICTURE = 4  # the objects in a picture share its light and blur, so further ones add little evidence
_SAMPLES_A_PICTURE = 20_000  # of the last maps


@dataclass(frozen=True)
class Disagreement:
    """Another model's answers against float32's."""

    distances: Array  # of each detection or best class. Above 1 is a mismatch
    rms_error: float | None = None  # the loss, where there is nothing to count
    detections: int = 0  # in the pictures as they are

    def loss(self, magnified: float = 1) -> float:
        if self.rms_error is not None:
            return self.rms_error * magnified
        return float(np.mean(self.distances * magnified > 1))


class Agreement:
    """Holds float32's answers on a set of pictures.

    For a detector, the loss is the share of both models' detections that have no match in the other. For a classifier
    it is the share of pictures whose best class changes. Where neither applies, or float32 detects nothing, it is the
    relative RMS error of the network's last maps.

    Attributes:
        detections: How many float32 finds in the pictures as they are.
        evidence: How many independent answers there are to compare: objects, or pictures. Objects that
            the `earlier` set has shown do not count.
    """

    def __init__(
        self, network: Network, pictures: PictureSet, reference: Iterable[Values], earlier: "Agreement | None" = None
    ) -> None:
        self._network = network
        self.pictures = pictures
        self._maps, self._boxes = self._answers(reference)
        self._plain_boxes = self._boxes[: len(pictures.pictures)]
        self.detections = sum(item.count for item in self._plain_boxes)
        self.evidence = len(pictures.pictures)
        if self._plain_boxes:
            sets = [earlier, self] if earlier else [self]
            counts = count_new_objects(
                [planes for item in sets for planes in item.pictures.pictures],
                [found.detections for item in sets for found in item._plain_boxes],
            )
            self.evidence = sum(min(count, OBJECTS_A_PICTURE) for count in counts[-len(pictures.pictures) :])
        self._counts_classes = network.task == "classify" and bool(pictures.pictures)

    @property
    def doubt(self) -> float:
        """By how much errors are magnified, to allow for how little was seen."""
        if self.detections or self._counts_classes:
            return 1 + _DOUBT / sqrt(max(self.evidence, 1))
        return 1 + 0.25 / self.pictures.runs  # an RMS error is over thousands of values

    @property
    def score_ranges(self) -> list[tuple[float, float]]:
        return [item.score_range for item in self._boxes]

    def compare(self, runs: Iterable[Values]) -> Disagreement:
        """For the values that another model gives on the same feeds."""
        maps, found = self._answers(runs)
        if not np.isfinite(maps).all():
            return Disagreement(np.empty(0), inf)
        if self.detections:
            pairs = [*zip(found, self._boxes, strict=True), *zip(self._boxes, found, strict=True)]
            distances = np.concatenate([one.distances_to(other) for one, other in pairs])
            return Disagreement(distances, None, sum(item.count for item in found[: len(self.pictures.pictures)]))
        if self._counts_classes:
            return Disagreement(_class_distances(maps, self._maps))
        error = np.linalg.norm(maps - self._maps) / max(float(np.linalg.norm(self._maps)), 1e-30)
        return Disagreement(np.empty(0), float(error))

    def findings(self, other: Disagreement, precision: str) -> dict[str, str]:
        """What was counted, in words."""
        if other.rms_error is not None:
            reason = ", as float32 detects nothing" if self._boxes else ""
            return {"loss": f"{other.rms_error:.1%} RMS error in the last maps{reason}"}
        share = f"{other.loss():.1%}: {np.sum(other.distances > 1)} of {len(other.distances)}"
        if not self.detections:
            return {"loss": f"{share} views get another best class"}
        return {
            "found": f"{self.detections} detections with float32 and {other.detections} with {precision}, in the "
            f"pictures as they are. A score that only crosses {SCORE_THRESHOLD} is no loss",
            "loss": f"{share} detections, of both models in all views, have no box in the other model with their "
            f"class, an IoU above {SAME_BOX_IOU} and a score within {SCORE_GAP}",
        }

    def _answers(self, runs: Iterable[Values]) -> tuple[Array, list[PictureBoxes]]:
        """For each view of each picture: its last maps, and a detector's boxes."""
        maps = []
        found = []
        for row, picture in islice(self._by_picture(runs), self.pictures.runs):
            maps.append(row)
            found += [picture] if picture else []
        return np.stack(maps), found

    def _by_picture(self, runs: Iterable[Values]) -> Iterator[tuple[Array, PictureBoxes | None]]:
        network = self._network
        for values in runs:
            maps = np.hstack([values[name].reshape(len(values[name]), -1) for name in network.last_maps])
            step = 1 if network.task == "classify" else maps.shape[1] // _SAMPLES_A_PICTURE + 1
            for row, result in zip(maps, values[network.output], strict=True):
                frame = values[INPUT].shape[-1], values[INPUT].shape[-2]
                yield row[::step].copy(), PictureBoxes.of(network, result, frame) if network.task == "detect" else None


def _class_distances(got: Array, want: Array) -> Array:
    """For each picture, the largest share of the best class's lead that another class has made up."""
    if want.min() >= 0:  # probabilities
        got = np.log(np.maximum(got, 1e-30))
        want = np.log(np.maximum(want, 1e-30))
    best = want.argmax(axis=1, keepdims=True)
    lead = np.take_along_axis(want, best, 1) - want
    lead_now = np.take_along_axis(got, best, 1) - got
    return np.asarray(((lead - lead_now) / np.maximum(lead, 1e-30)).max(axis=1))
