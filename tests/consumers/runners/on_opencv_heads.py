"""FEEDS.npy OUTPUTS.npz MODEL [CFG]: every head's rows, as programs for Darknet files ask for them."""

import sys

import cv2
import numpy as np

net = cv2.dnn.readNet(*sys.argv[3:])
names = net.getUnconnectedOutLayersNames()
assert [net.getLayerNames()[index - 1] for index in net.getUnconnectedOutLayers()] == list(names)
runs = []
for fed in np.load(sys.argv[1]):
    net.setInput(fed)
    runs.append([rows.copy() for rows in net.forward(names)])
np.savez(sys.argv[2], *map(np.stack, zip(*runs, strict=True)))
