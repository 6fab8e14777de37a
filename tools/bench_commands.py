"""Times every command and its Python twin, on each source that is given.

python tools/bench_commands.py LABELLED_PICTURES SOURCE...

Times are CPU seconds, with one thread for inference: the best of three, unless one takes over three seconds. The last
column is the Python time over a floor: reading and writing the file for `convert`, one bare run of the model for
`verify`, and one for each picture for `detect` and `eval`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx

import dark2onnx
from dark2onnx.vision.pictures.finding import find_pictures


def best_of_three(measure: Callable[[], float]) -> float:
    first = measure()
    return first if first > 3 else min(first, measure(), measure())


def in_python(action: Callable[[], object]) -> float:
    def measure() -> float:
        start = time.process_time()
        action()
        return time.process_time() - start

    return best_of_three(measure)


def as_command(*arguments: object) -> float:
    def measure() -> float:
        before = os.times()
        subprocess.run([sys.executable, "-m", "dark2onnx", *map(str, arguments)], check=True, capture_output=True)
        after = os.times()
        return after.children_user + after.children_system - before.children_user - before.children_system

    return best_of_three(measure)


def time_source(source: Path, pictures: Path, folder: Path) -> None:
    model, count = folder / "model.onnx", len(list(find_pictures([pictures])))
    network = dark2onnx.load(source)
    dark2onnx.save(dark2onnx.convert(network), model)
    rewrite = in_python(lambda: onnx.save(onnx.load(model), folder / "copy.onnx"))
    one_run = dark2onnx.bench([model], provider="cpu", threads=1, rounds=3)[0].milliseconds.p10 / 1000
    running = ("--provider", "cpu", "--threads", 1)
    settings = {"provider": "cpu", "threads": 1}
    jobs = {
        "inspect": (["inspect", source], lambda: dark2onnx.summarise(dark2onnx.load(source)), None),
        "inspect .onnx": (["inspect", model], lambda: dark2onnx.summarise_model(model), None),
        "convert": (
            ["convert", source, "-o", model],
            lambda: dark2onnx.save(dark2onnx.convert(dark2onnx.load(source)), model),
            rewrite,
        ),
        "verify": (
            ["verify", model, source, *running],
            lambda: dark2onnx.verify(model, dark2onnx.load(source), **settings),
            one_run,
        ),
        "detect": (
            ["detect", model, pictures, *running],
            lambda: dark2onnx.Detector(model, **settings).detect(pictures),
            one_run * count,
        ),
        "eval": (
            ["eval", model, pictures, *running],
            lambda: dark2onnx.measure_accuracy(model, pictures, **settings),
            one_run * count,
        ),
    }
    print(f"\n{source} ({model.stat().st_size / 1e6:.1f} MB, {count} pictures)")
    for name, (arguments, twin, floor) in jobs.items():
        command, python = as_command(*arguments), in_python(twin)
        print(f"  {name:<14}{command:8.2f} s {python:8.2f} s {f'{python / floor:8.2f}' if floor else ''}", flush=True)


def main() -> None:
    pictures, *sources = map(Path, sys.argv[1:])
    print(f"start-up (--help): {as_command('--help'):.2f} s\n\n  {'':<14}{'command':>10} {'Python':>10} {'ratio':>8}")
    for source in sources:
        with tempfile.TemporaryDirectory() as folder:
            time_source(source, pictures, Path(folder))


if __name__ == "__main__":
    main()
