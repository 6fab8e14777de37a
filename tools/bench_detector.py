"""Detector beside OpenCV on the same jobs, and what more threads give. Each line starts with a ratio of times.

    python tools/bench_detector.py yolo-fastest-1.1.cfg PHOTO.jpg [--opencv4 PYTHON] [--only PART]

Only OpenCV 4 has the Darknet reader, so `DetectionModel` runs in another Python, which needs opencv-python-headless<5.
The threads' figures are by the clock, so they need idle cores.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import dark2onnx
from dark2onnx.frontends.torch.rules import LETTERBOX
from dark2onnx.ir.network import Network
from dark2onnx.runtime.session import Session

Seconds = Callable[[], float]  # does a job once, and gives its time

_PROVIDERS = ("cpu", "openvino") if find_spec("openvino") else ("cpu",)
_ROUNDS = 31
_CALLS = 200
# Each line that it reads names a picture file, or a frame's .npy file. It answers with the CPU time of one detection.
_PEER = """import sys, time, cv2, numpy
cv2.setNumThreads(1)
cfg, weights, width, height = sys.argv[1:]
model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, weights))
model.setInputParams(1 / 255, (int(width), int(height)), swapRB=True)
frames = {}
for path in map(str.strip, sys.stdin):
    if path.endswith(".npy") and path not in frames:
        frames[path] = numpy.load(path)
    start = time.process_time()
    model.detect(frames[path] if path in frames else cv2.imread(path), 0.25, 0.45)
    print(time.process_time() - start, flush=True)"""


def compare(job: str, runs: Mapping[str, Seconds], rounds: int = _ROUNDS) -> None:
    """The first over the second, taking turns."""
    times = np.array([[run() for run in runs.values()] for _ in range(rounds + 2)])[2:]
    medians = ", ".join(f"{name} {ms:.2f} ms" for name, ms in zip(runs, np.median(times, axis=0) * 1000, strict=True))
    print(f"{np.median(times[:, 0] / times[:, 1]):5.2f}  {job}: {medians}")


def cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def frame_of(photo: Path, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.open(photo).convert("RGB").resize(size))


def resizing(network: Network, photo: Path) -> None:
    """Each side runs the model between two resizes, as it would in use, so that both find the same cold caches."""

    def ours(detector: dark2onnx.Detector, frame: np.ndarray) -> float:
        before = detector.timings.prepare
        detector.detect(frame)
        return detector.timings.prepare - before

    def blob(detector: dark2onnx.Detector, frame: np.ndarray) -> float:
        start = time.perf_counter()
        cv2.dnn.blobFromImage(frame, 1 / 255, detector.info.size)
        seconds = time.perf_counter() - start
        detector.detect(frame)
        return seconds

    for rule, source in {"Darknet's": network, "YOLOv5's": replace(network, resize=LETTERBOX)}.items():
        for side, kind in ((416, "float"), (416, "uint8"), (640, "float")):
            model = dark2onnx.convert(source, size=side, input=kind)
            detector = dark2onnx.Detector(model, provider="cpu", threads=1)
            for size in ((640, 480), (1920, 1080)):
                frame = frame_of(photo, size)
                runs = {"prepare": partial(ours, detector, frame), "blobFromImage": partial(blob, detector, frame)}
                compare(f"{rule} resize of {size[0]}×{size[1]} to {side}, {kind}", runs, rounds=15)


def against_opencv(cfg: Path, network: Network, photo: Path, python: str) -> None:
    command = [python, "-c", _PEER, str(cfg), str(cfg.with_suffix(".weights")), *map(str, network.size)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as peer:

        def opencv(path: Path) -> float:
            print(path, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        large, stored = Path(folder, "large.jpg"), Path(folder, "frame.npy")
        Image.fromarray(frame_of(photo, (4000, 3000))).save(large, quality=90)
        np.save(stored, frame_of(photo, (1920, 1080))[..., ::-1].copy())
        for provider in _PROVIDERS:
            detector = dark2onnx.Detector(network, provider=provider, threads=1, color="bgr")
            for job, path in {"a photo file": photo, "a 12-megapixel file": large, "a 1080p frame": stored}.items():
                ours = partial(cpu_seconds, detector.detect, np.load(path) if path == stored else path)
                compare(f"{job} on {provider}", {"Detector": ours, "DetectionModel": partial(opencv, path)})


def sharing(network: Network, photo: Path) -> None:
    frame = frame_of(photo, (640, 480))

    def calls(detectors: list[dark2onnx.Detector]) -> float:
        def caller(detector: dark2onnx.Detector) -> None:
            for _ in range(_CALLS // len(detectors)):
                detector.detect(frame)

        start = time.perf_counter()
        with ThreadPoolExecutor(len(detectors)) as pool:
            list(pool.map(caller, detectors))
        return (time.perf_counter() - start) / _CALLS

    for provider in _PROVIDERS:
        shared = dark2onnx.Detector(network, provider=provider)
        alone = dark2onnx.Detector(network, provider=provider, threads=1)
        apart = [alone, dark2onnx.Detector(network, provider=provider, threads=1)]
        one = partial(calls, [alone])
        for name, callers in {"four threads share a Detector": [shared] * 4, "two have one each": apart}.items():
            compare(f"on {provider}", {name: partial(calls, callers), "one thread on one core": one}, rounds=5)


def tiling(network: Network, photo: Path) -> None:
    """On copies of the photo side by side, so that every tile has something to find."""
    detector = dark2onnx.Detector(network, provider="cpu", threads=1, tiles=True)
    for across in (6, 18):
        pixels = np.tile(frame_of(photo, (640, 360)), (across, across, 1))
        before = detector.timings.run
        start = time.perf_counter()
        found = len(detector.detect(pixels))
        seconds = time.perf_counter() - start
        run = detector.timings.run - before
        tracemalloc.start()
        detector.detect(pixels)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        picture = f"{pixels.shape[1]}×{pixels.shape[0]}"
        print(
            f"{seconds / run:5.2f}  tiles of {picture}, over the model's runs: {found} found, {peak:.0f} MB of arrays"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--opencv4", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--only", choices=["resize", "opencv", "threads", "tiles"])
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    network = dark2onnx.load(arguments.cfg)
    print(f"On {Session(dark2onnx.convert(network), 'cpu').device_name}, with OpenCV {cv2.__version__}")
    if arguments.only in (None, "resize"):
        resizing(network, arguments.photo)
    if arguments.only in (None, "threads"):
        sharing(network, arguments.photo)
    if arguments.only in (None, "tiles"):
        tiling(network, arguments.photo)
    if arguments.only in (None, "opencv"):
        against_opencv(arguments.cfg, network, arguments.photo, arguments.opencv4)


if __name__ == "__main__":
    main()
