"""NAME NMS PICTURE: exports one of Ultralytics' detectors with random weights, and saves what predict finds with it."""

import ast
import sys

import cv2
import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.data.augment import LetterBox

name, nms, picture = sys.argv[1], ast.literal_eval(sys.argv[2]), sys.argv[3]
torch.manual_seed(0)
model = YOLO(f"{name}.yaml")
# Fresh statistics give every cell the same score, so take the picture's.
for module in model.model.modules():
    if isinstance(module, torch.nn.BatchNorm2d):
        module.momentum = 1
        torch.nn.init.constant_(module.bias, 1)  # so that activations are nearly linear, and do not amplify rounding
    elif isinstance(module, torch.nn.Conv2d) and module.out_channels == 80 and module.bias is not None:
        module.bias.data += 5  # higher scores
    elif isinstance(module, torch.nn.Conv2d) and module.out_channels == 64 and module.bias is not None:
        module.bias.data = -torch.arange(16.0).repeat(4)  # boxes that fit the picture
pixels = LetterBox((96, 128))(image=cv2.imread(picture))[..., ::-1].copy()
model.model.train()(torch.from_numpy(pixels).permute(2, 0, 1)[None].repeat(2, 1, 1, 1) / 255)
path = model.export(format="onnx", imgsz=(96, 128), simplify=False, nms=nms)
exported = YOLO(path, task="detect")
best = exported.predict(picture, conf=1e-9, verbose=False)[0].boxes.conf
threshold = float(best[9:11].mean())
(result,) = exported.predict(picture, conf=threshold, iou=0.45, verbose=False)
np.savez("found.npz", rows=result.boxes.data.numpy(), threshold=threshold, path=path)
