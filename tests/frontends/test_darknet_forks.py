import numpy as np
import pytest
from helpers import HEADER, OLD_HEADER, assert_close, cfg_text, checked, conv, head, network_of, noise, write_model

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends import read_source
from dark2onnx.model.options.source import SourceOptions

X = noise(1, 3, 12, 16)
REGION = conv(7, 1, "linear") + "[region] num=1 classes=2 anchors=1,1"


def output(path, **options):
    return dark2onnx.evaluate(dark2onnx.load(path, **options), X)["output0"]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (conv(2, 1, "silu"), r"line 9: .*computes relu.*activation=swish"),
        (conv(2, 1, "leaky#note"), r"line 9: .*compute relu and hank-ai computes leaky"),
        ("[maxpool] stride=2,1", r"line 6: Darknet reads '2,1' in stride= as 2"),
        (conv(2) + conv(2) + "[route] layers=-1,", "empty item in layers="),
        (conv(2) + conv(2) + "[route] layers=1#a,b", "comma in the comment"),
        (head(more="new_coords=1"), "activation=logistic"),
        (conv(7, 1, "linear") + "[dropout] [yolo] classes=2 anchors=1,1 new_coords=1", "activation=logistic"),
        (conv(2) + conv(2) + "[shortcut] from=-2;was,-1", "comma in the comment"),
        (head(more="nms_kind=greedynms#fast"), "makes Darknet use default"),
        (conv(7, 1, "linear") + "[yolo] classes=2", "0.5 for each missing"),
        ("[connected] output=2 activation=mish", "all zeros"),
        (conv(2, more="batch_normalize batch_normalize=1"), "hides batch_normalize="),
    ],
)
def test_what_no_author_can_have_meant_stops_until_a_fork_is_named(tmp_path, layers, message):
    path = write_model(tmp_path, cfg_text(layers))
    with pytest.raises(Dark2OnnxError, match=f"(?s){message}.*fork="):
        dark2onnx.load(path)
    checked(dark2onnx.load(path, fork="alexeyab"))


def test_each_fork_reads_a_commented_activation_its_own_way(tmp_path):
    path = write_model(tmp_path, cfg_text(conv(8, 1, "leaky#note")))
    assert output(path, fork="alexeyab").min() == 0 > output(path, fork="hank-ai").min()


@pytest.mark.parametrize(
    "layers",
    [
        REGION,
        REGION + " softmax=0.0",
        REGION + " softmax=1 [route] layers=-1" + REGION + " softmax=1",
        "[gru] output=4",
        "[lstm] output=4",
    ],
)
def test_a_dispute_is_settled_by_the_header_or_else_asked_about(tmp_path, layers):
    path = write_model(tmp_path, cfg_text(layers), header=OLD_HEADER)
    with pytest.raises(Dark2OnnxError, match=r"(?s)alexeyab .*pjreddie .*fork="):
        dark2onnx.load(path)
    alexeyab = output(path, fork="alexeyab")
    assert not np.allclose(alexeyab, output(path, fork="pjreddie"))
    assert_close(output(write_model(tmp_path, cfg_text(layers), header=HEADER)), alexeyab, 0)


@pytest.mark.parametrize(
    "layers",
    [
        conv(3) + conv(3) + "[shortcut] from=0 alpha=0.5",
        conv(3) + conv(3, more="stride=2") + "[shortcut] from=0",
        conv(4) + "[batchnorm]",
    ],
    ids=["its own key", "only it builds", "only it fits the weights"],
)
def test_pjreddie_is_recognised_without_asking(tmp_path, layers):
    path = write_model(tmp_path, cfg_text(layers), "pjreddie", OLD_HEADER)
    assert_close(output(path), output(path, fork="pjreddie"), 0)
    assert "pjreddie" in dark2onnx.load(path).readings[0]


def test_pjreddie_s_key_under_alexeyab_s_header_is_asked_about(tmp_path):
    path = write_model(tmp_path, cfg_text(conv(3) + conv(3) + "[shortcut] from=0 alpha=0.5"))
    with pytest.raises(Dark2OnnxError, match=r"only pjreddie's Darknet knows, yet AlexeyAB's wrote.*fork="):
        dark2onnx.load(path)
    earlier = read_source(path, SourceOptions(), was_converted=True)
    assert earlier.readings[0].startswith("pjreddie") and "convert it again" in earlier.notes[0]


def test_keys_of_both_forks_are_named(tmp_path):
    path = write_model(tmp_path, cfg_text(conv(3, 1, "mish") + conv(3) + "[shortcut] from=0 alpha=2"))
    with pytest.raises(Dark2OnnxError, match=r"(?s)line 9: .*activation=mish.*line 17: only pjreddie knows alpha="):
        dark2onnx.load(path)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[reorg] stride=1", "has no \\[reorg\\]"),
        (conv(2, more="size=1"), "second size="),
        (conv(2, 1, "silu"), "silu"),
    ],
)
def test_hank_ai_refuses_what_that_fork_refuses(tmp_path, layers, message):
    with pytest.raises(Dark2OnnxError, match=message):
        network_of(tmp_path, layers, fork="hank-ai")


def test_raw_shortcut_weights_are_hank_ai_s_alone(tmp_path):
    path = write_model(tmp_path, cfg_text(conv(2) + conv(2) + "[shortcut] from=0 weights_type=per_feature"), "hank-ai")
    with pytest.raises(Dark2OnnxError, match='fork="hank-ai"'):
        dark2onnx.load(path)
    own, other = np.frombuffer(path.with_suffix(".weights").read_bytes()[-8:], "<f4")
    values = dark2onnx.evaluate(dark2onnx.load(path, fork="hank-ai"), X)
    assert_close(values["layer_2"], own * values["layer_1"] + other * values["layer_0"])


@pytest.mark.parametrize(
    ("fork", "fit", "aligned", "power"),
    [
        ("alexeyab", "letterbox", True, 0.3),
        ("pjreddie", "letterbox", True, None),
        ("hank-ai", "letterbox", True, 0.3),
    ],
)
def test_resize_and_nms_rules_follow_the_fork(tmp_path, fork, fit, aligned, power):
    network = network_of(tmp_path, "letter_box=1" + head(more="nms_kind=diounms beta_nms=0.3"), fork=fork)
    assert (network.resize.fit, network.resize.aligned_corners, network.nms.distance_power) == (fit, aligned, power)


def test_pjreddie_tree_head_descends_while_the_path_stays_likely(tmp_path):
    parents = [-1, -1, 0, 0, 2, 2]
    (tmp_path / "t.tree").write_text("".join(f"n{i} {parent}\n" for i, parent in enumerate(parents)))
    text = cfg_text("[region] num=1 classes=6 softmax=1 tree=t.tree anchors=1,1", channels=11)
    network = dark2onnx.load(write_model(tmp_path, text, "pjreddie"), fork="pjreddie")
    x = noise(1, 11, 12, 16) * 8 - 4
    logits, objectness = x[0, 5:].reshape(3, 2, -1), 1 / (1 + np.exp(-x[0, 4].ravel()))
    chances = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)).reshape(6, -1)
    for index, parent in enumerate(parents):
        chances[index] *= chances[parent] if parent >= 0 else 1
    want = np.zeros_like(chances)
    for cell, column in enumerate(chances.T):
        best, path = column[:2].argmax(), column[:2].max()
        while children := [index for index, parent in enumerate(parents) if parent == best]:
            child = max(children, key=column.__getitem__)
            if (path := path * column[child]) <= 0.5:
                break
            best = child
        want[best, cell] = objectness[cell]
    assert_close(dark2onnx.evaluate(network, x)["output0"][0, 4:], want)


def test_gpu_only_options_follow_the_gpu(tmp_path):
    coordinates = dark2onnx.evaluate(network_of(tmp_path, conv(4, more="coordconv=1")), X)["output0"][0]
    assert_close(coordinates[:3, 3, 4], [-0.5, -0.5, np.sqrt(0.5)])
    spatial = dark2onnx.evaluate(network_of(tmp_path, "[softmax] spatial=1"), X)["output0"]
    assert_close(spatial.reshape(3, -1).sum(axis=0), np.ones(192))
    peaks = dark2onnx.evaluate(network_of(tmp_path, "[maxpool] size=3 maxpool_zero_nonmax=1"), X)["output0"]
    assert np.all((peaks == 0) | (peaks == X)) and 0 < np.count_nonzero(peaks) < X.size / 4
    binary = network_of(tmp_path, conv(1, 3, more="binary=1")).nodes[0].op.weights
    assert len(np.unique(np.abs(binary))) == 1


@pytest.mark.parametrize(
    "layers",
    [
        conv(4, more="coordconv=1"),
        "[iseg] classes=1 ids=2",
        "[convolutional] filters=2 size=1 padding=1",
        conv(4, 3, more="stride=2 antialiasing=1") + conv(2) + "[route] layers=0",
        "[conv_lstm] output=2 pad=1 lstm_activation=leaky",
        conv(7, 1, "linear") + "[region] num=1 classes=2 anchors=1,1 softmax=1 background=1",
        head(2) + "[route] layers=0" + head(3),
    ],
)
def test_rare_layers_convert(tmp_path, layers):
    fork = "pjreddie" if "iseg" in layers or "background" in layers else "alexeyab"
    checked(network_of(tmp_path, layers, fork=fork), batch=2)


@pytest.mark.parametrize("line", ["activation=leaky\xa0", "\xa0stride=2", "stride=\xa02"])
def test_a_non_breaking_space_that_changes_what_darknet_reads(tmp_path, line):
    with pytest.raises(Dark2OnnxError, match="line 6"):
        dark2onnx.load(write_model(tmp_path, cfg_text("[convolutional]") + line))


def test_a_window_that_overhangs_by_less_than_a_stride(tmp_path):
    x = noise(1, 3, 2, 2)
    pooled = network_of(tmp_path, "[maxpool] size=3 stride=2 padding=0", width=2, height=2)
    assert_close(dark2onnx.evaluate(pooled, x)["output0"], x.max(axis=(2, 3), keepdims=True))
    checked(pooled)
    convolved = network_of(tmp_path, "[convolutional] size=3 stride=2", width=2, height=5)
    assert checked(convolved).graph.output[0].type.tensor_type.shape.dim[3].dim_value == 1
    with pytest.raises(Dark2OnnxError, match="does not work at size"):
        dark2onnx.convert(convolved, size=(8, 8))


def test_resizing_a_loaded_network_does_not_broadcast_a_shortcut(tmp_path):
    layers = conv(2, 3, more="stride=4") + "[avgpool] [route] layers=0 [shortcut] from=1"
    with pytest.raises(Dark2OnnxError, match="no longer line up"):
        dark2onnx.convert(network_of(tmp_path, layers, width=4, height=4), size=(8, 8))
