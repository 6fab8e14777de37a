"""The options that several commands share, and their usual values."""

from typing import Literal

InputKind = Literal["float", "uint8", "picture"]

SCORE_THRESHOLD = 0.25
LOWEST_SCORE = 0.005  # that counts towards Darknet's mAP
IOU_THRESHOLD = 0.45
NMS_ROWS = 300  # in the output of --layout nms, unless --max-detections is given
MOST_NMS_CANDIDATES = 32768
