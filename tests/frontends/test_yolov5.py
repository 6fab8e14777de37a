from dataclasses import replace

import numpy as np
import pytest
from helpers import PICTURES, assert_close, cfg_text, checked, cli, conv, noise, operators
from numpy.lib.stride_tricks import sliding_window_view
from other_families import write_wts, yolov5_tensors

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends.torch.wts import read_wts
from dark2onnx.ir import ops
from dark2onnx.oracle.operations import ORACLES


def load(tmp_path, tensors, **options):
    return dark2onnx.load(write_wts(tmp_path / "m.wts", tensors), **{"size": (128, 64)} | options)


@pytest.mark.parametrize("focus", [False, True])
@pytest.mark.parametrize("p6", [False, True])
def test_structure_is_inferred(tmp_path, focus, p6):
    network = load(tmp_path, yolov5_tensors(focus, p6, classes=7, repeats=2))
    assert (len(network.layers), len(network.heads), network.classes) == (34 if p6 else 25, 3 + p6, 7)
    assert ("Focus" in network.description) == focus and "depth multiple about 0.22" in network.description
    assert operators(checked(network))[0] == "Conv"


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "cpu", "cpu_block": 8},
        {"size": "dynamic"},
        {"layout": "nms", "input": "picture"},
        {"precision": "fp16", "tune": "cuda"},
        {"precision": "int8", "calibration": PICTURES},
    ],
)
def test_everything_downstream_works(tmp_path, options):
    result = dark2onnx.Detector(checked(load(tmp_path, yolov5_tensors()), **options)).detect(PICTURES / "scene-1.jpg")
    rows = result.as_array()
    assert len(rows) and rows[:, :4].min() >= 0 and rows[:, 2].max() <= 640


def test_focus_and_decoding_follow_their_definitions(tmp_path):
    tensors, x = yolov5_tensors(focus=True), noise(1, 3, 64, 128)
    values = dark2onnx.evaluate(load(tmp_path, tensors), x)
    sampled = np.concatenate([x[0, :, row::2, column::2] for row, column in ((0, 0), (1, 0), (0, 1), (1, 1))])
    windows = sliding_window_view(np.pad(sampled, ((0, 0), (1, 1), (1, 1))), (3, 3), axis=(1, 2))
    y = np.einsum("chwij,ocij->hwo", windows, tensors["model.0.conv.conv.weight"])
    scale, bias, mean, variance = (
        tensors[f"model.0.conv.bn.{n}"] for n in ("weight", "bias", "running_mean", "running_var")
    )
    y = (y - mean) / np.sqrt(variance + 1e-3) * scale + bias
    assert_close(values["layer_0"][0], (y / (1 + np.exp(-y))).transpose(2, 0, 1))
    q = 1 / (1 + np.exp(-values["head0"][0, 8:16, 2, 5]))
    want = [*(2 * q[:2] - 0.5 + [5, 2]) * 8, *(2 * q[2:4]) ** 2 * tensors["model.24.anchors"][0, 1] * 8, *q[4] * q[5:]]
    assert_close(values["output0"][0, :, 128 + 2 * 16 + 5], want)


def test_a_stale_anchor_grid_is_passed_over(tmp_path):
    anchors = {"model.24.anchors": np.arange(18.0), "model.24.anchor_grid": np.ones(18)}
    network = load(tmp_path, yolov5_tensors() | anchors)
    assert network.heads[1].anchors == ((96, 112), (128, 144), (160, 176))
    assert "anchor_grid is stale" in network.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.24.proto.cv1.conv.weight": np.ones(1)}, "segmentation"),
        ({"model.9.linear.weight": np.ones(1)}, "classifier"),
        ({"model.22.dfl.conv.weight": np.ones(1)}, "anchor-free"),
        ({"model.2.cv4.conv.weight": np.ones(1)}, "v1.0 to v3.1"),
        ({"model.4.cv2.bn.bias": None}, "model.4.cv2.bn.bias is missing"),
        ({"model.24.anchors": None}, "model.24.anchors"),
        ({"model.7.gate": np.ones(1)}, "no use for the key model.7.gate.*modified model"),
        ({"model.3.conv.weight": np.ones(5)}, "model.3.conv.weight has 5 values"),
        ({"model.0.bn.bias": np.full(4, np.nan)}, "model.0.bn.bias holds NaN"),
        ({"model.24.strides": np.array([4.0, 8, 16])}, "strides"),
    ],
)
def test_refusals(tmp_path, change, message):
    with pytest.raises(Dark2OnnxError, match=message):
        load(tmp_path, {key: value for key, value in (yolov5_tensors() | change).items() if value is not None})


def test_a_bad_size_gets_the_nearest_good_one(tmp_path):
    with pytest.raises(Dark2OnnxError, match='size="608x416"'):
        load(tmp_path, yolov5_tensors(), size=(600, 420))


@pytest.mark.parametrize(
    "text", ["1\nw 2  3f800000 00000000\n", "\ufeff1\r\nw 2 3F800000 0\r\n\r\n", "1\nw\t2\t3f800000  00000000"]
)
def test_wts_as_it_is_saved(tmp_path, text):
    (tmp_path / "m.wts").write_bytes(text.encode())
    assert read_wts(tmp_path / "m.wts").tensors["w"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1"),
        ("<html>", "line 1"),
        ("2\nw 1  3f800000\n", "ends after 1"),
        ("1\nw 2  3f800000 3f80", "line 2: w"),
        ("1\nw 1  3f80zzzz\n", "line 2: w"),
        ("2\nw 1 0\nw 1 0\n", "line 3: w is given twice"),
    ],
)
def test_damaged_wts(tmp_path, text, message):
    (tmp_path / "m.wts").write_text(text)
    with pytest.raises(Dark2OnnxError, match=message):
        read_wts(tmp_path / "m.wts")


def with_measured_statistics(tmp_path, activation):
    """Tensors whose batch norms hold the statistics of their inputs, as training with this activation leaves them."""
    tensors = yolov5_tensors()
    network = load(tmp_path, tensors, activation=activation)
    means = {tensors[key].astype(np.float32).tobytes(): key for key in tensors if key.endswith("running_mean")}
    values = {"images": noise(16, 3, 64, 128)}
    for node in network.nodes:
        op, inputs = node.op, [values[name] for name in node.inputs]
        if isinstance(op, ops.BatchNorm):
            key = means[op.mean.tobytes()]
            op = replace(op, mean=inputs[0].mean(axis=(0, 2, 3)), variance=inputs[0].var(axis=(0, 2, 3)))
            tensors |= {key: op.mean, key.replace("mean", "var"): op.variance}
        values[node.output] = ORACLES[type(op)](op, *inputs)
    return tensors


@pytest.mark.parametrize("activation", ["relu", "leaky", "hardswish", "mish", "elu"])
def test_statistics_that_another_activation_explains_ask_for_it(tmp_path, capsys, activation):
    path = write_wts(tmp_path / "m.wts", with_measured_statistics(tmp_path, activation))
    with pytest.raises(Dark2OnnxError, match=r"at least as well as SiLU.*activation="):
        dark2onnx.load(path)
    network = dark2onnx.load(path, activation=activation, size=64)
    assert activation in network.readings[1] and not network.notes
    dark2onnx.save(dark2onnx.convert(network), tmp_path / "m.onnx")
    assert cli(capsys, "verify", tmp_path / "m.onnx", path)[0] == 0


def test_statistics_that_no_activation_explains_well_still_ask(tmp_path):
    """Brief training leaves the recorded means behind the weights."""
    tensors = with_measured_statistics(tmp_path, "leaky")
    rng = np.random.default_rng(0)
    for key in [key for key in tensors if key.endswith("running_mean")]:
        tensors[key] = tensors[key] + rng.normal(0, 0.25 * np.sqrt(tensors[key.replace("mean", "var")]))
    with pytest.raises(Dark2OnnxError, match=r"at least as well as SiLU.*activation="):
        load(tmp_path, tensors)


def test_silu_is_taken_where_it_explains_the_statistics_best(tmp_path):
    assert (
        "SiLU: it explains the batch norms best"
        in load(tmp_path, with_measured_statistics(tmp_path, "silu")).readings[1]
    )


def test_a_state_dict_takes_another_epsilon(tmp_path):
    tensors = yolov5_tensors()
    shifted = {key: value + 0.009 * key.endswith("running_var") for key, value in tensors.items()}
    networks = (load(tmp_path, tensors, activation="silu", epsilon=1e-2), load(tmp_path, shifted, activation="silu"))
    assert_close(*(dark2onnx.evaluate(network, noise(1, 3, 64, 128))["output0"] for network in networks))


def test_deepstream_yolo_s_pair_is_refused_by_name(tmp_path):
    (tmp_path / "m.cfg").write_text(cfg_text(conv(1, 1, "silu")))
    (tmp_path / "m.wts").write_text("3\nconv.weight 1  0\nbn.weight 1  0\nconv.weight 1  0\n")
    for files in (["m.cfg", "m.wts"], ["m.cfg"], ["m.wts"]):
        with pytest.raises(Dark2OnnxError, match=r"DeepStream-Yolo.*Convert the \.pt"):
            dark2onnx.load(*(tmp_path / name for name in files))
