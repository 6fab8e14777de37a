"""The harness: cfg text in, a network with random weights out."""

import shlex
import struct
import sys
from pathlib import Path

import numpy as np
import onnx

import dark2onnx
from dark2onnx.cli import main
from dark2onnx.frontends.darknet.attempt import Cfg, build
from dark2onnx.frontends.darknet.cfg import read_cfg
from dark2onnx.frontends.darknet.forks import FORKS
from dark2onnx.frontends.darknet.weights import WeightStream
from dark2onnx.runtime.session import Session

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
SAMPLE = ROOT / "models" / "shapes.cfg"
PICTURES = ROOT / "models" / "pictures"
HEADER = struct.pack("<iiiQ", 0, 2, 5, 64000)
OLD_HEADER = struct.pack("<iiiQ", 0, 2, 0, 0)


def cfg_text(layers, width=16, height=12, channels=3):
    """Each word of `layers` becomes a line."""
    return "\n".join(f"[net] width={width} height={height} channels={channels} {layers}".split()) + "\n"


def conv(filters, size=1, activation="leaky", more=""):
    return f" [convolutional] filters={filters} size={size} pad=1 activation={activation} {more} "


def head(classes=2, more=""):
    return conv(2 * (5 + classes), 1, "linear") + f"[yolo] num=2 anchors=3,4,8,6 classes={classes} {more} "


class _Inventor(WeightStream):
    """Invents arrays that keep activations near unit size, and positive variances."""

    def __init__(self):
        super().__init__()
        self.rng, self.arrays = np.random.default_rng(0), []

    def take(self, *shape):
        if len(shape) == 2 and shape[0] == 3:
            array = self.rng.uniform([[0.5], [-0.3], [0.5]], [[1.5], [0.3], [1.5]], shape)
        else:
            array = self.rng.normal(0, 1 / np.sqrt(np.prod(shape[1:])) if shape[1:] else 0.3, shape)
        self.arrays.append(array.astype("<f4").tobytes())
        return super().take(*shape)


def write_model(folder, text, fork="alexeyab", header=HEADER):
    path = folder / "model.cfg"
    path.write_text(text, encoding="utf-8")
    inventor = _Inventor()
    build(Cfg(path, read_cfg(path)), FORKS[fork], inventor)
    path.with_suffix(".weights").write_bytes(header + b"".join(inventor.arrays))
    return path


def network_of(folder, layers, size=None, fork=None, **net):
    return dark2onnx.load(write_model(folder, cfg_text(layers, **net), fork or "alexeyab"), size=size, fork=fork)


def with_values(tmp_path, layers, edit):
    network_of(tmp_path, layers)
    path = tmp_path / "model.weights"
    values = np.frombuffer(path.read_bytes()[20:], "<f4").copy()
    edit(values)
    path.write_bytes(HEADER + values.tobytes())
    return dark2onnx.load(path.with_suffix(".cfg"))


def checked(network, **options):
    """A converted model that is valid ONNX and equals the oracle."""
    model = dark2onnx.convert(network, **options)
    onnx.checker.check_model(model, full_check=True)
    report = dark2onnx.verify(model, network, provider="cpu")
    assert report.passed, report
    return model


def run(model, images, **others):
    return Session(model, "cpu").run({"images": images, **others})


def operators(model):
    return [node.op_type for node in model.graph.node]


def noise(*shape):
    return np.random.default_rng(1).random(shape, np.float32)


def assert_close(got, want, tolerance=1e-4):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=False)


def cli(capsys, *arguments):
    """Exit status, standard output and standard error."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return (stop.code or 0, *capsys.readouterr())
    raise AssertionError("the program did not exit")


def split_command(text):
    """The words of a printed command, as this platform's shell reads them."""
    return shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)
