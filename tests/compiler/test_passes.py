"""Each pass has a case where it fires and one where it must not, and the numbers hold in both."""

import inspect
from dataclasses import asdict

import numpy as np
import onnx
import pytest
from helpers import checked, conv, head, network_of, operators, run

import dark2onnx
from dark2onnx.base.errors import PassError
from dark2onnx.compiler.export import export
from dark2onnx.compiler.lowering.graph import lower
from dark2onnx.compiler.lowering.operations import LOWERINGS
from dark2onnx.compiler.passes.pool_before_activation import pool_before_activation
from dark2onnx.compiler.passes.runner import passes_for, run_passes
from dark2onnx.compiler.passes.slice_partial_splits import slice_partial_splits
from dark2onnx.conversion.assembly import Assembler
from dark2onnx.conversion.converter import build
from dark2onnx.ir import ops
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.tuning import Tuning, Winograd
from dark2onnx.oracle.operations import ORACLES
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import resolve

NORM = "batch_normalize=1"
POOL = "[maxpool] size={} stride={} "
SPP = conv(4) + POOL.format(5, 1) + "[route] layers=0 " + POOL + "[route] layers=-1,1"
GROUP = "[route] layers=0 groups={} group_id={} "
WIDE = conv(64) + conv(64, 3) + conv(8)
WEIGHTED = "weights_type=per_channel weights_normalization=softmax"
REPVGG = (
    conv(4)
    + conv(4, 3, "linear", NORM + " {2}")
    + "[route] layers=0"
    + conv(4, "{0}", "{1}", "{2}")
    + "[shortcut] from={3}"
)
SIBLINGS = conv(8) + conv(4, 1, "mish") + "[route] layers=0" + conv(6, 1, "{}") + "[route] layers=1,3"


@pytest.mark.parametrize(
    ("name", "options", "fires", "declines"),
    [
        ("drop_dead_branches", {}, conv(2) + conv(3) + "[route] layers=0", conv(2) + conv(3)),
        ("drop_identities", {"tap": [0]}, conv(2) + "[dropout]" + conv(2), conv(2)),
        ("fold_constants", {}, head(), conv(2)),
        (
            "fold_batch_norm",
            {},
            conv(4, 3, more=NORM) + "[connected] output=4 " + NORM,
            conv(4, 1, "linear") + "[batchnorm] [route] layers=0,1",
        ),
        (
            "fold_channel_constants",
            {"batch": "dynamic"},
            conv(4) + conv(4, 3, "linear") + "[shortcut] from=0 " + WEIGHTED,
            conv(4) + conv(4, 3) + "[shortcut] from=0 " + WEIGHTED,
        ),
        (
            "merge_parallel_convs",
            {},
            REPVGG.format(1, "linear", "groups=2 stride=2", "1"),
            REPVGG.format(1, "leaky", "", "1"),
        ),
        (
            "merge_parallel_convs",
            {"size": "dynamic"},
            REPVGG.format(5, "linear", "groups=2 dilation=2", "1,0"),
            conv(4)
            + conv(4, 3, "linear")
            + "[route] layers=0"
            + conv(4, 3, "linear", "dilation=2")
            + "[shortcut] from=1",
        ),
        ("chain_pools", {}, SPP.format(9, 1), SPP.format(4, 1)),
        (
            "order_head_filters",
            {},
            conv(4) + head(),
            conv(4) + head() + "[route] layers=1 [yolo] num=2 anchors=3,4,8,6 classes=2",
        ),
        ("merge_heads", {}, conv(4) + head() + "[route] layers=0 [upsample]" + head(more="scale_x_y=1.2"), head()),
        (
            "merge_linear_convs",
            {"tune": "cpu", "cpu_block": 8},
            conv(8, 3, "linear") + conv(8),
            conv(32) + conv(2, 1, "linear") + conv(32),
        ),
        ("merge_sibling_convs", {"tune": "cuda"}, SIBLINGS.format("mish"), SIBLINGS.format("leaky")),
        (
            "pad_channels",
            {"tune": "cpu", "cpu_block": 16},
            conv(6, 1, "logistic") + conv(6, 3, more="groups=6") + "[shortcut] from=0" + conv(16),
            conv(6) + "[softmax]",
        ),
        (
            "mish_without_softplus",
            {"tune": "cpu", "cpu_block": 8},
            conv(8, 1, "mish") + "[shortcut] from=0 activation=mish",
            conv(8, 1, "swish"),
        ),
        (
            "winograd",
            {"tune": "cpu", "cpu_block": 8},
            WIDE,
            conv(64) + conv(64, 3, more="stride=2") + conv(4) + conv(4, 3),
        ),
        ("stay_in_rows", {"tune": "cpu", "cpu_block": 8}, WIDE, conv(8) + conv(8)),
    ],
)
def test_pass(tmp_path, name, options, fires, declines):
    for layers, expected in ((fires, True), (declines, False)):
        network = network_of(tmp_path, layers, width=32, height=24)
        assert bool(build(network, **options).rewrites.get(name)) == expected
        checked(network, **options)


@pytest.mark.parametrize(
    ("rewrite", "fires", "declines"),
    [
        (pool_before_activation, conv(4) + POOL.format(3, 2), conv(4) + POOL.format(2, 1)),
        (
            pool_before_activation,
            conv(4) + POOL.format(2, 2),
            conv(4) + POOL.format(2, 2) + "[upsample] [route] layers=0,2",
        ),
        (pool_before_activation, conv(4) + POOL.format(2, 2), conv(4, 1, "mish") + POOL.format(2, 2)),
        (
            slice_partial_splits,
            conv(6) + GROUP.format(3, 2) + GROUP.format(3, 0) + "[route] layers=1,2",
            conv(6) + GROUP.format(2, 1) + GROUP.format(2, 0) + "[route] layers=1,2",
        ),
    ],
)
def test_the_passes_before_int8_change_no_bit(tmp_path, rewrite, fires, declines):
    """At float32, since INT8's tolerance would hide a wrong rewrite."""
    feed = np.random.default_rng(0).random((1, 3, 12, 16), np.float32)
    for layers, expected in ((fires, True), (declines, False)):
        network = network_of(tmp_path, layers)
        graph, want = lower(network, BuildPlan()), run(dark2onnx.convert(network), feed)["output0"]
        assert (
            bool(run_passes(graph, [*passes_for(network, resolve(network, BuildRequest())), rewrite])[rewrite.__name__])
            == expected
        )
        np.testing.assert_array_equal(run(export(graph, BuildPlan()), feed)["output0"], want)


def with_winograd(network, form, **options):
    """Verified, with every layer that can take it in this form."""
    request = BuildRequest(tune="cpu", **options)
    assembler = Assembler(network, request)
    layers, _ = assembler.room_for_winograd(resolve(network, request))
    rewrites = {"winograd": dict.fromkeys(layers, asdict(form)), "stay_in_rows": True}
    model = assembler.assemble(request, Tuning(rewrites=rewrites)).model
    onnx.checker.check_model(model, full_check=True)
    assert dark2onnx.verify(model, network, provider="cpu").passed
    return model


@pytest.mark.parametrize(
    ("form", "filters", "width", "height", "batch"),
    [
        (Winograd(tile=2), 7, 1, 1, 1),
        (Winograd(tile=3, one_step=True, strips=32), 128, 7, 5, 2),
        (Winograd(tile=4, split=True), 128, 9, 9, "dynamic"),
        (Winograd(tile=5, one_step=True, split=True, strips=2), 24, 13, 11, 2),
        (Winograd(tile=6, strips=4), 96, 41, 38, "dynamic"),
        (Winograd(tile=6, one_step=True), 160, 12, 18, 1),
    ],
)
def test_winograd_in_every_form(tmp_path, form, filters, width, height, batch):
    network = network_of(tmp_path, conv(12) + conv(filters, 3) + conv(5, 3), width=width, height=height)
    assert operators(with_winograd(network, form, batch=batch)).count("Conv") == 1


@pytest.mark.parametrize(
    ("layer", "operator", "width", "stays"),
    [
        (POOL.format(2, 2), "MaxPool", 16, True),
        (POOL.format(2, 2), "MaxPool", 15, False),
        (POOL.format(3, 2), "MaxPool", 16, False),
        (POOL.format(2, 1), "MaxPool", 16, False),
        (POOL.format(2, 2) + "padding=0", "MaxPool", 16, True),
        ("[upsample] stride=3", "Resize", 15, True),
    ],
)
def test_pooling_and_upsampling_stay_in_rows(tmp_path, layer, operator, width, stays):
    network = network_of(tmp_path, conv(6, 3, "mish") + layer + conv(4), width=width)
    assert (operator not in operators(with_winograd(network, Winograd(tile=2), batch="dynamic"))) == stays


def test_mish_holds_for_extreme_values(tmp_path):
    network = network_of(tmp_path, "[upsample] stride=1 scale=500" + conv(8, 1, "mish"))
    assert "Softplus" not in operators(checked(network, tune="cpu", cpu_block=8))


def test_denormal_weights_are_flushed(tmp_path):
    network_of(tmp_path, conv(8))
    path = tmp_path / "model.weights"
    path.write_bytes(path.read_bytes()[:-4] + np.float32(1e-40).tobytes())
    model = checked(dark2onnx.load(path.with_suffix(".cfg")), tune="cpu", cpu_block=8)
    assert min(np.abs(onnx.numpy_helper.to_array(tensor)).min() for tensor in model.graph.initializer) == 0


def test_decoding_takes_a_few_nodes_for_all_heads(sample):
    kinds = operators(dark2onnx.convert(sample))
    assert not {"BatchNormalization", "Identity", "Transpose"} & set(kinds)
    assert (kinds.count("Exp"), kinds.count("Reshape")) == (1, 2)


def test_the_plain_lowering_is_plain(sample):
    assert {"BatchNormalization", "Split", "Concat", "Resize", "Softplus"} <= set(
        operators(checked(sample, tune="none"))
    )


def test_a_failing_pass_is_named(sample):
    def broken(graph):
        return 1 // 0

    def renames_the_output(graph):
        graph.outputs[0].name = "other"
        return 1

    for rewrite in (broken, renames_the_output):
        with pytest.raises(PassError, match=rewrite.__name__):
            run_passes(lower(sample, BuildPlan()), [rewrite])


def test_every_operation_has_an_oracle_and_a_lowering():
    defined = {kind for _, kind in inspect.getmembers(ops, inspect.isclass) if issubclass(kind, ops.Op)} - {ops.Op}
    assert defined == set(ORACLES) == set(LOWERINGS)


def test_a_very_deep_network(tmp_path):
    checked(network_of(tmp_path, conv(2, 1, "mish") * 600, width=4, height=4), tune="cpu", cpu_block=8)
