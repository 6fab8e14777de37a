"""What loading a checkpoint of YOLOv7x's size costs, and what folding its training-time branches gains.

python tools/bench_yolov7.py FOLDER

The first run writes its models to the folder: the narrow YOLOv7 of the tests at full width, with random weights.
"""

import struct
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import dark2onnx
from dark2onnx.compiler.build import compile_network
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import resolve
from dark2onnx.runtime.session import Session
from dark2onnx.runtime.timing import interleave

TESTS = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS))
from checkpoints import child, open_model, save, walk  # noqa: E402

RNG = np.random.default_rng(0)
FOLDS = {"fold_channel_constants", "merge_parallel_convs"}
BRANCH = "[convolutional]\nbatch_normalize=1\nfilters=128\nsize={}\npad=1\nactivation=linear\n"
REPVGG = f"{BRANCH.format(3)}[route]\nlayers=-2\n{BRANCH.format(1)}[shortcut]\nfrom=-3,-4\nactivation=relu\n"
MEASURE_LOAD = """
import sys, time, dark2onnx
start = time.perf_counter()
network = dark2onnx.load(sys.argv[1])
seconds = time.perf_counter() - start
weights = 4 * sum(layer.parameters for layer in network.layers)
peak = 1024 * int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
print(f"load: {seconds:.2f} s, peak memory {peak / weights:.2f} × the {weights / 1e6:.0f} MB of float32 weights")
"""


def resize(block, inputs: int, outputs: int) -> None:
    """Give every convolution and batch norm in the block these channels, and random values."""
    for part in walk(block):
        state = part.state
        if part.name.endswith("Conv2d"):
            shape = (outputs, inputs, *state["kernel_size"])
            state |= {"in_channels": inputs, "out_channels": outputs}
            state["_parameters"]["weight"] = RNG.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]))
        for tensors in (state["_parameters"], state["_buffers"]):
            for name, values in tensors.items():
                if values is not None and (values.ndim == 1 or name == "implicit"):
                    tensors[name] = RNG.uniform(0.8, 1.2, (1, outputs, 1, 1) if values.ndim == 4 else outputs)


def write_yolov7(path: Path, width: float) -> None:
    model = open_model(TESTS / "data" / "yolov7" / "yolov7" / "model.pt")
    yaml = model.state["yaml"]
    channels = [3]  # of the picture, then of each layer
    layers = child(model, "model").state["_modules"].values()
    for layer, (_, _, kind, arguments) in zip(layers, yaml["backbone"] + yaml["head"], strict=True):
        inputs = [channels[source + (source >= 0)] for source in np.atleast_1d(layer.state["f"])]
        outputs = 8 * round(arguments[0] * width / 8) if kind in ("Conv", "RepConv", "SPPCSPC") else sum(inputs)
        if kind == "IDetect":
            layer.state["nc"] = 80
            for level, count in enumerate(inputs):
                for stage, sides in {"ia": (count, count), "m": (count, 255), "im": (255, 255)}.items():
                    resize(child(layer, f"{stage}.{level}"), *sides)
        elif kind == "SPPCSPC":
            wider = {"cv1": inputs[0], "cv2": inputs[0], "cv5": 4 * outputs, "cv7": 2 * outputs}
            for name, part in layer.state["_modules"].items():
                resize(part, wider.get(name, outputs), outputs)
        else:
            layer.state["_modules"].pop("rbr_identity", None)  # the published RepConvs double their channels
            resize(layer, inputs[0], outputs)
        channels.append(outputs)
    save({"model": model}, path, "Half")


def write_repvgg(cfg: Path, blocks: int = 6) -> None:
    cfg.write_text("[net]\nwidth=40\nheight=40\nchannels=128\n[dropout]\n" + REPVGG * blocks, encoding="utf-8")
    values = np.full(blocks * (10 * 128 * 128 + 8 * 128), 0.01, "<f4")
    cfg.with_suffix(".weights").write_bytes(struct.pack("<iiiQ", 0, 2, 5, 64000) + values.tobytes())


def compare(name: str, network: dark2onnx.Network) -> None:
    plan = resolve(network, BuildRequest())
    unfolded = replace(plan, rewrites={key: value for key, value in plan.rewrites.items() if key not in FOLDS})
    models = [compile_network(network, item) for item in (unfolded, plan)]
    feed = {"images": RNG.random((1, *network.input_shape), np.float32)}
    times = interleave([partial(Session(model, "cpu", threads=1).run, feed) for model in models], 21)
    nodes = " → ".join(str(len(model.graph.node)) for model in models)
    print(f"{name}: {np.median(times[:, 1] / times[:, 0]):.3f} of the unfolded graph's time, {nodes} nodes")


def main() -> None:
    folder = Path(sys.argv[1])
    if not (folder / "repvgg.cfg").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_yolov7(folder / "yolov7.pt", 1)
        write_yolov7(folder / "yolov7x.pt", 1.39)
        write_repvgg(folder / "repvgg.cfg")
        sys.exit("The models are written. Run this again to measure.")
    subprocess.run([sys.executable, "-c", MEASURE_LOAD, folder / "yolov7x.pt"], check=True)
    compare("YOLOv7 at 320×320", dark2onnx.load(folder / "yolov7.pt", size=320))
    compare("six RepVGG blocks in a cfg", dark2onnx.load(folder / "repvgg.cfg"))


if __name__ == "__main__":
    main()
