"""TensorRT for RTX parses models and builds engines with no GPU, so this is a real check on any machine."""

from importlib import import_module

import pytest
from helpers import PICTURES, network_of
from other_families import invent_cornernet, write_wts, yolov5_tensors

import dark2onnx
from dark2onnx.frontends.cornernet.loader import SQUEEZE

import_module("tensorrt_rtx_libs")  # loads the libraries that the bindings need
tensorrt = import_module("tensorrt_rtx_bindings")


def parsed(network, **options):
    model = dark2onnx.convert(network, tune="tensorrt", **options)
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    graph = builder.create_network(0)
    parser = tensorrt.OnnxParser(graph, logger)
    assert parser.parse(model.SerializeToString()), [str(parser.get_error(i)) for i in range(parser.num_errors)]
    return builder, graph, parser, logger


def assert_builds(network, **options):
    builder, graph, *_kept_alive = parsed(network, **options)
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


@pytest.mark.parametrize(
    ("direction", "backwards"), [("top", True), ("bottom", False), ("left", True), ("right", False)]
)
@pytest.mark.parametrize("size", [None, "dynamic"])
def test_the_parser_reads_corner_pool_s_attributes_through_the_function(tmp_path, direction, backwards, size):
    """An engine would also build if they were silently dropped."""
    _builder, graph, *_kept_alive = parsed(network_of(tmp_path, f"[cornerpool] direction={direction}", size=size))

    def layers(kind, interface):
        found = [layer for layer in map(graph.get_layer, range(graph.num_layers)) if layer.type == kind]
        for layer in found:
            layer.__class__ = interface
        return found

    vertical = direction in ("top", "bottom")
    if size:
        (iterator,) = layers(tensorrt.LayerType.ITERATOR, tensorrt.IIteratorLayer)
        assert iterator.reverse == backwards
        assert tuple(iterator.get_input(0).shape)[2:] == ((1, -1) if vertical else (-1, 1))
    else:
        (pool,) = layers(tensorrt.LayerType.POOLING, tensorrt.IPoolingLayer)
        assert (pool.pre_padding[0], pool.post_padding[0]) == ((0, 15) if backwards else (15, 0))
        assert tuple(pool.get_input(0).shape)[2:] == ((12, 16) if vertical else (16, 12))
