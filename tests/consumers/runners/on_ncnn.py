"""MODEL FEEDS.npy OUTPUT.npy"""

import subprocess
import sys
from pathlib import Path

import ncnn
import numpy as np
from pnnx import EXEC_PATH

model = Path(sys.argv[1])
subprocess.run([EXEC_PATH, model, "fp16=0"], check=True)
net = ncnn.Net()
net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_fp16_packed = net.opt.use_bf16_storage = False
assert net.load_param(str(model.with_suffix(".ncnn.param"))) == 0
assert net.load_model(str(model.with_suffix(".ncnn.bin"))) == 0
outputs = []
for (fed,) in np.load(sys.argv[2]):
    extractor = net.create_extractor()
    extractor.input("in0", ncnn.Mat(fed).clone())
    status, output = extractor.extract("out0")
    assert status == 0
    outputs.append(np.array(output))
np.save(sys.argv[3], np.stack(outputs))
