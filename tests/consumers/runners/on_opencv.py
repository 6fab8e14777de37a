"""MODEL FEEDS.npy OUTPUT.npy"""

import sys

import cv2
import numpy as np

net = cv2.dnn.readNetFromONNX(sys.argv[1])
outputs = []
for fed in np.load(sys.argv[2]):
    net.setInput(fed)
    outputs.append(net.forward().copy())
np.save(sys.argv[3], np.concatenate(outputs))
