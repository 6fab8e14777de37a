"""How YOLOv5, and the ports of Darknet that it grew out of, resize pictures and suppress boxes."""

from dark2onnx.ir.rules import NmsRule, ResizeRule

LETTERBOX = ResizeRule("letterbox", aligned_corners=False, fill=114 / 255, single_scale=True, clips_boxes=True)
BEST_CLASS_NMS = NmsRule(best_class_only=True)
