"""The rewrites that GPU providers make as they open a model, and the check of their results. All of it on the CPU."""

import numpy as np
import onnx
import pytest
from helpers import assert_close, noise

import dark2onnx
from dark2onnx.base.errors import ProviderError
from dark2onnx.model.shape_profile import usual_shapes
from dark2onnx.runtime import ort
from dark2onnx.runtime.cpu_check import CpuCheck, difference
from dark2onnx.runtime.providers import provider_named
from dark2onnx.runtime.session import Session
from dark2onnx.runtime.workarounds import AVOID_CONV_TRANSPOSE, PAD_CONV_CHANNELS, SPLIT_LONG_CONCATS, worked_around

X = {"x": noise(2, 6, 5, 7)}


def model_of(body, opset=17, **constants):
    text = f'<ir_version: 8, opset_import: ["": {opset}]> g (float[2, 6, 5, 7] x) => (float[?, ?, ?, ?] y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in constants.items())
    return model


@pytest.fixture
def request_for(monkeypatch):
    """What a provider is given for a model."""
    cpu, requests = provider_named("cpu"), []
    open_model = cpu.open
    monkeypatch.setattr(cpu, "open", lambda request: requests.append(request) or open_model(request))
    return lambda model, **settings: Session(model, "cpu", **settings) and requests[-1]


@pytest.fixture
def rewritten(request_for):
    """A model's nodes after a workaround, which must keep its result."""

    def rewritten(model, workaround):
        source = worked_around(request_for(model), workaround).source
        assert_close(Session(source, "cpu").run(X)["y"], Session(model, "cpu").run(X)["y"], 1e-5)
        return onnx.load_model_from_string(source).graph.node

    return rewritten


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize(
    ("body", "shape", "pads"),
    [
        ("y = Conv(x, w)", (4, 6, 3, 3), 1),
        ("y = Conv<strides = [2, 2]>(x, w)", (4, 6, 1, 1), 1),
        ("v = Identity(w) y = Conv(x, v)", (4, 6, 3, 3), 2),
        ("y = Conv(x, w)", (4, 6, 1, 1), 0),
        ("y = Conv(x, w)", (5, 6, 3, 3), 0),
        ("y = Conv<group = 2>(x, w)", (4, 3, 3, 3), 0),
    ],
)
def test_channels_are_padded_only_where_webgpu_is_wrong(rewritten, opset, body, shape, pads):
    nodes = rewritten(model_of(body, opset, w=noise(*shape)), PAD_CONV_CHANNELS)
    assert [node.op_type for node in nodes].count("Pad") == pads


@pytest.mark.parametrize(("count", "concats"), [(32, 1), (33, 3), (1100, 38)])
def test_no_concat_keeps_more_than_32_inputs(rewritten, count, concats):
    parts = ", ".join("xnn"[index % 3] for index in range(count))
    nodes = rewritten(model_of(f"n = Neg(x) y = Concat<axis = 2>({parts})"), SPLIT_LONG_CONCATS)
    assert len(nodes) == 1 + concats and max(len(node.input) for node in nodes) <= 32


@pytest.mark.parametrize(
    ("kernel", "stride", "pads", "groups"),
    [((4, 4), 2, [1] * 4, 1), ((2, 2), 2, [0] * 4, 1), ((3, 5), 2, [1, 0, 2, 1], 2), ((3, 3), 1, [1] * 4, 6),
     ((2, 2), 3, [0] * 4, 1)],
)  # fmt: skip
def test_a_transposed_convolution_becomes_a_plain_one(rewritten, kernel, stride, pads, groups):
    body = f"y = ConvTranspose<strides = [{stride}, {stride}], pads = {pads}, group = {groups}>(x, w, b)"
    nodes = rewritten(model_of(body, w=noise(6, 3, *kernel) - 0.5, b=noise(3 * groups)), AVOID_CONV_TRANSPOSE)
    assert [node.op_type for node in nodes] == ["Conv", "DepthToSpace", "Slice"]


@pytest.mark.parametrize("options", [{}, {"layout": "nms"}, {"layout": "nms", "tune": "cuda", "batch": "dynamic"}])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_check_finds_one_wrong_layer(sample, request_for, options, precision, tmp_path, monkeypatch):
    monkeypatch.setenv("DARK2ONNX_CACHE", str(tmp_path))
    check = CpuCheck(request_for(dark2onnx.convert(sample, precision=precision, **options)), ["a device"])
    request = check.request
    shapes = usual_shapes(request.inputs, request.info, {"batch": 3})
    wrong = onnx.load_model_from_string(request.source)
    weights = [tensor for tensor in wrong.graph.initializer if len(tensor.dims) == 4 and tensor.dims[1] > 3][2]
    weights.raw_data = onnx.numpy_helper.to_array(weights)[:, ::-1].tobytes()
    session = ort.onnxruntime().InferenceSession(wrong.SerializeToString())
    with pytest.raises(ProviderError, match="its results are wrong"):
        check.hold(lambda feeds: session.run(None, feeds), shapes)
    check.hold(ort.OrtSession(request, [(ort.CPU, {})]).run_all, shapes)
    check.hold(lambda feeds: pytest.fail("a pass is remembered"), shapes)


def test_nan_from_the_device_is_a_difference_unless_the_cpu_has_it_too():
    values = np.array([1, 2, np.nan], np.float32)
    assert difference(values, values) == 0
    assert difference(values, np.ones(3, np.float32)) > 1
