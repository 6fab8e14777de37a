"""`--opset`."""

import ast
from dataclasses import replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from helpers import DATA, PICTURES, ROOT, checked, conv, head, network_of, operators, run
from other_families import invent_cornernet

import dark2onnx
from dark2onnx.base.errors import OptionError, PassError
from dark2onnx.compiler.emitter import OPSET, Emitter
from dark2onnx.compiler.export import export
from dark2onnx.compiler.opsets import RULES
from dark2onnx.compiler.surgery import typed
from dark2onnx.frontends.cornernet.loader import SQUEEZE
from dark2onnx.model.plan import BuildPlan

IR_VERSIONS = {11: 6, 12: 7, 13: 7, 14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9}
ENDS = [11, 20]  # between them, they meet every difference from 17
TWO_HEADS = conv(8, 3) + "[maxpool] size=2 stride=2" + head() + "[route] layers=1 [upsample] stride=2" + head()


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return network_of(tmp_path_factory.mktemp("opsets"), TWO_HEADS)


@pytest.mark.parametrize("opset", IR_VERSIONS)
def test_each_opset_comes_with_the_ir_version_of_its_day(detector, opset):
    model = checked(detector, opset=opset, input="picture", layout="nms")
    assert model.ir_version == IR_VERSIONS[opset]
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]


@pytest.mark.parametrize("opset", ENDS)
@pytest.mark.parametrize(
    "options",
    [
        {"layout": "raw"},
        {"layout": "deepstream", "batch": 2, "input": "uint8"},
        {"layout": "boxes-confs", "precision": "fp16", "tune": "cuda"},
        {"layout": "opencv", "batch": "dynamic", "tune": "cpu", "cpu_block": 8},
        {"layout": "nms", "tune": "tensorrt"},
        {"layout": "nms", "tune": "none", "size": "dynamic"},
        {"input": "picture", "resize": "letterbox", "tune": "none"},
    ],
    ids=str,
)
def test_layouts_inputs_and_tunings(detector, opset, options):
    checked(detector, opset=opset, **options)


@pytest.mark.parametrize("opset", ENDS)
@pytest.mark.parametrize("layout", ["raw", "deepstream"])
def test_detect_reads_the_layouts_that_it_has_to_extend(sample, opset, layout):
    def found(**options):
        result = dark2onnx.Detector(dark2onnx.convert(sample, **options), provider="cpu").detect(
            PICTURES / "scene-1.jpg"
        )
        return [(item.score, *item.box) for item in result]

    assert found()
    np.testing.assert_allclose(found(opset=opset, layout=layout), found(), atol=1e-3)


@pytest.mark.parametrize("opset", ENDS)
@pytest.mark.parametrize(
    "layers",
    [
        conv(14, 1, "linear") + "[region] num=2 anchors=1,2,2,1 classes=2 coords=4 softmax=1",
        conv(6, 1, "normalize_channels_softmax") + conv(6, 1, "normalize_channels"),
        conv(6) + "[avgpool] [softmax]",
        conv(6) + "[softmax] groups=2",
    ],
    ids=["region", "over channels", "classifier", "groups"],
)
def test_softmax_and_sums_keep_their_axes(tmp_path, layers, opset):
    checked(network_of(tmp_path, layers), opset=opset)


@pytest.mark.parametrize("opset", [11, 14, 15, 20])
@pytest.mark.parametrize("size", [None, "dynamic"])
def test_corner_pool_is_a_function_where_the_ir_version_has_them(tmp_path, opset, size):
    pools = np.load(DATA / "cornernet/pools.npz")
    network = network_of(tmp_path, "[cornerpool] direction=left", size, width=13, height=7)
    model = checked(network, opset=opset, batch=2)
    assert [entry.version for function in model.functions for entry in function.opset_import] == [opset] * (opset >= 15)
    np.testing.assert_array_equal(run(model, pools["input"])["output0"], pools["left"])


@pytest.mark.parametrize("opset", ENDS)
def test_cornernet(opset):
    network, _ = invent_cornernet(replace(SQUEEZE, stacks=1, widths=(256, 16), repeats=(1, 1)), (63, 63))
    checked(network, opset=opset)


@pytest.mark.parametrize("opset", [13, 20])
def test_int8(sample, opset):
    model = checked(sample, opset=opset, precision="int8", calibration=PICTURES, max_loss=1)
    assert "QuantizeLinear" in operators(model)


def test_int8_is_refused_below_the_opset_that_has_a_scale_for_each_filter(sample):
    with pytest.raises(OptionError, match="opset=13"):
        dark2onnx.convert(sample, opset=12, precision="int8", calibration=PICTURES)


def test_every_operator_that_the_compiler_names_has_a_rule():
    """If this fails, compare the operator's versions from 11 to 20 and add it to compiler/opsets.py."""
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    trees = [ast.parse(path.read_text()) for path in (ROOT / "dark2onnx/compiler").rglob("*.py")]
    named = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)} & standard
    assert "Conv" in named and named <= RULES.keys()


def test_every_operator_with_a_rule_exists_in_opset_11():
    assert all(onnx.defs.has(operator, 11) for operator in RULES)


def test_an_operator_without_a_rule_is_not_passed_through():
    graph = gs.Graph(inputs=[typed(gs.Variable("images"), [1, 2, 3])], opset=OPSET)
    graph.outputs = [typed(Emitter(graph)("Hardmax", graph.inputs[0], axis=1), [1, 2, 3])]
    with pytest.raises(PassError, match="Hardmax has no form for opset=12"):
        export(graph, BuildPlan(opset=12))
