import re
import struct

import numpy as np
import pytest
from helpers import HEADER, SAMPLE, cfg_text, cli, conv, head, write_model

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.base import limits
from dark2onnx.base.errors import DivergedError

TWO_HEADS = conv(8, 3, more="batch_normalize=1") + "{}[route] layers=0{}"


def refusal(*arguments, **options):
    with pytest.raises(Dark2OnnxError) as caught:
        dark2onnx.load(*arguments, **options)
    return str(caught.value)


@pytest.fixture
def cfg(tmp_path):
    return write_model(tmp_path, cfg_text(TWO_HEADS.format(head(), head())))


@pytest.mark.parametrize(
    ("damage", "explanation"),
    [
        (lambda data: data[:-40], "It ends in layer 4 [convolutional] on line 22"),
        (lambda data: data + bytes(64), "64 bytes are left after layer 4 [convolutional]"),
        (lambda data: data[: 20 + 4 * 248], "exactly after layer 0: probably a backbone-only file"),
        (lambda data: data[:12] + data[16:], "4 bytes off: the header may be of the other kind"),
        (lambda data: data[:7], "It ends in its header"),
        (lambda data: b"", "it is empty"),
        (lambda data: b"\n<!DOCTYPE html><html>", "an HTML page"),
        (lambda data: b"version https://git-lfs.example/spec/v1\n", "a Git LFS pointer"),
        (lambda data: b"[net]\nwidth=3\n", "probably a cfg"),
    ],
)
def test_weights_that_do_not_fit_are_explained_with_both_sizes(cfg, damage, explanation):
    weights = cfg.with_suffix(".weights")
    data = weights.read_bytes()
    weights.write_bytes(damage(data))
    message = refusal(cfg)
    assert f"has {len(damage(data)):,} bytes" in message
    assert f"needs {len(data):,}" in message or len(damage(data)) < 100
    assert explanation in message


@pytest.mark.parametrize(
    ("trained", "edited", "advice"),
    [
        (
            cfg_text(TWO_HEADS.format(head(3), head(3))),
            cfg_text(TWO_HEADS.format(head(80), head(80))),
            "classes=3 (filters=16 on lines 12 and 23)",
        ),
        (
            cfg_text("[connected] output=7 [softmax]"),
            cfg_text("[connected] output=3 [softmax]"),
            "classes=7 (output=7 on line 6)",
        ),
        (cfg_text(conv(8, 3), channels=1), cfg_text(conv(8, 3)), "channels=1"),
    ],
)
def test_the_cfg_that_would_fit_is_named(tmp_path, trained, edited, advice):
    path = write_model(tmp_path, trained)
    path.write_text(edited)
    assert f"These weights fit {advice}" in refusal(path)


def test_extra_weights_are_opt_in_but_never_a_shifted_header(cfg):
    weights = cfg.with_suffix(".weights")
    data = weights.read_bytes()
    weights.write_bytes(data + bytes(8))
    assert "8 bytes of the weights file are not used" in dark2onnx.load(cfg, allow_extra_weights=True).notes[0]
    weights.write_bytes(struct.pack("<iii", 0, 1, 0) + data[12:])
    assert "4 bytes off" in refusal(cfg, allow_extra_weights=True)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [(300, np.nan, "layer 1 [convolutional]"), (0, np.inf, "layer 0"), (24, -1, "variance is negative")],
)
def test_impossible_values_name_their_layer(cfg, position, value, message):
    weights = cfg.with_suffix(".weights")
    values = np.frombuffer(weights.read_bytes()[20:], "<f4").copy()
    values[position] = value
    weights.write_bytes(HEADER + values.tobytes())
    assert message in refusal(cfg)


def test_swapped_arguments(cfg):
    assert "The cfg comes first" in refusal(cfg.with_suffix(".weights"), cfg)


def test_all_faults_come_at_once(tmp_path):
    layers = (
        conv(4)
        + "[se] [route_lhalf] [maxpol]"
        + conv(9, 1, "silu")
        + "[route] layers=99"
        + conv(9)
        + "[yolo] anchors=1,1 classes=2"
    )
    message = refusal(write_model(tmp_path, cfg_text(layers)))
    for part in (
        "[se] is from a PyTorch",
        "[route_lhalf]",
        "Was [maxpool] meant",
        "silu",
        "layers=99",
        "filters=7 there, or classes=4",
    ):
        assert part in message


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (conv(4, more="groups=2"), "groups=2 does not divide its 3 input channels"),
        ("[convolutional] size=3 dilation=2", "dilation"),
        ("[local] size=5 pad=1", "pad=(size−1)/2"),
        (conv(3) + "[route] layers=0 groups=2", "does not divide 3 channels"),
        ("[reorg] stride=2", "does not divide its 3 input channels"),
        ("[softmax]" + conv(2), "needs an image"),
        ("[cost]" + conv(2), "computes nothing"),
        ("[cost]", "no layer computes"),
        (conv(2, more="dontload=1"), "random weights"),
        ("[crnn] size=3", "keep the map's size"),
        ("[conv_lstm] pad=1 bottleneck=1", "bottleneck=1"),
        ("[maxpool] size=2 padding=8", "outside the map"),
        ("[convolutional] size=99", "does not fit"),
        ("[convolutional] filters=99999999999", "too large"),
        ("[upsample] stride=30000", "past the limit"),
        ("[connected] output=2000000", "2 GB"),
        ("[cornerpool]", "direction="),
        (head(more="mask=0,5"), "2 are listed"),
    ],
)
def test_unsound_layers_are_refused_by_name(tmp_path, layers, message):
    (tmp_path / "m.cfg").write_text(cfg_text(layers))
    (tmp_path / "m.weights").write_bytes(HEADER)
    assert message in refusal(tmp_path / "m.cfg")


def test_a_size_that_does_not_line_up_gets_the_nearest_that_do():
    assert 'size="192x160" or size="208x176"' in refusal(SAMPLE, size=(200, 170))


def test_input_past_a_limit_is_refused(tmp_path):
    path = write_model(tmp_path, cfg_text(conv(2)))
    assert "past the limit" in refusal(path, size=(10**5, 10**5))
    path.write_text(cfg_text("[dropout] " * (limits.LAYERS + 1)))
    assert "20,000 layers" in refusal(path)
    path.write_text("#" * (limits.TEXT_FILE_BYTES + 1))
    assert "8 MiB" in refusal(path)


def test_a_file_named_as_a_tree_is_never_echoed(tmp_path):
    (tmp_path / "private.txt").write_text("password hunter2\n")
    message = refusal(write_model(tmp_path, cfg_text("[softmax] tree=private.txt")))
    assert "line 1 of tree=private.txt" in message
    assert "hunter2" not in message and "password" not in message


def test_a_repeated_key_and_an_unknown_one_are_noted(tmp_path):
    notes = dark2onnx.load(write_model(tmp_path, cfg_text(conv(2, more="ker_width=3 filters=9 stopbackward=1")))).notes
    assert notes == (
        "line 6: filters= is given again on line 11. As in Darknet, the first one counts",
        "line 10: Darknet ignores ker_width= in [convolutional], and so does this model",
    )


DETECTOR = cfg_text(conv(8, 3, more="stride=2 batch_normalize=1") + head() + "[route] layers=0" + head())


@pytest.mark.parametrize(
    ("line", "typed", "message"),
    [
        ("activation=leaky", "activation: leaky", "line 9: Darknet ignores 'activation:leaky', which has no ="),
        ("activation=leaky", "activation leaky", "line 9: Darknet ignores 'activationleaky'"),
        ("activation=leaky", "activation\uff1dleaky", "line 9: Darknet ignores 'activation"),
        ("activation=leaky", "activation: leaky # was=mish", "line 9: Darknet ignores activation:leaky#was="),
        ("activation=leaky", "activation= ", "line 9: activation= has no value"),
        ("stride=2", "stride", "line 10: Darknet ignores 'stride'"),
        ("stride=2", "stride=\n2", "line 10: stride= has no value"),
        ("classes=2", "classes=2\n[[1 2]\n [3 4]]", "line 20: the rows of a printed array follow"),
        ("anchors=3,4,8,6", "anchors=array([[3., 4.],\n [8., 6.]], dtype=float32)", "anchors=3,4,8,6"),
        ("stride=2", "strides=2", "line 10: Darknet ignores strides=. Was stride= meant?"),
        ("batch_normalize=1", "batch-norm=1", "Was batch_normalize= meant?"),
        ("filters=14", "filters: 14", "line 13: Darknet ignores 'filters:14'"),
        ("filters=14", "filters=l4", "line 13: Darknet reads 'l4' in filters= as 0"),
        ("filters=14", "filters=1A", "line 13: Darknet reads '1A' in filters= as 1"),
        ("classes=2", "Classes=2", "line 20: Darknet ignores Classes=. Was classes= meant?"),
        ("anchors=3,4,8,6", "anchors: 3,4,8,6", "line 19: Darknet ignores 'anchors:3,4,8,6'"),
        ("channels=3", "channels=3\nletterbox=1", "line 5: Darknet ignores letterbox=. Was letter_box= meant?"),
        ("channels=3", "channels=3\nletter_box=", "line 5: letter_box= has no value"),
        ("classes=2", "classes=2\nletter_box=1", "line 21: Darknet ignores letter_box= here"),
        ("[route]", "route]", "which has no ["),
        ("anchors=3,4,8,6", "anchors = [[ 3.  4.]\n [ 8.  6.]]", "printed as an array"),
        ("anchors=3,4,8,6", "anchors =\n[[3 4]\n [8 6]]", "with commas: anchors=3,4,8,6"),
        ("anchors=3,4,8,6", "anchors=[[3,4],[8,6]]", "with commas: anchors=3,4,8,6"),
        ("anchors=3,4,8,6", "anchors=3,4,\n8,6", "with commas: anchors=3,4,8,6"),
    ],
)
def test_a_line_that_darknet_would_drop_gives_one_error(tmp_path, line, typed, message):
    path = write_model(tmp_path, DETECTOR)
    path.write_text(DETECTOR.replace(line, typed, 1), encoding="utf-8")
    (fault,) = (text for text in refusal(path).splitlines() if text.startswith(str(path)))
    assert message in fault


def test_with_a_fork_named_a_dropped_line_is_dropped_and_noted(tmp_path):
    path = write_model(tmp_path, DETECTOR.replace("activation=leaky", "activation: leaky"))
    network = dark2onnx.load(path, fork="alexeyab")
    assert network.layers[0].output.endswith("sigmoid") and "line 9: Darknet ignores" in network.notes[0]


def test_a_negative_variance_blames_only_its_layer(tmp_path):
    path = write_model(tmp_path, cfg_text(conv(4, more="batch_normalize=1") * 4))
    values = np.frombuffer(path.with_suffix(".weights").read_bytes()[20:], "<f4").copy()
    values[12] = -1
    path.with_suffix(".weights").write_bytes(HEADER + values.tobytes())
    with pytest.raises(DivergedError) as caught:
        dark2onnx.load(path)
    assert re.findall(r"layer \d", str(caught.value)) == ["layer 0"]


@pytest.mark.parametrize("extra", [0, 40])
def test_a_long_header_under_version_zero(cfg, extra):
    weights, want = cfg.with_suffix(".weights"), dark2onnx.load(cfg).nodes[0].op.weights
    weights.write_bytes(struct.pack("<5i", 0, 0, 0, 640, 0) + weights.read_bytes()[20:] + bytes(extra))
    got = dark2onnx.load(cfg, allow_extra_weights=extra > 0).nodes[0].op.weights
    np.testing.assert_array_equal(got, want)


def test_source_options_that_would_have_no_effect_are_refused(cfg, capsys):
    assert "activation does not apply" in refusal(cfg, activation="relu")
    cfg.with_suffix(".weights").unlink()
    assert "--allow-extra-weights does not apply" in cli(capsys, "inspect", cfg, "--allow-extra-weights")[2]
    assert "resize does not apply" in refusal(
        write_model(cfg.parent, "[net]\ninputs=4\n[connected]\n"), resize="letterbox"
    )
