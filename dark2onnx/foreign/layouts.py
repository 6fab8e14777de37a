"""The output layouts of other converters. Files declare shapes wrongly or not at all, so only real outputs count."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from dark2onnx.base.errors import ModelError
from dark2onnx.base.types import Array, Size
from dark2onnx.model.layouts import Arrays, LayoutName


@dataclass(frozen=True)
class ScoredBoxes:
    """One picture's boxes before NMS, in the form to which every layout is brought."""

    centres: Array  # [N, 2], in fractions of the input
    sizes: Array  # [N, 2], likewise
    scores: Array  # [N, classes] of objectness × class probability, or [N, 1] of the best with `labels`
    objectness: Array | None = None  # [N, 1], where it is given apart
    labels: Array | None = None  # [N, 1]

    def __len__(self) -> int:
        return len(self.centres)

    def take(self, rows: Array | slice) -> "ScoredBoxes":
        return ScoredBoxes(**{name: part[rows] for name, part in vars(self).items() if part is not None})


@dataclass(frozen=True)
class BoxLayout:
    """A layout of decoded boxes."""

    name: str
    description: str
    # By role, without the batch. A letter is any length, and the role "scores" or else the only one tells the classes.
    shapes: Mapping[str, tuple[int | str, ...]]
    read: Callable[[Arrays, Size], ScoredBoxes]  # one picture's outputs by role, and the input's size
    ours: LayoutName | None  # the layout in which `convert` writes the same


@dataclass(frozen=True)
class MapLayout:
    """A layout with one map for each head, which leaves decoding to its user."""

    name: str
    description: str
    rank: int  # without the batch
    read: Callable[[Array], Array]  # one picture's output, as [anchors × entries, rows, columns]
    ours: LayoutName | None
    squashes_scores: bool = False  # objectness and classes have been through the sigmoid


def _from_centres(boxes: Array, unit: Size, scores: Array, objectness: Array | None = None) -> ScoredBoxes:
    fractions = boxes[:, :4] / np.array(unit * 2, np.float32)
    return ScoredBoxes(fractions[:, :2], fractions[:, 2:], scores, objectness)


def _from_corners(boxes: Array, unit: Size, scores: Array, labels: Array | None = None) -> ScoredBoxes:
    low, high = np.hsplit(boxes[:, :4] / np.array(unit * 2, np.float32), 2)
    return ScoredBoxes((low + high) / 2, high - low, scores, labels=labels)


def _read_yolov5(outputs: Arrays, size: Size) -> ScoredBoxes:
    rows = outputs["output0"]
    return _from_centres(rows, size, rows[:, 4:5] * rows[:, 5:], rows[:, 4:5])


def _read_deepstream(outputs: Arrays, size: Size) -> ScoredBoxes:
    rows = outputs["output"]
    return _from_corners(rows, size, rows[:, 4:5], rows[:, 5:])


BOXES_CONFS = BoxLayout(
    "boxes-confs",
    "[B, N, 1, 4] corners from 0 to 1, and [B, N, C] scores (pytorch-YOLOv4, hank-ai's Darknet)",
    {"boxes": ("N", 1, 4), "confs": ("N", "C")},
    lambda outputs, size: _from_corners(outputs["boxes"][:, 0], (1, 1), outputs["confs"]),
    "boxes-confs",
)
CLASSES_BOXES = BoxLayout(
    "classes-boxes",
    "[N, C] scores, and [N, 4] centres and sizes from 0 to 1 (ultralytics/yolov3)",
    {"classes": ("N", "C"), "boxes": ("N", 4)},
    lambda outputs, size: _from_centres(outputs["boxes"], (1, 1), outputs["classes"]),
    None,
)
DEEPSTREAM = BoxLayout(
    "deepstream",
    "[B, N, 6] corners in pixels, best score and class (DeepStream-Yolo)",
    {"output": ("N", 6)},
    _read_deepstream,
    "deepstream",
)
YOLOV5 = BoxLayout(
    "yolov5",
    "[B, N, 5+C] centres and sizes in pixels, objectness and class probabilities (YOLOv5)",
    {"output0": ("N", "5+C")},
    _read_yolov5,
    "yolov5",
)
DEFAULT = BoxLayout(
    "default",
    "[B, 4+C, N] centres and sizes in pixels, and scores (Ultralytics)",
    {"output0": ("4+C", "N")},
    lambda outputs, size: _from_centres(outputs["output0"].T, size, outputs["output0"][4:].T),
    "default",
)
BOX_LAYOUTS = (BOXES_CONFS, CLASSES_BOXES, DEEPSTREAM, YOLOV5, DEFAULT)

RAW = MapLayout("raw", "[B, anchors × (5+C), rows, columns] for each head (tensorrt_demos)", 3, lambda x: x, "raw")
KERAS = MapLayout(
    "keras",
    "[B, rows, columns, anchors, 5+C] for each head, with scores after the sigmoid (the ONNX model zoo's yolov4)",
    4,
    lambda x: x.reshape(*x.shape[:2], -1).transpose(2, 0, 1),
    None,
    squashes_scores=True,
)
MAP_LAYOUTS = (RAW, KERAS)

_BEFORE_CLASSES = {"C": 0, "4+C": 4, "5+C": 5}


@dataclass(frozen=True)
class BoxReading:
    """One way in which a file's outputs fit a layout."""

    layout: BoxLayout
    names: Mapping[str, str]  # role to output, in the layout's order
    classes: int | None  # None where the shapes do not tell
    has_batch_axis: bool

    def candidates(self, outputs: Arrays, item: int, size: Size) -> ScoredBoxes:
        parts = {
            role: outputs[name][item] if self.has_batch_axis else outputs[name] for role, name in self.names.items()
        }
        with np.errstate(all="ignore"):
            return self.layout.read({role: part.astype(np.float32, copy=False) for role, part in parts.items()}, size)


def box_readings(outputs: Arrays, batch: int) -> Iterator[BoxReading]:
    """Every reading that the outputs' shapes allow. Only their numbers can tell which is meant."""
    # Up to v6.0, YOLOv5 also exports each head's map.
    shapes = {name: array.shape for name, array in outputs.items() if array.ndim != 5}
    for layout in BOX_LAYOUTS:
        if len(shapes) != len(layout.shapes):
            continue
        for names in permutations(shapes):
            for leading in ((batch,), ()) if batch == 1 else ((batch,),):
                patterns = [(*leading, *pattern) for pattern in layout.shapes.values()]
                lengths = _lengths(patterns, [shapes[name] for name in names])
                if lengths is None:
                    continue
                classes = next((lengths[key] - other for key, other in _BEFORE_CLASSES.items() if key in lengths), None)
                if classes is None or classes > 0:
                    yield BoxReading(layout, dict(zip(layout.shapes, names, strict=True)), classes, bool(leading))


def _lengths(patterns: list[tuple[int | str, ...]], shapes: list[tuple[int, ...]]) -> dict[str, int] | None:
    """What each letter stands for, or None if the shapes do not fit."""
    lengths: dict[str, int] = {}
    for pattern, shape in zip(patterns, shapes, strict=True):
        if len(pattern) != len(shape) or 0 in shape:
            return None
        for wanted, length in zip(pattern, shape, strict=True):
            if length != (wanted if isinstance(wanted, int) else lengths.setdefault(wanted, length)):
                return None
    return lengths


def map_layout(outputs: Arrays, batch: int) -> MapLayout | None:
    for layout in MAP_LAYOUTS:
        if all(array.shape[:1] == (batch,) and array.ndim == 1 + layout.rank for array in outputs.values()):
            return layout
    return None


def unknown_layout(outputs: Arrays, reason: str = "its outputs are in no known layout") -> ModelError:
    found = "; ".join(f"{name} {list(array.shape)}" for name, array in list(outputs.items())[:6])
    known = "".join(f"\n  {layout.name}: {layout.description}" for layout in (*BOX_LAYOUTS, *MAP_LAYOUTS))
    return ModelError(f"this model has no dark2onnx metadata, and {reason}: {found}. The known layouts are{known}")
