"""The networks that every consumer runs, and what the oracle says of their pictures."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from environments import ROOT

import dark2onnx
from dark2onnx.base.types import Array
from dark2onnx.ir.rules import NmsRule
from dark2onnx.model.options import IOU_THRESHOLD, SCORE_THRESHOLD
from dark2onnx.oracle.boxes import suppress, to_corners
from dark2onnx.oracle.resizing import prepare
from dark2onnx.vision.pictures.arrays import read_picture
from dark2onnx.vision.pictures.finding import find_pictures

TOLERANCE = 1e-4
SOURCES = {"shapes": (ROOT / "models/shapes.cfg", ROOT / "models/pictures")}
REFERENCE = ROOT.parent / "shared/reference"
if REFERENCE.exists():
    SOURCES["yolo-fastest-1.1"] = (REFERENCE / "trained/yolo-fastest-1.1/model.cfg", REFERENCE / "images")

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "tune-cpu": {"tune": "cpu", "cpu_block": 8},
    "batch-dynamic": {"batch": "dynamic"},
    "input-uint8": {"input": "uint8"},
    "layout-nms": {"layout": "nms"},
    "layout-nms-tune-cuda": {"layout": "nms", "tune": "cuda"},
}


@dataclass(frozen=True)
class Subject:
    network: dark2onnx.Network
    pixels: Array  # [pictures, H, W, 3] bytes at the network's size, so that no consumer's own resizing plays a part
    images: Array
    expected: Array

    def write(self, path: Path, **options: Any) -> Path:
        dark2onnx.save(dark2onnx.convert(self.network, **options), path)
        return path

    def feeds(self, **options: Any) -> Array:
        """[runs, batch, ...]"""
        fed = self.pixels if options.get("input") == "uint8" else self.images
        return fed[None] if options.get("batch") == "dynamic" else fed[:, None]

    def detections(self, output0: Array, rule: NmsRule | None = None) -> list[Array]:
        thresholds = (self.network.size, rule or self.network.nms, SCORE_THRESHOLD, IOU_THRESHOLD)
        return [suppress(to_corners(item.T[:, :4]), item.T[:, 4:], *thresholds) for item in output0]

    def check(self, output0: Array, **options: Any) -> None:
        """A consumer's output for all the pictures equals the oracle's, in numbers and in detections."""
        if options.get("layout") == "nms":
            assert all(not item[item[:, 4] == 0].any() for item in output0)
            found = [item[item[:, 4] > 0] for item in output0]
        else:
            self.check_numbers(output0)
            found = self.detections(output0)
        check_detections(found, self.detections(self.expected))

    def check_numbers(self, output0: Array) -> None:
        assert (output0.dtype, output0.shape) == (self.expected.dtype, self.expected.shape)
        units = np.array([*self.network.size * 2, *[1] * self.network.classes])[:, None]
        np.testing.assert_allclose(output0 / units, self.expected / units, rtol=TOLERANCE, atol=TOLERANCE)

    def on(self, images: Array) -> "Subject":
        return replace(self, images=images, expected=dark2onnx.evaluate(self.network, images)["output0"])


@cache
def subject_of(name: str) -> Subject:
    return load_subject(*SOURCES[name])


def load_subject(cfg: Path, folder: Path) -> Subject:
    network = dark2onnx.load(cfg)
    prepared = [prepare(read_picture(path, 3), network.resize, network.size)[0] for path in find_pictures([folder])]
    planes = np.rint(np.stack(prepared) * 255).astype(np.uint8)
    pixels = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
    return Subject(network, pixels, planes, planes).on(planes / np.float32(255))


def check_detections(found: list[Array], expected: list[Array], pixels: float = 0.02, score: float = 2e-4) -> None:
    """Rows of box, score and class for each picture. Near-equal scores may come in either order."""
    assert sum(map(len, expected)) >= len(expected) > 0
    for got, want in zip(found, expected, strict=True):
        assert got.shape == want.shape
        is_same = (abs(got[:, None] - want) <= [*[pixels] * 4, score, 0]).all(axis=2)
        assert is_same.any(axis=0).all() and is_same.any(axis=1).all(), f"{got}\nis not\n{want}"
