"""Time converted files against the other ways to run a Darknet model, by CPU time on one thread.

    python tools/bench_against_peers.py yolov4.cfg tuned.onnx int8.onnx --ncnn yolov4.param

Our files run through Detector, from a frame of bytes. The peers do only their forward pass. They are the plain graph in
ONNX Runtime and in OpenVINO, OpenCV 4 reading the Darknet files (opencv-python-headless<5), and ncnn on the graph from
its darknet2ncnn. A peer that is not installed is left out.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import dark2onnx
from dark2onnx.base.types import Array
from dark2onnx.runtime.providers import missing_for
from dark2onnx.runtime.providers.openvino import openvino
from dark2onnx.runtime.session import Session
from dark2onnx.runtime.timing import interleave

Run = Callable[[], object]


def in_openvino(model: bytes, images: Array) -> Run:
    """As its own users call it, without our provider's choice of input layout."""
    core = openvino().Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    return partial(compiled, images, share_inputs=True, share_outputs=True)


def in_opencv(cfg: Path, images: Array) -> Run:
    cv2 = import_module("cv2")
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
    outputs = net.getUnconnectedOutLayersNames()
    return lambda: (net.setInput(images), net.forward(outputs))


def in_ncnn(param: Path, images: Array) -> Run:
    """With empty weights, and without the decoding, whose time would depend on them."""
    ncnn = import_module("ncnn")
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.load_param(str(param))
    net.load_model(ncnn.DataReaderFromEmpty())
    blobs = net.blobs()
    ends = [blobs[index].name for layer in net.layers() if layer.type.startswith("Yolo") for index in layer.bottoms]
    if not ends:
        raise SystemExit(f"{param} is not a YOLO graph that ncnn can read")

    def forward() -> object:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], ncnn.Mat(images[0]))
            return [extractor.extract(name) for name in ends]

    return forward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("ours", type=Path, nargs="+")
    parser.add_argument("--ncnn", type=Path, metavar="PARAM")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    network = dark2onnx.load(args.cfg)
    channels, height, width = network.input_shape
    frame = np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)
    images = (frame.transpose(2, 0, 1)[None] / 255).astype(np.float32, order="C")
    plain = dark2onnx.convert(network, tune="none").SerializeToString()

    peers: dict[str, Run] = {"ONNX Runtime": partial(Session(plain, "cpu", threads=1).run, {"images": images})}
    if not missing_for("openvino"):
        peers["OpenVINO"] = in_openvino(plain, images)
    if args.cfg.suffix == ".cfg" and find_spec("cv2") and hasattr(import_module("cv2").dnn, "readNetFromDarknet"):
        peers["OpenCV 4"] = in_opencv(args.cfg, images)
    if args.ncnn:
        peers["ncnn"] = in_ncnn(args.ncnn, images)
    # Nothing passes this threshold, so that synthetic weights, which find objects everywhere, add no NMS.
    ours = {str(path): dark2onnx.Detector(path, threads=1, score_threshold=1.0) for path in args.ours}
    runs = peers | {name: partial(detector.detect, frame) for name, detector in ours.items()}

    times = interleave(list(runs.values()), args.rounds, time.process_time)
    fastest_peer = times[:, [np.median(times[:, : len(peers)], axis=0).argmin()]]
    for name, seconds, ratio in zip(
        runs, np.median(times, axis=0), np.median(times / fastest_peer, axis=0), strict=True
    ):
        print(f"{ratio:5.2f} {seconds * 1000:9.1f} ms  {name}")


if __name__ == "__main__":
    main()
