"""The two factors of a head's scores, for the layout that keeps them apart."""

from typing import NamedTuple

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.ir import ops
from dark2onnx.ir.network import Network


class ScoreFactors(NamedTuple):
    """Values of the network, for one head."""

    boxes: str  # [4, N]
    objectness: str  # [1, N]. That of a Gaussian head includes its certainty
    probabilities: str | None  # [classes, N]. None where the one class has the probability 1


def score_factors(network: Network) -> list[ScoreFactors]:
    writers = {node.output: node for node in network.nodes}
    found = []
    for head, candidates in zip(network.heads, network.candidates_by_head(), strict=True):
        boxes, scores = writers[candidates].inputs
        if scores == head.objectness:
            found.append(ScoreFactors(boxes, scores, None))
        elif head.objectness and not network.side_outputs and writers[scores].op == ops.Binary("mul"):
            probabilities, objectness = writers[scores].inputs
            found.append(ScoreFactors(boxes, objectness, probabilities))
        else:
            raise OptionError(
                f"{named('layout', 'yolov5')} needs heads with the same classes, each scored as objectness × "
                f"class probability, and {network.layers[head.layer]} is not one"
            )
    return found
