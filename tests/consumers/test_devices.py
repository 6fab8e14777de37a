"""Rockchip's simulator, and the manual's decoder for raw heads."""

import numpy as np
import pytest
from environments import RUNNERS, python_of, run
from helpers import assert_close, conv, head, network_of, noise
from helpers import run as run_here
from other_families import write_wts, yolov5_tensors
from pages import decode_raw

import dark2onnx
from dark2onnx.oracle.boxes import iou

REGION = conv(14, 1, "linear") + "[region] num=2 anchors=1,2,2,1 classes=2 coords=4 softmax=1"
HEADS = {
    "exp": head(3, "scale_x_y=1.1") + "[route] layers=0" + head(3),
    "softmax": REGION,
    "squared-no-sigmoid": conv(14, 1, "logistic") + "[yolo] num=2 anchors=3,4,8,6 classes=2 new_coords=1 scale_x_y=2",
}


def check_decoder(network, form, folder):
    model, images = dark2onnx.convert(network, layout="raw", batch=2), noise(2, *network.input_shape)
    dark2onnx.save(model, folder / "raw.onnx")
    assert {described.form for described in network.heads} == {form}
    decoded = decode_raw(folder / "raw.onnx", list(run_here(model, images).values()))
    assert_close(decoded, dark2onnx.evaluate(network, images)["output0"])


@pytest.mark.parametrize("form", HEADS)
def test_darknets_raw_heads_decode_from_the_metadata_alone(form, tmp_path):
    check_decoder(network_of(tmp_path, conv(8, 3) + "[maxpool] size=2 stride=2" + HEADS[form]), form, tmp_path)


def test_yolov5s_raw_heads_decode_from_the_metadata_alone(tmp_path):
    check_decoder(
        dark2onnx.load(write_wts(tmp_path / "model.wts", yolov5_tensors()), size=(96, 64)), "squared", tmp_path
    )


def in_simulator(subject, precision, folder, **options):
    model = subject.write(folder / "model.onnx", **options)
    np.save(folder / "pixels.npy", subject.pixels)
    run(python_of("rknn"), RUNNERS / "on_rknn.py", model, "pixels.npy", precision, "outputs.npz", cwd=folder)
    with np.load(folder / "outputs.npz") as saved:
        outputs = list(saved.values())
    return decode_raw(model, outputs) if options.get("layout") == "raw" else outputs[0]


def matched(subject, output0, least_score):
    """For each detection of either side with at least this score: its IoU and score error against the other's boxes."""
    pairs = []
    for mine, other in ((output0, subject.expected), (subject.expected, output0)):
        for rows, others in zip(subject.detections(mine), subject.detections(other), strict=True):
            for row in rows[rows[:, 4] >= least_score]:
                overlaps = iou(row[:4], others[:, :4]) * (others[:, 5] == row[5])
                pairs.append((overlaps.max(initial=0), abs(others[overlaps.argmax(), 4] - row[4])))
    return np.array(pairs).T


@pytest.mark.parametrize("options", [{}, {"layout": "raw", "opset": 12}], ids=["default", "raw-opset-12"])
def test_rknn_in_float16_finds_the_same_objects(options, subject, tmp_path):
    output0 = in_simulator(subject, "float16", tmp_path, **options)
    overlaps, errors = matched(subject, output0, 0)
    assert overlaps.min() > 0.95 and errors.max() < 0.02


def test_rknn_in_int8_finds_the_clear_objects(subject, tmp_path):
    overlaps, errors = matched(subject, in_simulator(subject, "int8", tmp_path, layout="raw"), 0.5)
    assert overlaps.min() > 0.7 and errors.mean() < 0.1
