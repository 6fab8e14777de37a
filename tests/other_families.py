"""Synthetic YOLOv5 and CornerNet weights, and helpers for checkpoints."""

import zipfile
from pathlib import Path

import numpy as np
from helpers import assert_close, run

import dark2onnx
from dark2onnx.frontends.cornernet.loader import build_cornernet
from dark2onnx.frontends.torch.state_dict import StateDict


def yolov5_tensors(focus=False, p6=False, classes=3, unit=4, repeats=1):
    rng, tensors = np.random.default_rng(0), {}

    def conv(key, inputs, outputs, size=1):
        tensors[f"{key}.conv.weight"] = rng.normal(0, 1.4 / np.sqrt(inputs) / size, (outputs, inputs, size, size))
        for name, (low, high) in {
            "weight": (0.8, 1.2),
            "bias": (-0.2, 0.2),
            "running_mean": (-0.2, 0.2),
            "running_var": (0.8, 1.2),
        }.items():
            tensors[f"{key}.bn.{name}"] = rng.uniform(low, high, outputs)
        tensors[f"{key}.bn.num_batches_tracked"] = np.zeros(1)

    def c3(key, inputs, outputs):
        for name, sides in {
            "cv1": (inputs, outputs // 2),
            "cv2": (inputs, outputs // 2),
            "cv3": (outputs, outputs),
        }.items():
            conv(f"{key}.{name}", *sides)
        for index in range(repeats):
            conv(f"{key}.m.{index}.cv1", outputs // 2, outputs // 2)
            conv(f"{key}.m.{index}.cv2", outputs // 2, outputs // 2, 3)

    widths = [unit * factor for factor in ((1, 2, 4, 8, 12, 16) if p6 else (1, 2, 4, 8, 16))]
    conv(*(("model.0.conv", 12, unit, 3) if focus else ("model.0", 3, unit, 6)))
    for stage in range(1, len(widths)):
        conv(f"model.{2 * stage - 1}", widths[stage - 1], widths[stage], 3)
        c3(f"model.{2 * stage + (focus and stage == len(widths) - 1)}", widths[stage], widths[stage])
    layer = 2 * len(widths)
    conv(f"model.{layer - 1 - focus}.cv1", widths[-1], widths[-1] // 2)
    conv(f"model.{layer - 1 - focus}.cv2", widths[-1] * 2, widths[-1])
    levels = widths[2:]
    for wide, narrow in zip(levels[:0:-1], levels[-2::-1], strict=True):
        conv(f"model.{layer}", wide, narrow)
        c3(f"model.{layer + 3}", 2 * narrow, narrow)
        layer += 4
    for narrow, wide in zip(levels[:-1], levels[1:], strict=True):  # noqa: RUF007
        conv(f"model.{layer}", narrow, narrow, 3)
        c3(f"model.{layer + 2}", 2 * narrow, wide)
        layer += 3
    tensors[f"model.{layer}.anchors"] = rng.uniform(1, 4, (len(levels), 3, 2))
    for index, width in enumerate(levels):
        tensors[f"model.{layer}.m.{index}.weight"] = rng.normal(0, 1 / np.sqrt(width), (3 * (5 + classes), width))
        tensors[f"model.{layer}.m.{index}.bias"] = rng.normal(0, 1, 3 * (5 + classes))
    return tensors


def write_wts(path, tensors):
    lines = [f"{key} {value.size}  {value.astype('>f4').tobytes().hex(' ', 4)}" for key, value in tensors.items()]
    path.write_bytes("\n".join([str(len(lines)), *lines, ""]).encode())
    return path


class _Inventor(StateDict):
    def __init__(self, classes):
        self.made, self._classes, self._rng = {}, classes, np.random.default_rng(0)
        super().__init__(Path("invented"), self.made, "CornerNet")

    def count(self, key):
        return self._classes

    def take(self, key, *shape):
        spread = 0.8 / np.sqrt(np.prod(shape[1:])) if shape[1:] else 0.1
        centre = 1 if key.endswith(("running_var", "weight")) and not shape[1:] else 0
        self.made[key] = self._rng.standard_normal(shape, np.float32) * np.float32(spread) + centre
        if key.endswith(".1.weight") and "_tags" in key:
            self.made[key] *= 0.01  # so that corners pair up
        return super().take(key, *shape)


def invent_cornernet(variant, size, classes=2):
    """A network and its tensors."""
    inventor = _Inventor(classes)
    return build_cornernet(inventor, variant, size), inventor.made


def with_pickle(source, target, edit):
    """A copy of a zip checkpoint, whose pickle's bytes went through `edit`."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith("data.pkl") else old.read(name))
    return target


def assert_equals_upstream(network, case):
    """The oracle and the model give what PyTorch gave for the network in the folder `case`."""
    want = np.load(case / "expected.npz")
    network = network.resized(want["input"].shape[:1:-1])
    for got in (dark2onnx.evaluate(network, want["input"]), run(dark2onnx.convert(network), want["input"])):
        assert_close(got["output0"], want["output0"], 1e-3)
