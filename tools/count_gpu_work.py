"""Count what one run asks of a GPU, with ONNX Runtime's real CUDA provider over stand-in libraries. Nothing is timed.

    python tests/gpu/run.py cuda -- python tools/count_gpu_work.py yolov4.cfg --peer other.onnx

A peer's file runs in a default session. Ours runs channels-last with its biases fused, and is counted with no CUDA
graph, which would turn all of its launches and copies on the device into one replay.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from dry_cuda import counted

import dark2onnx
from dark2onnx.model.tensors import inputs_of
from dark2onnx.runtime.nvidia.driver import CUDA
from dark2onnx.runtime.ort import hide_warnings, onnxruntime
from dark2onnx.runtime.providers.cuda import CHANNELS_LAST

OURS = ({}, {"precision": "fp16", "input": "uint8"}, {"precision": "fp16", "input": "uint8", "layout": "nms"})


def show(name: str, model: onnx.ModelProto, options: dict[str, str]) -> None:
    session = onnxruntime().InferenceSession(model.SerializeToString(), providers=[(CUDA, options)])
    feeds = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in inputs_of(model)}
    session.run(None, feeds)
    counts = counted(lambda: session.run(None, feeds))
    kilobytes = [f"{counts[key] / 1000:,.0f}" for key in ("bytes_up", "bytes_down")]
    print("", name, counts["launches"], counts["device_copies"], *kilobytes, "", sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--peer", type=Path, nargs="*", default=[], help="other converters' files, of fixed shapes")
    args = parser.parse_args()
    hide_warnings()
    print(" | File | Launches | Copies on the device | kB up | kB down |")
    for path in args.peer:
        show(path.name, onnx.load(path), {})
    network = dark2onnx.load(args.source)
    for options in OURS:
        flags = " ".join(f"--{name} {value}" for name, value in {"tune": "cuda", **options}.items())
        model = dark2onnx.convert(network, tune="cuda", **options)
        if not options:
            show(f"{flags}, in a default session", model, {})
        show(flags, model, CHANNELS_LAST)


if __name__ == "__main__":
    main()
