"""All the settings of the NMS in a model of the `nms` layout."""

from dataclasses import dataclass

from dark2onnx.ir.network import Network
from dark2onnx.ir.rules import NmsRule
from dark2onnx.model.plan import BuildPlan, NmsRoom


@dataclass(frozen=True, kw_only=True)
class Nms(NmsRoom):
    rule: NmsRule
    score_threshold: float
    iou_threshold: float

    @classmethod
    def of(cls, network: Network, plan: BuildPlan) -> "Nms":
        return cls(
            rule=network.nms, score_threshold=plan.score_threshold, iou_threshold=plan.iou_threshold, **vars(plan.nms)
        )
