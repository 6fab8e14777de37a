"""The tensorrt provider's engine builder, with TensorRT for RTX in place of TensorRT 10, which needs a GPU.

The two have one parser and one Python interface.
"""

from importlib import import_module

import numpy as np
import onnx
import pytest
from helpers import PICTURES, SAMPLE

import dark2onnx
from dark2onnx.base.errors import ProviderError
from dark2onnx.model.shape_profile import ShapeProfile, usual_shapes
from dark2onnx.runtime.providers import tensorrt as provider
from dark2onnx.runtime.session import Session

import_module("tensorrt_rtx_libs")  # loads the libraries that the bindings need
tensorrt = import_module("tensorrt_rtx_bindings")

pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")


@pytest.fixture
def build(monkeypatch, tmp_path):
    """Opens a session as far as the engine. Gives the model that ONNX Runtime would get, and the network's flags."""
    built, flags, create = [], [], tensorrt.Builder.create_network

    def only_build(self, request):
        shapes = usual_shapes(request.inputs, request.info, request.usual_dims)
        profile = ShapeProfile.around(request.inputs, request.info, shapes)
        built.append(provider.build_engine(request, profile, tmp_path / "timings"))
        raise RuntimeError("built")

    monkeypatch.setattr(provider, "tensorrt", lambda: tensorrt)
    monkeypatch.setattr(
        tensorrt.Builder, "create_network", lambda self, given: flags.append(given) or create(self, given)
    )
    monkeypatch.setattr(provider.TensorRt, "open", only_build)

    def build(model, **settings):
        with monkeypatch.context() as patch, pytest.raises(ProviderError, match=r"built$"):
            patch.setattr(provider.TensorRt, "missing", lambda self, device: [])  # not earlier, or convert would use it
            Session(model, "tensorrt", **settings)
        return built[-1], flags[-1]

    return build


def types_of(model):
    return {
        value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        for value in model.graph.output
    }


def test_float16_computes_in_float16_and_decodes_in_float32(sample, build):
    model = dark2onnx.convert(sample, tune="tensorrt", precision="fp16")
    convolution, exponential = (
        next(node.output[0] for node in model.graph.node if node.op_type == op) for op in ("Conv", "Exp")
    )
    wrapped, flags = build(model, expose=[convolution, exponential], exact=True)
    assert flags == 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    assert list(types_of(wrapped).items()) == [
        ("output0", np.float32),
        (convolution, np.float16),
        (exponential, np.float32),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "int8", "calibration": PICTURES, "batch": "dynamic", "layout": "nms"},
        {"input": "picture", "batch": "dynamic", "opset": 20},
        {"size": "dynamic", "opset": 11},
    ],
    ids=str,
)
def test_an_engine_is_built_for_the_shapes_in_use(options, build):
    network = dark2onnx.load(SAMPLE, size=options.pop("size", None))
    model = dark2onnx.convert(network, tune="tensorrt", **options)
    wrapped, _ = build(model, usual_dims={"batch": 4})
    assert list(types_of(wrapped)) == [value.name for value in model.graph.output]
    assert len(onnx.helper.get_node_attr_value(wrapped.graph.node[0], "ep_cache_context")) > 10_000


def test_a_failed_build_gives_its_reason_and_prints_nothing(build, capfd, monkeypatch):
    monkeypatch.setattr(provider.TensorRt, "missing", lambda self, device: [])
    text = """<ir_version: 8, opset_import: ["": 17]>
        nms (float[1, 9, 4] boxes, float[1, 1, 9] scores) => (int64[n, 3] kept)
        <int64[1] most = {5}> { kept = NonMaxSuppression(boxes, scores, most) }"""
    with pytest.raises(ProviderError, match=r"could not build an engine: \S"):
        Session(onnx.parser.parse_model(text), "tensorrt")
    assert capfd.readouterr().out == ""


def test_deepstream_s_pins_name_tensorrt_s_layers(sample, tmp_path):
    model = dark2onnx.convert(sample, tune="tensorrt", precision="fp16", layout="deepstream")
    dark2onnx.bundle(model, target="deepstream", output=tmp_path)
    config = (tmp_path / "config_infer_primary_tensorrt8.txt").read_text()
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    network = tensorrt.Builder(logger).create_network(0)
    parser = tensorrt.OnnxParser(network, logger)
    assert parser.parse(model.SerializeToString())
    computing = (tensorrt.LayerType.ELEMENTWISE, tensorrt.LayerType.UNARY, tensorrt.LayerType.ACTIVATION)
    layers = [layer for layer in map(network.get_layer, range(network.num_layers)) if layer.type in computing]
    decoding = [layer.name for layer in layers if layer.get_output(0).dtype == tensorrt.float32]
    assert decoding and all(f"{name}:fp32:gpu" in config for name in decoding)
