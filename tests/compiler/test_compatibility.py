"""The forms written for old OpenCV, old ONNX Runtime and pnnx. tests/consumers runs them there."""

import onnx
import pytest
from helpers import DATA, checked, conv, head, network_of, noise, operators, run

import dark2onnx


@pytest.mark.parametrize("tuning", [{"tune": "none"}, {}, {"tune": "cpu", "cpu_block": 8}, {"tune": "cuda"}], ids=str)
@pytest.mark.parametrize("layout", ["default", "opencv", "boxes-confs"])
def test_no_split_is_uneven(sample, tuning, layout):
    model = dark2onnx.convert(sample, layout=layout, **tuning)
    assert "Slice" in operators(model)
    sizes = {node.input[1] for node in model.graph.node if node.op_type == "Split" and node.input[1:]}
    assert all(len(set(onnx.numpy_helper.to_array(x))) == 1 for x in model.graph.initializer if x.name in sizes)


def test_even_groups_stay_a_split(tmp_path):
    model = checked(network_of(tmp_path, conv(4) + "[route] layers=-1 groups=2 group_id=1" + conv(2)))
    assert operators(model).count("Split") == 1 and run(model, noise(1, 3, 12, 16))["output0"].shape[1] == 2


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (4, 4), (4, 2), (4, 1), (2, 3)])
@pytest.mark.parametrize(("width", "height"), [(8, 12), (8, 9), (7, 5)])
def test_pools_are_padded_evenly(tmp_path, size, stride, width, height):
    layers = conv(2, 1, "linear") + f"[maxpool] size={size} stride={stride}"
    model = checked(network_of(tmp_path, layers, width=width, height=height))
    (pool,) = (node for node in model.graph.node if node.op_type == "MaxPool")
    pads = onnx.helper.get_node_attr_value(pool, "pads")
    assert pads[:2] == pads[2:]


@pytest.mark.parametrize(
    "options", [{}, {"tune": "none"}, {"tune": "cuda", "precision": "fp16"}, {"opset": 11}], ids=str
)
def test_zeros_before_a_pool_cannot_be_merged_into_it(options):
    network = dark2onnx.load(DATA / "pytorch/yolov3-v9.6-unstripped/model.pt")
    model = dark2onnx.convert(network, **options)
    (pad,) = (node for node in model.graph.node if node.op_type == "Pad")
    (value,) = (onnx.numpy_helper.to_array(x) for x in model.graph.initializer if x.name == pad.input[2])
    assert any(value.tobytes()) and abs(float(value)) < 1e-20
    assert dark2onnx.verify(model, network, provider="cpu").passed


@pytest.mark.parametrize("activation", ["relu6", "hardtan", "hard_mish"])
def test_only_the_opencv_layout_gives_up_clip(tmp_path, activation):
    network = network_of(tmp_path, conv(8, 3, activation) + head())
    assert "Clip" in operators(dark2onnx.convert(network))
    assert "Clip" not in operators(checked(network, layout="opencv"))


@pytest.mark.parametrize("batch", [1, "dynamic"])
def test_the_opencv_layout_has_a_node_named_after_each_output(sample, batch):
    model = checked(sample, layout="opencv", batch=batch, output_names=["yolo_82", "yolo_94"])
    named = {node.name: node.op_type for node in model.graph.node if node.name.startswith("yolo_")}
    assert named == {"yolo_82": "Transpose", "yolo_94": "Transpose"}
