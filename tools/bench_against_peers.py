"""Time `--tune cpu` against another converter's file, or against OpenCV 4 reading the Darknet files.

python tools/bench_against_peers.py yolov4.cfg --peer other.onnx
python tools/bench_against_peers.py yolo-fastest.cfg      # needs opencv-python-headless<5
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import dark2onnx
from dark2onnx.base.types import Array
from dark2onnx.runtime.benchmark import interleave
from dark2onnx.runtime.session import Session


def in_onnxruntime(model: object, images: Array, threads: int) -> Callable[[], object]:
    session = Session(model, "cpu", threads=threads)
    return partial(session.run, {session.inputs[0].name: images})


def in_opencv(cfg: Path, images: Array, threads: int) -> Callable[[], object]:
    cv2 = import_module("cv2")
    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
    outputs = net.getUnconnectedOutLayersNames()
    return lambda: (net.setInput(images), net.forward(outputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    network = dark2onnx.load(args.cfg)
    images = np.random.default_rng(0).random((1, *network.input_shape), np.float32)
    models = [dark2onnx.convert(network, tune=tune) for tune in ("portable", "cpu")]
    print(f"{args.cfg.stem}: portable {models[0].ByteSize() / 1e6:.1f} MB, cpu {models[1].ByteSize() / 1e6:.1f} MB")
    for threads in (1, 2):
        peer = in_onnxruntime(args.peer, images, threads) if args.peer else in_opencv(args.cfg, images, threads)
        times = interleave([peer, *(in_onnxruntime(model, images, threads) for model in models)], args.rounds)
        _, portable, tuned = np.median(times / times[:, :1], axis=0)
        print(f"  threads {threads}: peer {times[:, 0].mean() * 1000:.1f} ms, portable {portable:.2f}, cpu {tuned:.2f}")


if __name__ == "__main__":
    main()
