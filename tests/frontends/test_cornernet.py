from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import DATA, PICTURES, assert_close, checked, network_of, operators, run
from other_families import invent_cornernet

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.corner_pool import reference_evaluator, schema
from dark2onnx.frontends.cornernet.loader import CORNERNET, SACCADE, SQUEEZE, decode
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder
from dark2onnx.ir.source import Source

FOLDER = DATA / "cornernet"
POOLS = np.load(FOLDER / "pools.npz")


def small(variant, size=(63, 31)):
    levels = 4 if variant is SACCADE else 2
    return invent_cornernet(
        replace(variant, stacks=2, widths=(256, *[16] * (levels - 1)), repeats=(1,) * levels), size
    )[0]


@pytest.mark.parametrize("direction", ["top", "bottom", "left", "right"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": "dynamic"},
        {"inline_functions": True},
        {"inline_functions": True, "size": "dynamic"},
    ],
)
def test_every_form_of_corner_pool_is_bit_exact(tmp_path, direction, options):
    network = network_of(tmp_path, f"[cornerpool] direction={direction}", width=13, height=7)
    model, feed = checked(network, batch=2, **options), {"images": POOLS["input"]}
    results = [run(model, POOLS["input"])["output0"], dark2onnx.evaluate(network, POOLS["input"])["output0"]]
    if options.get("inline_functions"):
        assert not model.functions and {node.domain for node in model.graph.node} == {""}
    else:
        assert operators(model) == ["CornerPool"]
        results += reference_evaluator(model).run(None, feed)
    for result in results:
        np.testing.assert_array_equal(result, POOLS[direction])


def test_the_schema_accepts_our_node_and_demands_a_direction(tmp_path):
    model = dark2onnx.convert(network_of(tmp_path, "[cornerpool] direction=top"))
    del model.functions[:]
    onnx.defs.register_schema(schema())
    try:
        onnx.checker.check_model(model)
        del model.graph.node[0].attribute[:]
        with pytest.raises(onnx.checker.ValidationError, match="direction"):
            onnx.checker.check_model(model)
    finally:
        onnx.defs.deregister_schema("CornerPool", 1, "dark2onnx")


@pytest.mark.parametrize("case", ["plain", "no_border"])
def test_decoding_equals_upstream(case):
    stored = np.load(FOLDER / "decode.npz")
    maps = [stored[f"{corner}_{kind}"] for kind in ("heat", "tag", "off") for corner in ("tl", "br")]
    x, builder = np.concatenate(maps, axis=1), Builder((12, 10, 14))
    builder.begin_layer("decode")
    rows = decode(builder.images.split(3, 3, 1, 1, 2, 2), ops.PairCorners(20, 40, 0.5, case == "no_border"))
    builder.end_layer(rows)
    network = builder.finish(rows, task="detect", classes=3, output_kind="detections", source=Source("test"))
    for result in (dark2onnx.evaluate(network, x), run(dark2onnx.convert(network, batch=2), x)):
        for got, want, valid in zip(
            result["output0"], stored[f"{case}.detections"], stored[f"{case}.num_valid"], strict=True
        ):
            assert_close(got[:valid], want[:valid, [0, 1, 2, 3, 4, 7]])
            assert not got[valid:].any()


def test_the_variant_and_classes_come_from_the_keys(tmp_path):
    tensors = {
        f"module.{key}": value.astype(np.float16) for key, value in invent_cornernet(SQUEEZE, None, 5)[1].items()
    }

    def load(changes):
        np.savez(tmp_path / "m.npz", **{key: value for key, value in (tensors | changes).items() if value is not None})
        return dark2onnx.load(tmp_path / "m.npz")

    network = load({"module.tl_heats.0.1.bias": np.ones(5)})
    assert (network.description, network.classes, network.size) == ("CornerNet-Squeeze", 5, (511, 511))
    for key, value in (
        ("hg.pre.0.bn.bias", None),
        ("hg.extra", np.ones(1)),
        ("hg.pre.0.conv.weight", np.ones((3, 128, 7, 7))),
    ):
        with pytest.raises(Dark2OnnxError, match=key):
            load({f"module.{key}": value})


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        (SQUEEZE, {"batch": 2}),
        (SQUEEZE, {"size": "dynamic"}),
        (SQUEEZE, {"input": "picture"}),
        (SQUEEZE, {"precision": "fp16", "tune": "cuda"}),
        (SQUEEZE, {"precision": "int8", "calibration": PICTURES, "max_loss": 1}),
        (CORNERNET, {"tune": "cpu", "layout": "deepstream"}),
    ],
)
def test_convert_verify_and_detect(variant, options):
    model = checked(small(variant, (63, 63)), **options)
    assert operators(model).count("CornerPool") == 4
    rows = (
        dark2onnx.Detector(model, score_threshold=0.01)
        .detect(np.random.default_rng(0).integers(0, 256, (50, 90, 3), np.uint8))
        .as_array()
    )
    assert len(rows) and rows[:, :4].min() >= 0 and rows[:, 2].max() <= 90


def test_saccade_has_its_attention_outputs():
    assert [output.name for output in checked(small(SACCADE)).graph.output] == ["output0", "att0", "att1", "att2"]
