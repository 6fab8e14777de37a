"""MODEL PIXELS.npy float16|int8 OUTPUTS.npz, in the simulator. INT8 is calibrated on the same pictures."""

import sys
from pathlib import Path

import cv2
import numpy as np
from rknn.api import RKNN

pixels, is_int8 = np.load(sys.argv[2]), sys.argv[3] == "int8"
for index, picture in enumerate(pixels):
    cv2.imwrite(f"{index}.png", picture[..., ::-1])
Path("calibration.txt").write_text("".join(f"{index}.png\n" for index in range(len(pixels))))

rknn = RKNN()
rknn.config(mean_values=[[0, 0, 0]], std_values=[[255, 255, 255]], target_platform="rk3588")
assert rknn.load_onnx(sys.argv[1]) == 0
assert rknn.build(do_quantization=is_int8, dataset="calibration.txt" if is_int8 else None) == 0
assert rknn.init_runtime() == 0
runs = [rknn.inference([picture[None]], data_format="nhwc") for picture in pixels]
np.savez(sys.argv[4], *map(np.concatenate, zip(*runs, strict=True)))
