"""The settings of the NMS in a model of the `nms` layout, with their defaults filled in."""

from dataclasses import dataclass

from dark2onnx.ir.network import Network
from dark2onnx.ir.rules import NmsRule
from dark2onnx.model.options import MOST_NMS_CANDIDATES, NMS_ROWS, Options

_ROUNDS = 12


@dataclass(frozen=True)
class Nms:
    rule: NmsRule
    score_threshold: float
    iou_threshold: float
    rows: int
    candidates: int
    rounds: int | None  # unrolled, with every shape fixed. None is a Loop, sized to the pairs that pass

    @classmethod
    def of(cls, network: Network, options: Options) -> "Nms":
        usual_candidates = _fixed_room(network, options) if options.for_gpu else MOST_NMS_CANDIDATES
        return cls(
            network.nms,
            options.score_threshold,
            options.iou_threshold,
            rows=options.max_detections or network.nms.limit or NMS_ROWS,
            candidates=options.max_candidates or usual_candidates,
            rounds=(options.nms_rounds or _ROUNDS) if options.for_gpu else None,
        )


def _fixed_room(network: Network, options: Options) -> int:
    """The work grows with the square of this, so it follows the number of boxes, and with it the network's own work."""
    sixteenth = network.shapes[network.output][1] // 16
    room = 2048 if options.score_threshold < 0.1 else min(max(sixteenth - sixteenth % 128, 256), 1024)
    return max(room, options.max_detections or 0)
