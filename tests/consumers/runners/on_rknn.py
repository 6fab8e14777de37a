"""MODEL FEEDS.npy OUTPUT.npy"""

import sys

import numpy as np
from rknn.api import RKNN

rknn = RKNN()
rknn.config(target_platform="rk3588")
assert rknn.load_onnx(sys.argv[1]) == 0
assert rknn.build(do_quantization=False) == 0
assert rknn.init_runtime() == 0
np.save(sys.argv[3], np.concatenate([rknn.inference([fed], data_format="nchw")[0] for fed in np.load(sys.argv[2])]))
