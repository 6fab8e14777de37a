"""What converting costs: time against onnx.load plus onnx.save of the result, peak memory, and growth with depth.

python tools/bench_conversion.py yolov4.cfg
"""

import resource
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import dark2onnx
from dark2onnx.runtime.timing import interleave

BLOCK = "[convolutional]\nbatch_normalize=1\nfilters=64\nsize=3\npad=1\nactivation=mish\n" * 2 + "[shortcut]\nfrom=-3\n"
STEM = "[net]\nwidth=64\nheight=64\nchannels=64\n[dropout]\n"
BLOCK_FLOATS = 2 * (64 * 64 * 9 + 4 * 64)


def peak_bytes(cfg: Path, output: Path) -> int:
    """The largest of all the conversions so far, so measure in rising order, before this process has grown."""
    subprocess.run([sys.executable, "-m", "dark2onnx", "convert", cfg, "-o", output], check=True, capture_output=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024


def convert(cfg: Path, output: Path) -> None:
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(cfg)), output)


def deep_network(folder: Path, layers: int) -> Path:
    cfg = folder / f"deep{layers}.cfg"
    cfg.write_text(STEM + BLOCK * (layers // 3))
    with cfg.with_suffix(".weights").open("wb") as file:
        file.write(struct.pack("<iiiQ", 0, 2, 5, 64000))
        file.writelines([np.full(BLOCK_FLOATS, 0.01, "<f4").tobytes()] * (layers // 3))
    return cfg


def main() -> None:
    cfg = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "model.onnx")
        deep = [deep_network(folder, layers) for layers in (3, 162, 1620)]
        base, shallow_peak, deep_peak = (peak_bytes(path, output) for path in deep)
        print(f"peak memory: {peak_bytes(cfg, output) / cfg.with_suffix('.weights').stat().st_size:.2f} × the weights")
        times = interleave(
            [lambda: onnx.save(onnx.load(output), folder / "copy.onnx"), lambda: convert(cfg, output)], 9
        )
        print(f"time: {np.median(times[:, 1] / times[:, 0]):.2f} × load and save ({np.median(times[:, 1]):.2f} s)")
        times = interleave([lambda path=path: convert(path, output) for path in deep[1:]], 5)
        memory = (deep_peak - base) / (shallow_peak - base)
        print(f"1620 layers against 162: time {np.median(times[:, 1] / times[:, 0]):.1f} ×, memory {memory:.1f} ×")


if __name__ == "__main__":
    main()
