"""Each kind of fault is planted in a file without metadata or names, and must come back as the cause."""

from dataclasses import replace

import numpy as np
import pytest
from foreign_files import (
    LAYERS,
    NORM,
    ONE_CLASS,
    Surgeon,
    as_classes_boxes,
    edit_constant,
    foreign,
    nodes_of,
    optimised,
    set_attributes,
    small_network,
)
from helpers import conv
from onnx import helper, numpy_helper

import dark2onnx
from dark2onnx.ir import ops

NEW_COORDS = LAYERS.replace(conv(16, 1, "linear"), conv(16, 1, "logistic")).replace(
    "classes=3", "classes=3 new_coords=1"
)
FORMS = [
    {"layout": "boxes-confs"},
    {"layout": "yolov5", "tune": "none"},
    {"layout": "deepstream", "precision": "fp16"},
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return small_network(tmp_path_factory.mktemp("source"))


def with_ops(network, kind, edit, layers=None):
    def changed(node):
        is_chosen = isinstance(node.op, kind) and (layers is None or node.layer in layers)
        return replace(node, op=edit(node.op)) if is_chosen else node

    return replace(network, nodes=tuple(map(changed, network.nodes)))


def assert_causes(model, source, layer, *texts):
    report = dark2onnx.verify(model, source)
    assert not report.passed and report.first_difference.layer == layer
    assert len(report.causes) == len(texts), report.causes
    for cause, text in zip(report.causes, texts, strict=True):
        assert text in cause


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("written", "planted", "layer", "text"),
    [
        ("scale_x_y=1.1", "scale_x_y=1.25", 14, "scale_x_y is 1.25, where the source has 1.1"),
        ("20,24,40,30", "21,24,40,35", 9, "the anchors are 21,24 40,35, where the source has 20,24 40,30"),
        ("6,8,12,9", "12,16,24,18", 14, "2 times the source's"),
        ("activation=swish", "activation=linear", 5, "the activation (swish) is skipped"),
        ("activation=mish", "activation=swish", 2, "the activation is swish, where the source has mish"),
        ("activation=leaky", "activation=relie", 0, "the activation is leaky with slope 0.01"),
        ("activation=relu", "activation=gelu", 7, "the activation is gelu"),
        ("dilation=1", "dilation=2", 5, "dilation is 2, where the source has 1"),
        ("size=3 stride=2", "size=3 stride=2 padding=1", 1, "padding (top, left, bottom, right) is (0, 0, 1, 1)"),
        ("size=3 stride=2", "size=2 stride=2", 1, "the pool's size is 2"),
        ("group_id=1", "group_id=0", 4, "group_id 0"),
        ("layers=-1,5", "layers=5,-1", 12, "in the order 2, 1"),
        ("[shortcut] from=1", "[route] layers=-1", 3, "the shortcut is skipped"),
    ],
)
def test_a_misread_setting(source, tmp_path, form, written, planted, layer, text):
    assert_causes(foreign(small_network(tmp_path, LAYERS.replace(written, planted)), **form), source, layer, text)


@pytest.mark.parametrize("form", [*FORMS[:2], {"layout": "raw"}])
@pytest.mark.parametrize(("epsilon", "shown"), [(1e-4, "1e-4"), (2.5e-3, "2.5e-3")])
def test_another_epsilon(source, form, epsilon, shown):
    planted = with_ops(source, ops.BatchNorm, lambda op: replace(op, epsilon=epsilon))
    assert_causes(foreign(planted, **form), source, 0, f"and 3 more layers, batch norm uses epsilon {shown}")


@pytest.mark.parametrize("form", [*FORMS, {"layout": "raw"}])
@pytest.mark.parametrize("share", [0.02, 5])
def test_other_weights(source, form, share):
    """From a neighbouring checkpoint, and from another training, whose filters cannot be paired by their values."""
    rng = np.random.default_rng(1)

    def trained_on(op):
        noise = rng.normal(0, op.weights.std(), op.weights.shape)
        return replace(op, weights=((op.weights + share * noise) / np.hypot(1, share)).astype(np.float32))

    assert_causes(
        foreign(with_ops(source, ops.Conv, trained_on), **form),
        source,
        0,
        "5 more layers, the file was made from other weights",
    )


@pytest.mark.parametrize("form", FORMS)
def test_new_coords(source, tmp_path, form):
    squared = small_network(tmp_path / "squared", NEW_COORDS)
    ignored = small_network(tmp_path / "ignored", NEW_COORDS.replace("new_coords=1", ""))
    assert_causes(foreign(ignored, **form), squared, 9, "new_coords is ignored")
    assert_causes(foreign(squared, **form), source, 9, "as new_coords=1")
    assert_causes(foreign(source, **form), squared, 8, "(logistic) is skipped", "new_coords is ignored")


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        ({"mode": "linear", "coordinate_transformation_mode": "half_pixel"}, "is bilinear with half_pixel"),
        ({"mode": "linear", "coordinate_transformation_mode": "align_corners"}, "is bilinear with align_corners"),
        ({"nearest_mode": "round_prefer_ceil"}, "rounds to the nearest cell"),
    ],
)
def test_another_upsampling(source, attributes, text):
    model = foreign(source, layout="raw")
    set_attributes(nodes_of(model, "Resize")[0], **attributes)
    assert_causes(model, source, 11, f"the upsample {text}")


def test_a_convolution_padded_as_in_tensorflow(source):
    planted = with_ops(source, ops.Conv, lambda op: replace(op, pads=(0, 0, 1, 1)), [0])
    assert_causes(foreign(planted), source, 0, "the convolution's padding (top, left, bottom, right) is (0, 0, 1, 1)")


def test_a_pool_padded_with_zeros(source):
    model = foreign(source, layout="raw")
    pool = nodes_of(model, "MaxPool")[0]
    model.graph.initializer.append(numpy_helper.from_array(np.array([0, 0, 1, 1] * 2, np.int64), "widths"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(-1e-30, np.float32), "zero"))
    pad = helper.make_node("Pad", [pool.input[0], "widths", "zero"], ["padded"])
    pool.input[0] = "padded"
    set_attributes(pool, pads=[0, 0, 0, 0])
    model.graph.node.insert(list(model.graph.node).index(pool), pad)
    assert_causes(model, source, 1, "the pool's padding is filled with zeros")


def test_a_fault_that_changes_the_shapes(source, tmp_path):
    planted = small_network(tmp_path, LAYERS.replace("stride=2 batch", "stride=1 batch"))
    assert_causes(foreign(planted, layout="raw"), source, 0, "strides are (1, 1), where the source has (2, 2)")


def test_an_activation_where_the_source_has_none(source, tmp_path):
    linear = small_network(tmp_path, LAYERS.replace("activation=relu", "activation=linear"))
    assert_causes(foreign(source), linear, 7, "the activation is relu, where the source has linear")


def test_a_skipped_activation_of_several_operations(tmp_path):
    source, planted = (
        small_network(tmp_path / name, LAYERS.replace("=swish", f"={name}")) for name in ("gelu", "linear")
    )
    assert_causes(foreign(planted), source, 5, "the activation is skipped")


def test_bgr(source):
    planted = with_ops(source, ops.Conv, lambda op: replace(op, weights=op.weights[:, ::-1].copy()), [0])
    assert_causes(foreign(planted), source, 0, "BGR")


def test_a_wrong_stride(source):
    add = Surgeon(foreign(source, layout="yolov5"))
    factors = np.ones((480, 8))
    factors[96:, :2] = 2
    assert_causes(
        add.with_outputs(add("Mul", add.outputs[0], factors)), source, 14, "the stride is 8, where the source has 4"
    )


def test_a_dropped_class_probability(source):
    assert_causes(as_classes_boxes(source, drops_classes=True), source, 9, "the class probability is dropped")


def test_several_faults_are_all_named(source, tmp_path):
    layers = LAYERS.replace("=leaky", "=relu").replace("size=3 stride=2", "size=3 stride=2 padding=1")
    planted = small_network(tmp_path, layers.replace("scale_x_y=1.2", ""))
    model = foreign(with_ops(planted, ops.BatchNorm, lambda op: replace(op, epsilon=1e-3)))
    assert_causes(model, source, 0, "epsilon 1e-3", "is relu", "padding", "scale_x_y is 1,")


@pytest.mark.parametrize("layout", ["raw", "boxes-confs"])
@pytest.mark.parametrize(
    ("written", "planted", "layer"), [("=leaky", "=hardtan", 0), ("=swish", "=plse", 5), ("scale=3", "", 11)]
)
def test_a_fault_with_no_explanation_gets_its_layer_and_no_guess(tmp_path, layout, written, planted, layer):
    layers = LAYERS.replace("[upsample]", "[upsample] scale=3")
    model = foreign(small_network(tmp_path, layers.replace(written, planted)), layout=layout)
    assert_causes(model, small_network(tmp_path, layers), layer)


def test_a_cause_is_not_stated_while_another_difference_is_unexplained(source, tmp_path):
    planted = small_network(tmp_path, LAYERS.replace("=leaky", "=relu").replace("=swish", "=plse"))
    assert_causes(foreign(planted), source, 0)


def test_an_unexplained_decoding_names_its_head(source):
    add = Surgeon(foreign(source, layout="yolov5"))
    powers = np.ones((480, 8))
    powers[96:, 2:4] = 1.1
    assert_causes(add.with_outputs(add("Pow", add.outputs[0], powers)), source, 14)


def test_nan_never_passes(source):
    model = foreign(source)
    edit_constant(model, nodes_of(model, "Conv")[1].input[1], lambda kernel: kernel * np.nan)
    report = dark2onnx.verify(model, source, tolerance=1e30)
    assert not report.passed and report.first_difference.layer == 2 and not report.causes


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_weights_that_the_next_step_puts_right_are_no_fault(tmp_path, precision):
    """The source doubles after its activation, and the file in its weights."""
    layers = LAYERS.replace(f"stride=2 {NORM}", "stride=2").replace(
        "[maxpool] size=3 stride=2", "[upsample] stride=1 scale=2"
    )
    source, plain = (small_network(tmp_path, text) for text in (layers, layers.replace("scale=2", "")))
    doubled = with_ops(plain, ops.Conv, lambda op: replace(op, weights=op.weights * 2, bias=op.bias * 2), [0])
    assert dark2onnx.verify(foreign(doubled, precision=precision), source).passed
    slipped = with_ops(doubled, ops.Unary, lambda op: ops.Unary("relu"), [5])
    assert_causes(foreign(slipped, precision=precision), source, 5, "is relu")


def test_a_slight_scale_x_y_shows_through_float16_outputs(sample):
    def in_float16(network):
        add = Surgeon(foreign(network, layout="boxes-confs", precision="fp16"))
        return add.with_outputs(*(add("Cast", add("Cast", name, to=10), to=1) for name in add.outputs))

    assert dark2onnx.verify(in_float16(sample), sample).passed
    planted = with_ops(sample, ops.PlaceBoxes, lambda op: replace(op, gain=1.45), [sample.heads[1].layer])
    assert_causes(in_float16(planted), sample, sample.heads[1].layer, "scale_x_y is 1.45")


@pytest.mark.parametrize("activation", ["leaky", "relu", "relu6", "logistic"])
def test_a_cause_shows_through_fused_convolutions(tmp_path, activation):
    source = small_network(tmp_path, LAYERS.replace("activation=relu", f"activation={activation}"))
    wrong = with_ops(source, ops.BatchNorm, lambda op: replace(op, epsilon=1e-3), layers=[7])
    model = optimised(foreign(wrong, tune="none"), tmp_path, "EXTENDED")
    assert nodes_of(model, "FusedConv")
    assert_causes(model, source, 7, "epsilon 1e-3")


@pytest.mark.posix("ONNX Runtime crashes under Wine as it saves a file that is optimised for one CPU")
def test_no_layer_is_blamed_in_a_file_that_was_optimised_for_one_cpu(source, tmp_path):
    wrong = with_ops(source, ops.BatchNorm, lambda op: replace(op, epsilon=1e-2), layers=[7])
    model = optimised(foreign(wrong, tune="none"), tmp_path, "ALL")
    if not nodes_of(model, "ReorderOutput"):
        pytest.skip("ONNX Runtime has no blocked layout for this CPU")
    with pytest.raises(dark2onnx.Dark2OnnxError, match="file that it was optimised from"):
        dark2onnx.verify(model, source)
    assert dark2onnx.verify(optimised(foreign(source, tune="none"), tmp_path, "ALL"), source).passed


@pytest.mark.parametrize("layout", ["boxes-confs", "deepstream", "yolov5", "raw"])
def test_one_class_that_is_scored_in_the_other_way(tmp_path, layout):
    product = small_network(tmp_path, ONE_CLASS)
    objectness = small_network(tmp_path, ONE_CLASS, one_class="objectness")
    assert_causes(foreign(objectness, layout=layout), product, 8, "the class probability is dropped.")
    model = foreign(product, layout=layout)
    if layout in ("yolov5", "raw"):  # which leave the score to their reader
        report = dark2onnx.verify(model, objectness)
        assert report.passed and "must ignore this model's class" in report.notes[0]
    else:
        assert_causes(model, objectness, 9, "where the source takes objectness alone.")
