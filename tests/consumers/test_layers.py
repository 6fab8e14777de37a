"""Small networks with the layers that old OpenCV or pnnx misread in their usual ONNX form."""

import numpy as np
import pytest
from helpers import DATA, assert_close, conv, head, network_of, noise
from runtimes import run_model

import dark2onnx
from dark2onnx.verification.comparison import candidates_error

OLD_OPENCV = ["opencv-4.5.5", "opencv-4.6", "opencv-4.8"]
ALL = [*OLD_OPENCV, "ncnn", "litert"]
REGION = conv(14, 1, "linear") + "[region] num=2 anchors=1,2,2,1 classes=2 coords=4 "
# Each with the consumers that can load it at all.
NETWORKS = {
    "reorg": (
        "[reorg] stride=2" + conv(16) + "[reorg3d] stride=2 reverse=1" + REGION + "softmax=1",
        ALL,
    ),
    "pools": (
        "[maxpool] size=4 stride=1 [maxpool] size=4 stride=4 [maxpool] size=2 stride=2 [maxpool] size=2 stride=1"
        + head(),
        ALL,
    ),
    "padded shortcut": (conv(20) + "[shortcut] from=-2" + head(), ALL),
    "yolov1": (
        "[connected] output=48 activation=linear [detection] classes=2 side=2 num=2 coords=4",
        ALL,
    ),
    "comparisons": (conv(32, 1, "linear") + conv(8, 1, more="xnor=1 batch_normalize=1") + REGION, OLD_OPENCV),
    "gaussian": (conv(22, 1, "linear") + "[Gaussian_yolo] num=2 anchors=3,4,8,6 classes=2", OLD_OPENCV),
    "reductions": ("[maxpool] maxpool_depth=1 out_channels=4 [upsample] stride=-2", OLD_OPENCV),
}


def check(runtime, layers, folder):
    assert_close(*got_and_wanted(runtime, network_of(folder, conv(16, 3) + layers), folder))


def got_and_wanted(runtime, network, folder):
    images = noise(2, *network.input_shape)
    dark2onnx.save(dark2onnx.convert(network), folder / "model.onnx")
    run_model(runtime, folder / "model.onnx", images[:, None], folder)
    return np.load(folder / "output.npy"), dark2onnx.evaluate(network, images)["output0"]


@pytest.mark.parametrize(("name", "runtime"), [(name, x) for name, (_, runtimes) in NETWORKS.items() for x in runtimes])
def test_layers(name, runtime, tmp_path):
    check(runtime, NETWORKS[name][0], tmp_path)


@pytest.mark.parametrize("classes", [1, 2, 3, 4, 7, 80])
@pytest.mark.parametrize("runtime", OLD_OPENCV[:2])
def test_class_counts(runtime, classes, tmp_path):
    groups = "[route] layers=-1 groups=2 group_id=1"
    check(runtime, groups + head(classes) + "[route] layers=0 [upsample] stride=2" + head(classes), tmp_path)


@pytest.mark.parametrize("runtime", ["onnxruntime-1.22", "opencv-4.6", "opencv-5", "openvino", "ncnn", "litert"])
def test_zeros_before_a_pool(runtime, tmp_path):
    network = dark2onnx.load(DATA / "pytorch/yolov3-v9.6-unstripped/model.pt", size=64)
    assert candidates_error(*got_and_wanted(runtime, network, tmp_path), network.size) < 1e-4
