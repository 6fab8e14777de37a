"""The output layouts: what each gives, how `verify` measures it, and how its boxes are read.

Each entry has a builder in compiler/lowering/layouts.py and its reference in oracle/layouts.py, under the same key.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import flag_of, named
from dark2onnx.base.types import Array
from dark2onnx.ir.rules import OBJECTNESS, OutputKind

LayoutName = Literal["default", "nms", "raw", "boxes-confs", "deepstream", "opencv", "yolov5"]
LayoutKey = tuple[OutputKind, LayoutName]
Arrays = Mapping[str, Array]
# candidates: [B, 4 + C, N]. rows: [B, N, 4 + more]. ranked: [B, K, 6], compared as a set.
# best_class: [B, N, 6], in order. plain: as it is.
Measure = Literal["candidates", "rows", "ranked", "best_class", "plain"]

TRUNCATED = "truncated"
# The values of that output besides 0, which means that nothing is left out, and the option that was too small.
PAST_ROWS = 1
PAST_CANDIDATES = 2
PAST_ROUNDS = 3
TRUNCATION_CAUSES = {PAST_ROWS: "max_detections", PAST_CANDIDATES: "max_candidates", PAST_ROUNDS: "nms_rounds"}


@dataclass(frozen=True)
class Output:
    role: str  # its default name. With {head}, there is one for each head
    shape: str
    meaning: str  # {unit} is where boxes are measured
    measure: Measure = "plain"


@dataclass(frozen=True)
class Boxes:
    """A model's outputs for a batch, as views where that is possible."""

    boxes: Array  # [B, N, 4]
    scores: Array  # [B, N, classes], or [B, N] with `labels`
    labels: Array | None = None  # [B, N]
    centred: bool = False  # centre and size, not corners
    relative: bool = False  # from 0 to 1, not pixels
    objectness: Array | None = None  # [B, N], which must pass the score threshold too
    factor: Array | None = None  # [B, N], by which the scores are still to be multiplied
    truncated: Array | None = None  # [B]: 0, or a key of TRUNCATION_CAUSES where the worst boxes are left out


@dataclass(frozen=True)
class Layout:
    kind: OutputKind
    name: LayoutName
    outputs: tuple[Output, ...] = ()
    # From the outputs by role. None where they do not hold all the boxes.
    read: Callable[[Arrays], Boxes] | None = None
    # The network's values that it gives as they are, beside `outputs`.
    passes_on: Literal["result", "side_outputs", "raw_outputs"] | None = None
    suppresses: bool = False  # NMS is in the graph
    picks_class: bool = False  # by comparing scores, so the least rounding can change the outcome
    by_head: bool = False  # it gives each head's candidates apart, with their objectness
    keeps_factors: bool = False  # it gives objectness and class probabilities, and not their product
    drops_batch_of_one: bool = False
    for_opencv: bool = False  # only OpenCV reads it, so its graph may give up speed elsewhere to suit old versions
    suits_ultralytics: bool = False

    @property
    def key(self) -> LayoutKey:
        return self.kind, self.name

    def by_role(self, heads: int) -> dict[str, Output]:
        return {
            output.role.format(head=head): output
            for output in self.outputs
            for head in range(heads if "{head}" in output.role else 1)
        }


def _read_candidates(outputs: Arrays) -> Boxes:
    rows = outputs["output0"].swapaxes(1, 2)
    objectness = outputs[OBJECTNESS][:, 0] if OBJECTNESS in outputs else None
    return Boxes(rows[..., :4], rows[..., 4:], centred=True, objectness=objectness)


def _read_ranked(outputs: Arrays) -> Boxes:
    rows = outputs["output0" if "output0" in outputs else "output"]
    truncated = outputs[TRUNCATED][:, 0] if TRUNCATED in outputs else None
    return Boxes(rows[..., :4], rows[..., 4], rows[..., 5], truncated=truncated)


def _read_boxes_confs(outputs: Arrays) -> Boxes:
    return Boxes(outputs["boxes"][:, :, 0], outputs["confs"], relative=True)


def _read_yolov5(outputs: Arrays) -> Boxes:
    rows = outputs["output0"]
    return Boxes(rows[..., :4], rows[..., 5:], centred=True, factor=rows[..., 4])


def _read_opencv(outputs: Arrays) -> Boxes:
    import numpy as np  # not at the top, so that --help stays instant

    heads = [array for role, array in outputs.items() if role.startswith("yolo_")]
    rows = np.concatenate([head if head.ndim == 3 else head[None] for head in heads], axis=1)
    return Boxes(rows[..., :4], rows[..., 5:], centred=True, relative=True)


_RANKED = "x1, y1, x2, y2 in {unit}, score, class; best first, then zeros"
_TRUNCATION = ", ".join(f"{code} past {flag_of(name)}" for code, name in TRUNCATION_CAUSES.items())
_TABLE = (
    Layout(
        "candidates",
        "default",
        (
            Output(
                "output0",
                "[B, 4+C, N]",
                "centre x, centre y, w, h in {unit}, then a score per class; needs NMS",
                "candidates",
            ),
        ),
        _read_candidates,
        passes_on="side_outputs",
        suits_ultralytics=True,
    ),
    Layout(
        "candidates",
        "nms",
        (
            Output("output0", "[B, K, 6]", _RANKED, "ranked"),
            Output(TRUNCATED, "[B, 1]", f"0 if nothing is left out; or {_TRUNCATION}"),
        ),
        _read_ranked,
        suppresses=True,
        picks_class=True,
        suits_ultralytics=True,
    ),
    Layout(
        "candidates",
        "deepstream",
        (Output("output", "[B, N, 6]", "x1, y1, x2, y2 in {unit}, best score, class; needs NMS", "best_class"),),
        _read_ranked,
        picks_class=True,
    ),
    Layout(
        "candidates",
        "boxes-confs",
        (
            Output("boxes", "[B, N, 1, 4]", "x1, y1, x2, y2 from 0 to 1; needs NMS"),
            Output("confs", "[B, N, C]", "a score per class"),
        ),
        _read_boxes_confs,
    ),
    Layout(
        "candidates",
        "opencv",
        (
            Output(
                "yolo_{head}",
                "[B, N, 5+C]",
                "centre x, centre y, w, h from 0 to 1, objectness, then a score per class; needs NMS",
            ),
        ),
        _read_opencv,
        by_head=True,
        drops_batch_of_one=True,
        for_opencv=True,
    ),
    Layout(
        "candidates",
        "yolov5",
        (
            Output(
                "output0",
                "[B, N, 5+C]",
                "centre x, centre y, w, h in {unit}, objectness, then a probability per class; needs NMS",
                "rows",
            ),
        ),
        _read_yolov5,
        keeps_factors=True,
    ),
    Layout("candidates", "raw", passes_on="raw_outputs"),
    Layout(
        "detections",
        "default",
        (Output("output0", "[B, K, 6]", f"{_RANKED}; needs soft-NMS", "ranked"),),
        _read_ranked,
        passes_on="side_outputs",
    ),
    Layout(
        "detections",
        "deepstream",
        (Output("output", "[B, K, 6]", f"{_RANKED}; needs soft-NMS", "ranked"),),
        _read_ranked,
    ),
    Layout("detections", "raw", passes_on="raw_outputs"),
    Layout("values", "default", passes_on="result", suits_ultralytics=True),
)
LAYOUTS: dict[LayoutKey, Layout] = {layout.key: layout for layout in _TABLE}


def find_layout(kind: OutputKind, name: LayoutName) -> Layout:
    if (kind, name) in LAYOUTS:
        return LAYOUTS[kind, name]
    if kind == "values":
        raise OptionError(f"{named('layout', name)} is for detectors, and this network has no detection head")
    others = ", ".join(other for other in get_args(LayoutName) if (kind, other) in LAYOUTS)
    raise OptionError(f"{named('layout', name)} does not apply to a network of ranked {kind}. It has {others}")
