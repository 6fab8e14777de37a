"""Which repository trained a pickled model, and what its scripts do around the network."""

from dataclasses import dataclass, replace

from dark2onnx.frontends.torch.checkpoint import Module
from dark2onnx.frontends.torch.rules import BEST_CLASS_NMS, LETTERBOX
from dark2onnx.frontends.yolov5 import relatives
from dark2onnx.frontends.yolov5.part import class_of
from dark2onnx.ir.rules import NmsRule, OneClass, ResizeRule


@dataclass(frozen=True)
class Repository:
    name: str
    family: str
    resize: ResizeRule = LETTERBOX
    nms: NmsRule = BEST_CLASS_NMS
    trusts_anchor_grid: bool = True  # YOLOv5 has decoded with `anchors` since v6.0, also in older files
    one_class: OneClass | None = "product"  # its score for a single class, or None where that is not known


YOLOV5 = Repository("YOLOv5", "yolov5", trusts_anchor_grid=False)
_ULTRALYTICS = replace(YOLOV5, name="Ultralytics YOLO")
_CLASSIFIER = Repository(
    "YOLOv5 classifier", "yolov5", ResizeRule("crop", aligned_corners=False, crops_first=True), NmsRule()
)
_YOLOV7 = Repository("YOLOv7", "yolov7", one_class="objectness")
_BY_BLOCKS = (
    (Repository("YOLOv5-Lite", "yolov5-lite"), relatives.YOLOV5_LITE),
    (
        Repository("ScaledYOLOv4", "scaled-yolov4", replace(LETTERBOX, pad_multiple=128), NmsRule()),
        relatives.SCALED_YOLOV4,
    ),
    # YOLOR and many forks of YOLOv5 have these too, and multiply by a single class.
    (replace(_YOLOV7, name="YOLO with YOLOv7's blocks", one_class=None), relatives.YOLOV7),
)


def identify(model: Module) -> tuple[Repository, str]:
    """The repository, and the evidence for it. They all use the same module names, so their parts must tell."""
    classes = {class_of(module) for module in model.walk()}
    if "Classify" in classes:
        return _CLASSIFIER, "it ends in Classify"
    if "traced" in model.attributes:
        return _YOLOV7, "its model has YOLOv7's attribute `traced`"
    for repository, blocks in _BY_BLOCKS:
        if own := classes & blocks.keys():
            return repository, f"it has {min(own)}"
    is_v5 = any(name.startswith(("C3", "BottleneckCSP")) for name in classes)
    return YOLOV5 if is_v5 else _ULTRALYTICS, "it has only that repository's blocks"
