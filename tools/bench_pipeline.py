"""What limits a fast GPU: pictures a second, and the time under Python's global lock, with a model that costs nothing.

    python tools/bench_pipeline.py MODEL.cfg PHOTOS [--count 3000] [--batch 16] [--only command]

The free model gives what the real one gives for the photo with the median number of detections, so NMS has its usual
work. The lock is sampled by py-spy, which must be on the PATH. Its share sets a limit that no number of cores can pass.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from bench_video import write_video
from onnx import helper, numpy_helper

import dark2onnx
from dark2onnx.runtime.session import Session
from dark2onnx.vision.parallel import usable_cores
from dark2onnx.vision.pictures.arrays import read_picture
from dark2onnx.vision.resizing import prepare

_SAMPLES_A_SECOND = 997
_FEW = 50  # a run of so many pictures measures the start, which is taken off
_IN_PYTHON = """import sys, dark2onnx
model, source, batch, threads = sys.argv[1:]
for _ in dark2onnx.Detector(model, provider="cpu", batch=int(batch), threads=int(threads)).stream(source): pass"""


def write_free_model(source: Path, photos: list[Path], path: Path) -> int:
    """Returns the number of detections that it gives."""
    model = dark2onnx.convert(dark2onnx.load(source), batch="dynamic")
    detector = dark2onnx.Detector(model, provider="cpu")
    median = sorted(detector.detect(photos), key=len)[len(photos) // 2]
    image, _ = prepare(read_picture(median.path, 3), detector.info.resize, detector.info.size)
    output = Session(model, "cpu").run({"images": image[None]})["output0"]
    constants = {"stored": output, "sides": np.array(output.shape[1:])}
    graph = model.graph
    for name in ("node", "initializer", "value_info"):
        graph.ClearField(name)
    graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in constants.items())
    graph.node.append(helper.make_node("Shape", ["images"], ["batch"], end=1))
    graph.node.append(helper.make_node("Concat", ["batch", "sides"], ["shape"], axis=0))
    graph.node.append(helper.make_node("Expand", ["stored", "shape"], ["output0"]))
    onnx.save(model, path)
    return len(median)


def write_folder(folder: Path, photos: list[Path], count: int) -> Path:
    folder.mkdir()
    originals = [shutil.copy(photo, folder.parent) for photo in photos]
    for number, photo in zip(range(count), itertools.cycle(originals)):
        os.link(photo, folder / f"{number:06}.jpg")
    return folder


def seconds_by_the_clock(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def seconds_under_the_lock(command: list[str], profile: Path) -> float:
    sampler = ["py-spy", "record", "--gil", "--nonblocking", "--format=raw", f"--rate={_SAMPLES_A_SECOND}"]
    run = subprocess.run([*sampler, f"--output={profile}", "--", *command], capture_output=True, text=True, check=False)
    summary = run.stdout.rpartition("Samples: ")[2].split()  # "12 Errors: 3"
    if not profile.exists() or len(summary) < 3:
        sys.exit(f"py-spy failed: {run.stderr}")
    # An error is a stack that changed as it was read, which only that of the lock's holder can.
    return (int(summary[0]) + int(summary[2])) / _SAMPLES_A_SECOND


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--batch", default="16")
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    parser.add_argument("--profile", type=Path, help="keep the last row's stacks, as py-spy folds them")
    arguments = parser.parse_args()
    if not shutil.which("py-spy"):
        parser.error("py-spy is not on the PATH")
    photos = sorted(arguments.photos.glob("*.jpg"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = folder / "free.onnx"
        detections = write_free_model(arguments.source, photos, model)
        print(f"On {Session(model, 'cpu').device_name}, at batch {arguments.batch}, with {detections} detections each")
        counts = (_FEW, _FEW + arguments.count)
        inputs = {
            "JPEG files": [write_folder(folder / str(count), photos, count) for count in counts],
            "720p video": [write_video(folder / f"{count}.mp4", photos[0], (1280, 720), count) for count in counts],
        }

        def command(way: str, source: Path, threads: int) -> list[str]:
            if way == "Python":
                return [sys.executable, "-c", _IN_PYTHON, str(model), str(source), arguments.batch, str(threads)]
            options = ["--provider=cpu", f"--batch={arguments.batch}", f"--threads={threads}"]
            return [sys.executable, "-m", "dark2onnx", "detect", str(model), str(source), *options]

        for (kind, sources), way in itertools.product(inputs.items(), ("Python", "command")):
            if arguments.only not in f"{kind}, {way}":
                continue
            rates = []
            for threads in sorted({1, usable_cores()}):
                few, many = (seconds_by_the_clock(command(way, source, threads)) for source in sources)
                rates.append(f"{arguments.count / (many - few):,.0f} a second on {threads}")
            profile = arguments.profile or folder / "stacks"
            few, many = (seconds_under_the_lock(command(way, source, usable_cores()), profile) for source in sources)
            locked = (many - few) / arguments.count
            print(f"{kind}, {way}: {', '.join(rates)} threads; {locked * 1000:.3f} ms each under the lock")


if __name__ == "__main__":
    main()
