"""Detector beside OpenCV 4's DetectionModel on the same jobs, and what a second core gives.

python tools/bench_detector.py yolo-fastest-1.1.cfg PHOTO.jpg [MODEL.onnx]

It needs opencv-python-headless<5, which has the Darknet reader. MODEL.onnx takes the place of the default conversion.
The last figure is by the clock, so it needs two idle cores.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import dark2onnx
from dark2onnx.model.file import Model
from dark2onnx.runtime.session import Session
from dark2onnx.vision.resizing import as_input, prepare

_ROUNDS = 41
_STREAM_SECONDS = 4


def compare(job: str, runs: Mapping[str, Callable[[], object]]) -> None:
    """CPU time of the first over that of the second, taking turns."""

    def once(run: Callable[[], object]) -> float:
        start = time.process_time()
        run()
        return time.process_time() - start

    times = np.array([[once(run) for run in runs.values()] for _ in range(_ROUNDS + 2)])[2:]
    medians = ", ".join(f"{name} {ms:.1f} ms" for name, ms in zip(runs, np.median(times, axis=0) * 1000, strict=True))
    print(f"{np.median(times[:, 0] / times[:, 1]):5.2f}  {job}: {medians}")


def against_opencv(cfg: Path, detector: dark2onnx.Detector, photo: Path) -> None:
    cv2 = import_module("cv2")
    cv2.setNumThreads(1)
    peer = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights"))))
    peer.setInputParams(1 / 255, detector.info.size, swapRB=True)

    def opencv(picture: Any) -> object:
        pixels = cv2.imread(str(picture)) if isinstance(picture, Path) else picture
        return peer.detect(pixels, detector.score_threshold, detector.iou_threshold)

    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.jpg")
        Image.open(photo).resize((4000, 3000)).save(large, quality=90)
        frame = cv2.resize(cv2.imread(str(photo)), (1920, 1080))
        for job, picture in {"a photo file": photo, "a 12-megapixel file": large, "a 1080p frame": frame}.items():
            compare(job, {"Detector": partial(detector.detect, picture), "OpenCV": partial(opencv, picture)})


def against_the_bare_model(model: Model, detector: dark2onnx.Detector, photo: Path) -> None:
    info = detector.info
    frame = np.asarray(Image.open(photo).convert("RGB").resize(info.size))
    fed = np.ascontiguousarray(as_input(prepare(frame, info.resize, info.size)[0][None], info.plan))
    bare = partial(Session(model, threads=1).run, {info.plan.input_name: fed})
    compare("a frame of the network's size", {"Detector": partial(detector.detect, frame), "the model alone": bare})


def pictures_a_second(model: Model, photo: Path, threads: int) -> tuple[float, float]:
    """By the clock, and by CPU time."""
    detector = dark2onnx.Detector(model, threads=threads)
    start, cpu_start = time.perf_counter(), time.process_time()
    for _ in detector.stream([photo] * 100_000):
        if (seconds := time.perf_counter() - start) > _STREAM_SECONDS:
            break
    return detector.timings.pictures / seconds, detector.timings.pictures / (time.process_time() - cpu_start)


def main(cfg: Path, photo: Path, converted: Path | None = None) -> None:
    model = converted or dark2onnx.convert(dark2onnx.load(cfg))
    detector = dark2onnx.Detector(model, threads=1, color="bgr")
    print(f"On {Session(model).device_name}, with {detector.provider}")
    against_opencv(cfg, detector, photo)
    against_the_bare_model(model, detector, photo)
    one, two = np.median([[pictures_a_second(model, photo, threads) for threads in (1, 2)] for _ in range(3)], axis=0)
    print(f"{two[1] / one[1]:5.2f}  pictures a second of CPU time: two threads {two[1]:.0f}, one {one[1]:.0f}")
    print(f"{two[0] / one[0]:5.2f}  pictures a second by the clock: two threads {two[0]:.0f}, one {one[0]:.0f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
