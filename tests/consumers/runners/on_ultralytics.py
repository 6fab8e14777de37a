"""MODEL_OR_URL PIXELS.npy BATCH OUTPUT.npz: predict's detections, and the model's own output inside Ultralytics."""

import sys

import numpy as np
from ultralytics import YOLO

model, pixels, batch = YOLO(sys.argv[1], task="detect"), np.load(sys.argv[2]), int(sys.argv[3])
found, outputs = [], []
for start in range(0, len(pixels), batch):
    pictures = [np.ascontiguousarray(item[..., ::-1]) for item in pixels[start : start + batch]]  # it takes BGR
    results = model.predict(pictures, conf=0.25, iou=0.45, device="cpu", verbose=False)
    found += [result.boxes.data.numpy() for result in results]
    output = model.predictor.model(model.predictor.preprocess(pictures))
    outputs.append((output[0] if isinstance(output, list) else output).numpy().copy())
names = [results[0].names[index] for index in range(len(results[0].names))]
np.savez(sys.argv[4], *found, output0=np.concatenate(outputs), names=names)
