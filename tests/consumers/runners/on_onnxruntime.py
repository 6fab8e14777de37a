"""MODEL FEEDS.npy OUTPUT.npy"""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
np.save(sys.argv[3], np.concatenate([session.run(None, {"images": fed})[0] for fed in np.load(sys.argv[2])]))
