"""What a model should give at each output of the layouts in model/layouts.py, from the network's values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.ir.rules import OBJECTNESS
from dark2onnx.model.factors import score_factors
from dark2onnx.model.layouts import PAST_CANDIDATES, PAST_ROWS, TRUNCATED, LayoutKey
from dark2onnx.model.nms import Nms
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.signature import direct_outputs, layout_of, layout_values
from dark2onnx.oracle import boxes
from dark2onnx.oracle.resizing import Placement, prepare

Outputs = dict[str, Array]  # by role


def network_input(network: Network, plan: BuildPlan, fed: Array) -> tuple[Array, Placement | None]:
    """Float images from what the model is fed, and where its pictures lie if the model resizes them."""
    if plan.input == "picture" and network.size:
        prepared = [prepare(picture, network.resize, network.size) for picture in fed]
        return np.stack([image for image, _ in prepared]), prepared[0][1]
    return (fed.transpose(0, 3, 1, 2) / np.float32(255) if plan.input == "uint8" else fed), None


def needed_values(network: Network, plan: BuildPlan) -> set[str]:
    return {INPUT, *layout_values(network, plan), *direct_outputs(network, plan).values()}


def frame_of(values: Mapping[str, Array], placement: Placement | None) -> Size:
    """The width and height that output boxes are measured in."""
    return placement.picture if placement else (values[INPUT].shape[-1], values[INPUT].shape[-2])


def model_outputs(
    network: Network, plan: BuildPlan, values: Mapping[str, Array], placement: Placement | None
) -> Outputs:
    outputs = {role: values[name] for role, name in direct_outputs(network, plan).items()}
    layout = layout_of(network, plan)
    if not layout.outputs:
        return outputs
    frame = frame_of(values, placement)
    names = layout_values(network, plan)
    items = []
    with np.errstate(all="ignore"):
        for index in range(len(values[names[0]])):
            own = {name: values[name][index] for name in names}
            items.append(REFERENCES[layout.key](_BatchItem(network, plan, own, frame, placement)))
    laid_out = {role: np.stack([item[role] for item in items]).astype(np.float32) for role in items[0]}
    if layout.drops_batch_of_one and plan.batch == 1:
        laid_out = {role: array[0] for role, array in laid_out.items()}
    return laid_out | outputs


@dataclass(frozen=True)
class _BatchItem:
    """One item of a batch."""

    network: Network
    plan: BuildPlan
    values: Mapping[str, Array]
    frame: Size
    placement: Placement | None

    def by_box(self, value: str) -> tuple[Array, Array]:
        """Centres with sizes [N, 4], and scores [N, C]."""
        centred = self.values[value][:4].T
        scores = self.values[value][4:].T
        if self.placement:
            centred = (centred - [*self.placement.origin, 0, 0]) * np.tile(self.placement.scale, 2)
        return centred.astype(np.float32), scores

    def corners_and_scores(self) -> tuple[Array, Array]:
        centred, scores = self.by_box(self.network.output)
        if OBJECTNESS in self.network.side_outputs:
            objectness = self.values[self.network.side_outputs[OBJECTNESS]].T
            scores = np.where(objectness > np.float32(self.plan.score_threshold), scores, 0)
        return boxes.to_corners(centred), scores


def _default(picture: _BatchItem) -> Outputs:
    return {"output0": np.hstack(picture.by_box(picture.network.output)).T}


def _nms(picture: _BatchItem) -> Outputs:
    """The whole result as far as the rows go, and which room, if any, is too small for it."""
    nms = Nms.of(picture.network, picture.plan)
    (corners, scores) = picture.corners_and_scores()
    # Darknet gives equal scores no order. In a model, that of the box with the better best score comes first.
    order = np.argsort(-scores.max(axis=1), kind="stable")
    found = boxes.suppress(
        corners[order], scores[order], picture.frame, nms.rule, nms.score_threshold, nms.iou_threshold, nms.rows + 1
    )
    rows = found[: nms.rows]
    if picture.placement:
        rows[:, :4] = picture.placement.clip(rows[:, :4])
    cause = 0
    if len(found) > nms.rows:
        cause = PAST_ROWS
    elif boxes.eligible(scores, nms.rule, nms.score_threshold).sum() > nms.candidates:
        cause = PAST_CANDIDATES
    return {"output0": np.pad(rows, ((0, nms.rows - len(rows)), (0, 0))), TRUNCATED: np.array([cause])}


def _deepstream(picture: _BatchItem) -> Outputs:
    corners, scores = picture.corners_and_scores()
    return {"output": np.column_stack([corners, scores.max(axis=1), scores.argmax(axis=1)])}


def _boxes_confs(picture: _BatchItem) -> Outputs:
    corners, scores = picture.corners_and_scores()
    return {"boxes": (corners / np.tile(picture.frame, 2))[:, None], "confs": scores}


def _opencv(picture: _BatchItem) -> Outputs:
    network = picture.network
    outputs = {}
    for index, (head, value) in enumerate(zip(network.heads, network.candidates_by_head(), strict=True)):
        centred, scores = picture.by_box(value)
        rows = np.hstack([centred / np.tile(picture.frame, 2), picture.values[str(head.objectness)].T, scores])
        by_anchor = np.split(rows, len(head.anchors))
        outputs[f"yolo_{index}"] = np.stack(by_anchor, axis=1).reshape(rows.shape)
    return outputs


def _yolov5(picture: _BatchItem) -> Outputs:
    heads = []
    for factors in score_factors(picture.network):
        objectness = picture.values[factors.objectness].T
        probabilities = picture.values[factors.probabilities].T if factors.probabilities else np.ones_like(objectness)
        heads.append(np.hstack([picture.by_box(factors.boxes)[0], objectness, probabilities]))
    return {"output0": np.vstack(heads)}


def _detections(picture: _BatchItem) -> Array:
    rows = picture.values[picture.network.output]
    if picture.placement is None:
        return rows
    return np.hstack([np.where(rows[:, 4:5] > 0, picture.placement.restore(rows[:, :4]), 0), rows[:, 4:]])


REFERENCES: dict[LayoutKey, Callable[[_BatchItem], Outputs]] = {
    ("candidates", "default"): _default,
    ("candidates", "nms"): _nms,
    ("candidates", "deepstream"): _deepstream,
    ("candidates", "boxes-confs"): _boxes_confs,
    ("candidates", "opencv"): _opencv,
    ("candidates", "yolov5"): _yolov5,
    ("detections", "default"): lambda picture: {"output0": _detections(picture)},
    ("detections", "deepstream"): lambda picture: {"output": _detections(picture)},
}
