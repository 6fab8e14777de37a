"""MODEL FEEDS.npy OUTPUT.npy"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

model = Path(sys.argv[1])
subprocess.run([sys.executable, "-m", "onnx2tf", "-i", model, "-o", "litert"], check=True)
interpreter = Interpreter(f"litert/{model.stem}_float32.tflite")
interpreter.allocate_tensors()
(fed,), (given, *_) = interpreter.get_input_details(), interpreter.get_output_details()
outputs = []
for images in np.load(sys.argv[2]):
    interpreter.set_tensor(fed["index"], images.transpose(0, 2, 3, 1))
    interpreter.invoke()
    outputs.append(interpreter.get_tensor(given["index"]))
np.save(sys.argv[3], np.concatenate(outputs))
