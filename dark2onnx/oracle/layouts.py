"""What a model should give at each of its outputs, from the network's values."""

from collections.abc import Mapping

import numpy as np

from dark2onnx.ir.network import INPUT, OBJECTNESS, Network
from dark2onnx.ir.ops import Array
from dark2onnx.model.options import Options, Size
from dark2onnx.model.signature import direct_outputs
from dark2onnx.oracle import boxes
from dark2onnx.oracle.resizing import Placement, prepare


def network_input(network: Network, options: Options, fed: Array) -> tuple[Array, Placement | None]:
    """Float images from what the model is fed, and where its pictures lie if the model resizes them."""
    if options.input == "picture" and network.size:
        prepared = [prepare(picture, network.resize, network.size) for picture in fed]
        return np.stack([image for image, _ in prepared]), prepared[0][1]
    return (fed.transpose(0, 3, 1, 2) / np.float32(255) if options.input == "uint8" else fed), None


def needed_values(network: Network, options: Options) -> set[str]:
    tail = [] if options.layout == "raw" else [network.output, *network.side_outputs.values()]
    return {INPUT, *tail, *direct_outputs(network, options).values()}


def frame_of(values: Mapping[str, Array], placement: Placement | None) -> Size:
    """The width and height that output boxes are measured in."""
    return placement.picture if placement else (values[INPUT].shape[-1], values[INPUT].shape[-2])


def model_outputs(
    network: Network, options: Options, values: Mapping[str, Array], placement: Placement | None
) -> dict[str, Array]:
    """By each output's own name, before any renaming."""
    outputs = {role: values[name] for role, name in direct_outputs(network, options).items()}
    if network.task != "detect" or options.layout == "raw":
        return outputs
    frame, items = frame_of(values, placement), []
    gates = values[network.side_outputs[OBJECTNESS]] if OBJECTNESS in network.side_outputs else None
    with np.errstate(all="ignore"):
        for index, result in enumerate(values[network.output]):
            gate = 1 if gates is None else np.float32(options.score_threshold) < gates[index].T
            items.append(_laid_out(network, options, result, gate, frame, placement))
    return {role: np.stack([item[role] for item in items]).astype(np.float32) for role in items[0]} | outputs


def _laid_out(
    network: Network, options: Options, result: Array, gate: Array | int, frame: Size, placement: Placement | None
) -> dict[str, Array]:
    if network.gives_rows:
        corners = placement.restore(result[:, :4]) * (result[:, 4:5] > 0) if placement else result[:, :4]
        return {"output0" if options.layout == "default" else "output": np.hstack([corners, result[:, 4:]])}
    centred, scores = result[:4].T, result[4:].T
    if options.layout == "default":
        if placement:
            centred = (centred - [*placement.origin, 0, 0]) * np.tile(placement.scale, 2)
        return {"output0": np.hstack([centred, scores]).T}
    corners, scores = boxes.to_corners(centred), scores * gate
    corners = placement.restore(corners) if placement else corners
    if options.layout == "boxes-confs":
        return {"boxes": (corners / np.tile(frame, 2))[:, None], "confs": scores}
    if options.layout == "deepstream":
        return {"output": np.column_stack([corners, scores.max(axis=1), scores.argmax(axis=1)])}
    thresholds = (options.score_threshold, options.iou_threshold)
    rows = boxes.suppress(corners, scores, frame, network.nms, *thresholds, options.max_candidates)
    rows = rows[: options.max_detections]
    rows[:, :4] = placement.clip(rows[:, :4]) if placement else rows[:, :4]
    return {"output0": np.pad(rows, ((0, options.max_detections - len(rows)), (0, 0)))}
