"""Brings the stored metadata of an earlier format to the next one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import onnx

from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo

Stored = dict[str, Any]  # by key, without the prefix

_RESIZE_STYLES: dict[str, Stored] = {
    "darknet": {},
    "opencv": {"aligned_corners": False},
    "yolov5": {"aligned_corners": False, "fill": 114 / 255, "single_scale": True, "clips_boxes": True},
    "cornernet": {"aligned_corners": False, "fill": 0.0, "clips_boxes": True, "input_grows": True},
}
_ROWS = 300
_LAYOUT_SCOPE = "output/"  # starts the name of every node that a layout added
_GATE = "decode/LowestObjectness"


@dataclass(frozen=True, kw_only=True)
class Format1Info(ModelInfo):
    """Format 1 did not record whether the user chose the fit, and its fork hank-ai meant other rules than today's."""

    @property
    def notes(self) -> list[str]:
        note = "this model has the resize and NMS rules that the fork hank-ai meant in 0.1.0. Convert it again"
        return [note] if self.source.fork == "hank-ai" else []

    def with_chosen_rules(self, network: Network) -> Network:
        if self.source.fork == "hank-ai":
            return replace(network, resize=self.resize, nms=self.nms)
        # With the same cfg, another fit can only have been chosen.
        has_same_cfg = self.source.hashes.get("cfg") == network.source.hashes.get("cfg")
        return super().with_chosen_rules(network) if has_same_cfg else network


def _from_format_1(stored: Stored, _: onnx.GraphProto) -> None:
    options = stored["options"]
    network = stored["network"]
    resize = stored["resize"]
    style = resize.pop("style")
    resize |= _RESIZE_STYLES[style]
    stored["source"]["resize"] = resize["fit"]
    detector_kind = "detections" if style == "cornernet" else "candidates"
    network["output_kind"] = detector_kind if network["task"] == "detect" else "values"
    network["boxes_in_picture"] = options["input"] == "picture"
    # It stored defaults as if they were asked for, and options that had no effect.
    if options["max_detections"] == _ROWS or options["layout"] not in ("nms", "deepstream"):
        options["max_detections"] = None
    if options["layout"] != "nms":
        options["max_candidates"] = None
    if options["layout"] != "nms" or options["tune"] not in ("cuda", "tensorrt"):
        options["nms_rounds"] = None
    stored["heads"] = []


def _from_format_2(stored: Stored, graph: onnx.GraphProto) -> None:
    """It stored the request, and not the plan. Of the passes, it recorded only those that tuning chose."""
    options = stored["options"]
    tuning = stored.get("tuning") or {}
    tuning["rewrites"] = {name: setting for name, setting in tuning.get("rewrites", {}).items() if setting}
    if stored["network"]["task"] == "classify" and options["score_threshold"] == 0.25:  # which stood for none
        options["score_threshold"] = 0.0
    for_gpu = options["tune"] in ("cuda", "tensorrt")
    if for_gpu:
        usual_provider = options["tune"]
    else:
        usual_provider = "cpu" if options["tune"] == "cpu" or options["precision"] == "int8" else None
    stored["plan"] = {
        "provider": tuning.get("provider") or usual_provider,
        "for_gpu": for_gpu,
        "rewrites": tuning["rewrites"],
    }
    if options["layout"] == "nms":
        stored["plan"]["nms"] = {
            "rows": options["max_detections"] or _ROWS,
            "candidates": options["max_candidates"] or (_fixed_room(stored) if for_gpu else 32768),
            "rounds": (options["nms_rounds"] or 12) if for_gpu else None,
        }
    # A layout's nodes split the candidates, and compare a tree head's objectness.
    if options["layout"] != "default" and (candidates := _read_by_layout(graph, "Split", "Slice")):
        stored["network"]["inner"] = {
            "candidates": candidates,
            "objectness": _read_by_layout(graph, "Greater"),
            "gate": _GATE if any(tensor.name == _GATE for tensor in graph.initializer) else None,
        }


def _fixed_room(stored: Stored) -> int:
    """The candidates that a GPU tuning had room for by default."""
    _, height, width = stored["network"]["input_shape"]
    boxes = sum(
        len(head["anchors"]) * round(width / head["stride"]) * round(height / (head.get("stride_y") or head["stride"]))
        for head in stored["heads"]
        if head["stride"]
    )
    room = 2048 if stored["options"]["score_threshold"] < 0.1 else min(max(boxes // 16 // 128 * 128, 256), 1024)
    return max(room, int(stored["options"]["max_detections"] or 0))


def _read_by_layout(graph: onnx.GraphProto, *operators: str) -> str | None:
    """The network's tensor that one of the layout's nodes of these kinds reads."""
    from_network = {name for node in graph.node if not node.name.startswith(_LAYOUT_SCOPE) for name in node.output}
    readers = [node for node in graph.node if node.name.startswith(_LAYOUT_SCOPE) and node.op_type in operators]
    return next((name for node in readers for name in node.input if name in from_network), None)


# By the format that each one reads.
MIGRATIONS: dict[int, Callable[[Stored, onnx.GraphProto], None]] = {1: _from_format_1, 2: _from_format_2}
