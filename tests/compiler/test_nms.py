"""NMS in the graph: Darknet's own result, or an exact start of it that says so."""

import numpy as np
import pytest
from bench_nms import bytes_moved
from helpers import DATA, assert_close, checked, conv, head, network_of, noise, operators, run
from hypothesis import given, settings
from hypothesis import strategies as st

import dark2onnx
from dark2onnx.ir.builder import Builder
from dark2onnx.ir.rules import NmsRule
from dark2onnx.ir.source import Source
from dark2onnx.model.readable import readable
from dark2onnx.oracle import boxes
from dark2onnx.oracle.layouts import model_outputs
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import resolve

NMS = np.load(DATA / "processing" / "nms.npz")
WHOLE, PAST_ROWS, PAST_CANDIDATES, PAST_ROUNDS = range(4)


def passthrough(rule, classes, count):
    """A detector whose input is its candidates. It is 1 × 1 pixels as far as NMS is concerned."""
    builder = Builder((count * (4 + classes), 1, 1))
    builder.begin_layer("given")
    result = builder.images.reshape(4 + classes, count)
    builder.end_layer(result)
    return builder.finish(result, task="detect", classes=classes, source=Source("test"), nms=rule)


def in_graph(rule, centred, scores, **options):
    """The rows that are given, and why there may be more."""
    model = dark2onnx.convert(passthrough(rule, scores.shape[1], len(scores)), layout="nms", **options)
    outputs = run(model, np.hstack([centred, scores]).T.reshape(1, -1, 1, 1))
    rows = outputs["output0"][0]
    given = np.count_nonzero(rows[:, 4])
    assert not rows[given:].any()
    return rows[:given], outputs["truncated"].item()


def in_a_line(count, step):
    """Unit boxes with falling scores. With a step of 0.3, each suppresses the next one only."""
    centred = np.column_stack([np.arange(count) * step, np.zeros(count), np.ones((count, 2))])
    return centred, np.linspace(0.9, 0.5, count)[:, None]


@pytest.mark.parametrize(
    ("kind", "power"), [("default", None), ("greedynms", 0.6), ("diounms", float(NMS["beta_nms"]))]
)
def test_nms_equals_darknet(kind, power):
    box, label = np.nonzero(NMS[f"keep_{kind}"])
    corners, scores = boxes.to_corners(NMS["boxes"]), NMS["scores"]
    want = np.column_stack([corners[box], scores[box, label], label])[np.argsort(-scores[box, label])]
    thresholds = {"score_threshold": float(NMS["thresh"]), "iou_threshold": float(NMS["nms_thresh"])}
    assert_close(boxes.suppress(corners, scores, (1, 1), NmsRule(power), **thresholds), want)
    for tune in ("portable", "cuda"):
        rows, cause = in_graph(NmsRule(power), NMS["boxes"], scores, tune=tune, **thresholds)
        assert_close(rows, want)
        assert cause == WHOLE


@pytest.mark.parametrize(
    ("options", "length", "given", "cause"),
    [
        ({}, 200, 100, WHOLE),
        ({"tune": "cuda"}, 12, 6, WHOLE),
        ({"tune": "cuda"}, 100, 6, PAST_ROUNDS),
        ({"tune": "cuda", "nms_rounds": 100}, 100, 50, WHOLE),
    ],
)
def test_a_chain_of_suppressions_never_leaves_a_duplicate(options, length, given, cause):
    centred, scores = in_a_line(length, 0.3)
    rows, found_cause = in_graph(NmsRule(), centred, scores, **options)
    assert_close(rows[:, 4], scores[::2, 0][:given])
    assert found_cause == cause


@pytest.mark.parametrize("tune", ["portable", "cuda"])
@pytest.mark.parametrize(
    ("options", "given", "cause"),
    [
        ({"max_detections": 9}, 9, WHOLE),
        ({"max_detections": 8}, 8, PAST_ROWS),
        ({"max_candidates": 9}, 9, WHOLE),
        ({"max_candidates": 8}, 8, PAST_CANDIDATES),
        ({"max_candidates": 8, "max_detections": 8}, 8, PAST_ROWS),
    ],
)
def test_too_little_room_keeps_the_best_and_is_named(tune, options, given, cause):
    centred, scores = in_a_line(9, 2)
    rows, found_cause = in_graph(NmsRule(), centred, scores, tune=tune, **options)
    assert_close(rows[:, 4], scores[:given, 0])
    assert found_cause == cause


def test_a_crowd_of_thousands_is_whole_on_the_cpu():
    centred, scores = in_a_line(5000, 0.3)
    rows, cause = in_graph(NmsRule(), centred, scores, max_detections=3000)
    assert (len(rows), cause) == (2500, WHOLE)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([None, 0.6]), st.booleans(), st.integers(1, 3))
def test_the_rows_are_always_the_start_of_the_whole_result(seed, on_gpu, power, best_class_only, classes):
    rng, rule = np.random.default_rng(seed), NmsRule(power, best_class_only)
    centred = rng.uniform([0, 0, 0.2, 0.2], [1, 1, 0.6, 0.6], (60, 4)).astype(np.float32)
    scores = rng.random((60, classes), np.float32)
    room = {"max_detections": rng.integers(1, 90), "max_candidates": rng.integers(1, 250)}
    options = {"tune": "cuda", "nms_rounds": rng.integers(1, 7)} if on_gpu else {}
    rows, cause = in_graph(rule, centred, scores, **room, **options)
    want = boxes.suppress(boxes.to_corners(centred), scores, (1, 1), rule, 0.25, 0.45)
    assert_close(rows, want[: len(rows)])
    assert len(rows) and (cause or len(rows) == len(want))


def test_each_picture_of_a_batch_has_its_own_answer():
    centred, scores = in_a_line(9, 2)
    crowded = np.hstack([centred, scores]).T
    empty, few = crowded * [[1], [1], [1], [1], [0]], crowded * (np.arange(9) < 3)
    for tune in ("portable", "cuda"):
        model = dark2onnx.convert(passthrough(NmsRule(), 1, 9), layout="nms", batch=3, max_detections=5, tune=tune)
        outputs = run(model, np.stack([empty, crowded, few]).reshape(3, -1, 1, 1))
        assert np.count_nonzero(outputs["output0"][..., 4], axis=1).tolist() == [0, 5, 3]
        assert outputs["truncated"].tolist() == [[WHOLE], [PAST_ROWS], [WHOLE]]


@pytest.mark.parametrize("tune", ["portable", "cuda"])
def test_empty_and_endless_boxes_harm_no_other(tune):
    centred = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [5, 5, 1, 1], [5, 5, 1, 1], [1, 1, np.inf, np.inf]])
    rows, _ = in_graph(NmsRule(0.6), centred, np.array([[0.9], [0.8], [0.7], [0.6], [0.1]]), tune=tune)
    assert_close(rows[:, 4], [0.9, 0.8, 0.7])


def test_the_gpu_form_has_fixed_shapes_and_moves_little_memory():
    """At the size of yolov4-tiny, which itself moves about 100 MB in float16."""
    model = dark2onnx.convert(passthrough(NmsRule(0.6), 80, 2535), layout="nms", tune="cuda")
    assert not {"Loop", "Shape", "NonZero"} & set(operators(model))
    assert bytes_moved(model)[1] < 26e6


def wide_head(section, entries, activation="linear"):
    return conv(2 * (entries + 32), 1, activation) + f"{section} num=2 anchors=3,4,8,6 classes=32 "


@pytest.mark.parametrize(
    ("layers", "options"),
    [
        (head(32) + "[route] layers=0 [maxpool] size=2 stride=2" + head(32), {"batch": "dynamic", "size": "dynamic"}),
        (
            wide_head("[yolo] new_coords=1 scale_x_y=2", 5, "logistic"),
            {"input": "picture", "tune": "cpu", "cpu_block": 8},
        ),
        (wide_head("[Gaussian_yolo]", 9), {"batch": 2}),
        (wide_head("[region] softmax=1", 5), {"score_threshold": 0.02}),
    ],
)
def test_classes_are_computed_only_where_objectness_passes(tmp_path, layers, options):
    network = network_of(tmp_path, conv(8, 3) + layers)
    assert "NonZero" in operators(checked(network, layout="nms", **{"score_threshold": 0.45} | options))


def test_objectness_first_changes_no_detection_and_hides_no_candidate(tmp_path):
    network, x = network_of(tmp_path, conv(8, 3) + head(32)), noise(1, 3, 12, 16)
    options = {"layout": "nms", "score_threshold": 0.4}
    gated, whole = dark2onnx.convert(network, **options), dark2onnx.convert(network, **options, tune="none")
    assert "NonZero" in operators(gated) and "NonZero" not in operators(whole)
    assert run(gated, x)["output0"].any()
    assert_close(run(gated, x)["output0"], run(whole, x)["output0"])
    (candidates,) = run(readable(gated, keep_nms=False), x).values()
    assert_close(candidates, dark2onnx.evaluate(network, x)["output0"])


def test_a_head_that_is_tapped_is_computed_whole(tmp_path):
    assert "NonZero" not in operators(checked(network_of(tmp_path, conv(8, 3) + head(32)), layout="nms", tap=[1]))


@pytest.mark.parametrize("tune", ["portable", "cuda"])
def test_the_oracle_orders_equal_scores_as_the_model_does(tune):
    """Or else `verify` would fail a sound model whose scores saturate or are quantised."""
    rng, network = np.random.default_rng(0), passthrough(NmsRule(), 3, 60)
    centred, scores = rng.uniform([0, 0, 0.2, 0.2], [1, 1, 0.6, 0.6], (60, 4)), rng.integers(0, 5, (60, 3)) / 4
    rows, _ = in_graph(NmsRule(), centred, scores, tune=tune)
    candidates = np.hstack([centred, scores]).T[None].astype(np.float32)
    values = {"images": candidates.reshape(1, -1, 1, 1), network.output: candidates}
    want = model_outputs(network, resolve(network, BuildRequest(layout="nms", tune=tune)), values, None)["output0"][0]
    assert_close(rows, want[want[:, 4] > 0])
