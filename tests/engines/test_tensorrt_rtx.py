"""TensorRT for RTX parses models and builds engines with no GPU, so this is a real check on any machine."""

from importlib import import_module

import pytest
from helpers import PICTURES
from other_families import invent_cornernet, write_wts, yolov5_tensors

import dark2onnx
from dark2onnx.frontends.cornernet.loader import SQUEEZE

import_module("tensorrt_rtx_libs")  # loads the libraries that the bindings need
tensorrt = import_module("tensorrt_rtx_bindings")


def assert_builds(network, **options):
    model = dark2onnx.convert(network, tune="tensorrt", **options)
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    graph = builder.create_network(0)
    parser = tensorrt.OnnxParser(graph, logger)
    assert parser.parse(model.SerializeToString()), [str(parser.get_error(i)) for i in range(parser.num_errors)]
    config, fed = builder.create_builder_config(), graph.get_input(0)
    if -1 in tuple(fed.shape):
        usual = (1, 300, 400, 3) if options.get("input") == "picture" else (1, *network.input_shape)
        larger = [n * 2 + n % 2 if dim == -1 else n for n, dim in zip(usual, fed.shape, strict=True)]
        profile = builder.create_optimization_profile()
        profile.set_shape(fed.name, usual, usual, larger)
        config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(graph, config)
    assert engine is not None and engine.nbytes


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("layout", ["default", "nms"])
def test_precisions_and_the_nms_tail(sample, precision, layout):
    assert_builds(sample, precision=precision, layout=layout, calibration=PICTURES if precision == "int8" else None)


@pytest.mark.parametrize(
    "options",
    [
        {"input": "uint8", "layout": "deepstream", "batch": 4},
        {"batch": "dynamic", "layout": "nms"},
        {"size": "dynamic"},
        {"input": "picture"},
        {"input": "picture", "resize": "letterbox"},
    ],
)
def test_inputs(sample, options):
    assert_builds(sample, **options)


def test_yolov5s(tmp_path):
    assert_builds(dark2onnx.load(write_wts(tmp_path / "s.wts", yolov5_tensors(unit=32, classes=80))), layout="nms")


@pytest.mark.parametrize("options", [{}, {"size": "dynamic"}])
def test_cornernet_squeeze(options):
    assert_builds(invent_cornernet(SQUEEZE, None, 80)[0], **options)
