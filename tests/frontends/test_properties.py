"""Random valid networks convert correctly; damaged files give a result or a Dark2OnnxError, and nothing else."""

import contextlib
import pickletools

import pytest
from helpers import DATA, cfg_text, checked, conv, head, write_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from other_families import with_pickle, write_wts, yolov5_tensors

import dark2onnx
from dark2onnx.frontends.darknet.forks import FORKS
from dark2onnx.frontends.torch.checkpoint import read_checkpoint

ACTIVATION = st.sampled_from(["linear", "leaky", "mish", "swish", "relu6", "logistic", "hard_mish", "selu"])
EXTRAS = st.sampled_from(["", "batch_normalize=1", "stride=2", "groups=2", "dilation=2", "batch_normalize=1 groups=4"])
LAYER = st.one_of(
    st.builds(conv, st.sampled_from([4, 6, 8, 12, 48]), st.sampled_from([1, 3]), ACTIVATION, EXTRAS),
    st.builds(conv, st.sampled_from([4, 48]), st.sampled_from([1, 3]), ACTIVATION),
    st.builds("[maxpool] size={} stride={}".format, st.integers(1, 5), st.integers(1, 2)),
    st.builds("[route] layers={}".format, st.sampled_from(["-2", "-1,-2", "-1,-3", "-1,-1", "-1 groups=2 group_id=1"])),
    st.builds("[shortcut] from={} activation={}".format, st.integers(-3, -1), st.sampled_from(["linear", "mish"])),
    st.sampled_from(
        ["[upsample]", "[dropout]", "[reorg] stride=2", "[batchnorm]", "[sam] from=-1", "[local_avgpool] size=2"]
    ),
    st.just("[avgpool] [scale_channels] from=-2"),
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.binary(max_size=4)), min_size=1, max_size=3)
VALUES = st.sampled_from(
    ["0", "-1", "1", "2", "3", "7", "-9", "1e39", "nan", "65536", "2147483647", "", "1,", "a", "0.5"]
)
CASES = sorted((DATA / "layers").iterdir())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def mutated(data, edits):
    for place, removed, inserted in edits:
        start = int(place * len(data))
        data = data[:start] + inserted + data[start + removed :]
    return data


@settings(max_examples=120)
@given(
    st.lists(LAYER, min_size=2, max_size=9),
    st.sampled_from(["", head()]),
    st.sampled_from([1, 2, "dynamic"]),
    st.sampled_from([None, None, "dynamic"]),
    st.data(),
)
def test_random_networks_equal_the_oracle_under_every_tuning(folder, layers, tail, batch, size, data):
    kept = conv(48, 3)
    for layer in layers:
        with contextlib.suppress(dark2onnx.Dark2OnnxError):
            dark2onnx.load(write_model(folder, cfg_text(f"{kept} {layer} {conv(2)}", 24, 16)), fork="alexeyab")
            kept += f" {layer} "
    try:
        network = dark2onnx.load(write_model(folder, cfg_text(kept + tail, 24, 16)), size=size)
    except dark2onnx.Dark2OnnxError:
        assume(False)
    tap = data.draw(st.lists(st.integers(0, len(network.layers) - 1), max_size=1))
    for tune in ("none", "portable", "cpu", "cuda"):
        checked(network, tune=tune, batch=batch, tap=tap, **({"cpu_block": 8} if tune == "cpu" else {}))


@settings(max_examples=500)
@given(st.sampled_from(CASES), st.data(), st.sampled_from([None, *FORKS]))
def test_mutated_cfgs(folder, case, data, fork):
    lines = (case / "model.cfg").read_text().splitlines()
    for index in data.draw(st.lists(st.integers(0, len(lines) - 1), min_size=1, max_size=2)):
        lines[index] = f"{lines[index].partition('=')[0]}={data.draw(VALUES)}"
    (folder / "mutated.cfg").write_text("\n".join(lines))
    with contextlib.suppress(dark2onnx.Dark2OnnxError):
        network = dark2onnx.load(folder / "mutated.cfg", case / "model.weights", fork=fork, allow_extra_weights=True)
        assert dark2onnx.convert(network).graph.output


@settings(max_examples=200)
@given(st.sampled_from(CASES), st.sampled_from(["model.cfg", "model.weights"]), EDITS)
def test_damaged_darknet_files(folder, case, victim, edits):
    for name in ("model.cfg", "model.weights"):
        (folder / name).write_bytes(mutated((case / name).read_bytes(), edits * (name == victim)))
    with contextlib.suppress(dark2onnx.Dark2OnnxError):
        assert dark2onnx.convert(dark2onnx.load(folder / "model.cfg")).graph.output


@pytest.fixture(scope="module")
def wts_lines(folder):
    return write_wts(folder / "clean.wts", yolov5_tensors(unit=2)).read_bytes().splitlines(keepends=True)


@settings(max_examples=100)
@given(st.floats(0, 0.999), EDITS)
def test_damaged_wts(folder, wts_lines, place, edits):
    lines, index = list(wts_lines), int(place * len(wts_lines))
    lines[index] = mutated(lines[index][:60], edits) + lines[index][60:]
    (folder / "m.wts").write_bytes(b"".join(lines))
    with contextlib.suppress(dark2onnx.Dark2OnnxError):
        assert dark2onnx.load(folder / "m.wts").classes == 3


@settings(max_examples=600)
@given(st.sampled_from(["legacy.pkl", "zip.pt", "expected.npz"]), EDITS, st.booleans())
def test_damaged_checkpoints(folder, name, edits, keep_length):
    edits = [(place, len(new) if keep_length else removed, new) for place, removed, new in edits]
    (folder / name).write_bytes(mutated((DATA / "cornernet" / "torch_save" / name).read_bytes(), edits))
    with contextlib.suppress(dark2onnx.Dark2OnnxError):
        assert all(array.copy().shape == array.shape for array in read_checkpoint(folder / name).tensors.values())


# A number, None, a boolean, a float, text and each empty container.
PICKLED = st.sampled_from([b"K\0", b"K\7", b"J\xff\xff\xff\xff", b"J\0\0\0\1", b"N", b"\x88", b"G\x7f\xf8" + bytes(6)])
PICKLED |= st.sampled_from([b"U\1a", b")", b"]", b"}"])


@settings(max_examples=80)
@given(st.floats(0, 0.999), PICKLED)
def test_a_pickled_model_with_one_value_replaced(folder, place, value):
    def edit(data):
        steps = list(pickletools.genops(data))
        values = [index for index, (opcode, _, _) in enumerate(steps) if opcode.name in ("BININT1", "BINFLOAT", "NONE")]
        index = values[int(place * len(values))]
        return data[: steps[index][2]] + value + data[steps[index + 1][2] :]

    path = with_pickle(DATA / "pytorch" / "yolov3-v9.6-unstripped" / "model.pt", folder / "m.pt", edit)
    with contextlib.suppress(dark2onnx.Dark2OnnxError):
        assert dark2onnx.convert(dark2onnx.load(path)).graph.output
