"""Brings the stored metadata of an earlier format to the next one."""

from collections.abc import Callable
from typing import Any

Stored = dict[str, Any]  # by key, without the prefix

_RESIZE_STYLES: dict[str, Stored] = {
    "darknet": {},
    "opencv": {"aligned_corners": False},
    "yolov5": {"aligned_corners": False, "fill": 114 / 255, "single_scale": True, "clips_boxes": True},
    "cornernet": {"aligned_corners": False, "fill": 0.0, "clips_boxes": True, "input_grows": True},
}
_FORMAT_1_ROWS = 300


def _from_format_1(stored: Stored) -> None:
    options, network, resize = stored["options"], stored["network"], stored["resize"]
    style = resize.pop("style")
    resize |= _RESIZE_STYLES[style]
    # It did not record whether the user chose the fit.
    stored["source"]["resize"], network["fit_is_assumed"] = resize["fit"], True
    # That option then meant other rules than it does now.
    network["rules_are_chosen"] = stored["source"]["fork"] == "hank-ai"
    detector_kind = "detections" if style == "cornernet" else "candidates"
    network["output_kind"] = detector_kind if network["task"] == "detect" else "values"
    network["boxes_in_picture"] = options["input"] == "picture"
    # It stored defaults as if they were asked for, and options that had no effect.
    if options["max_detections"] == _FORMAT_1_ROWS or options["layout"] not in ("nms", "deepstream"):
        options["max_detections"] = None
    if options["layout"] != "nms":
        options["max_candidates"] = None
    if options["layout"] != "nms" or options["tune"] not in ("cuda", "tensorrt"):
        options["nms_rounds"] = None
    stored["heads"] = []


# By the format that each one reads.
MIGRATIONS: dict[int, Callable[[Stored], None]] = {1: _from_format_1}
