"""MODEL PIXELS.npy OUTPUT.npz: the detections of YOLOv5's own loader and NMS, as its detect.py runs them."""

import sys
from pathlib import Path

import numpy as np
import torch
from yolov5.models.common import DetectMultiBackend
from yolov5.utils.general import non_max_suppression

model = DetectMultiBackend(Path(sys.argv[1]).resolve())  # a bare name would be looked up online
found = []
for pixels in np.load(sys.argv[2]):
    rows = model(torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous().float() / 255)
    found.append(non_max_suppression(rows, conf_thres=0.25, iou_thres=0.45)[0].numpy())
np.savez(sys.argv[3], *found, names=[model.names[index] for index in range(len(model.names))], stride=model.stride)
