"""MODEL FEEDS.npy OUTPUT.npy"""

import sys

import numpy as np
import openvino

model = openvino.Core().compile_model(sys.argv[1], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
np.save(sys.argv[3], np.concatenate([model(fed)[0] for fed in np.load(sys.argv[2])]))
