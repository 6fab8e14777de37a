"""The checkpoint reader runs nothing, and refuses what is damaged or past its limits."""

import os
import pickle
import zipfile
from io import BytesIO

import numpy as np
import pytest
from helpers import DATA
from other_families import with_pickle

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends.torch.checkpoint import read_checkpoint
from dark2onnx.frontends.torch.inert_pickle import MOST_OPCODES, read_pickle

SAVED = DATA / "cornernet" / "torch_save"
STOCK = DATA / "pytorch" / "v7.0-stock" / "model.pt"


class Stranger:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def module(**children):
    return Stranger(_parameters={}, _buffers={}, _modules=children)


def holding(tmp_path, data):
    return with_pickle(SAVED / "zip.pt", tmp_path / "m.pt", lambda _: data)


@pytest.mark.parametrize("name", ["legacy.pkl", "zip.pt", "expected.npz"])
def test_containers(name):
    got, want = read_checkpoint(SAVED / name).tensors, np.load(SAVED / "expected.npz")
    assert list(got) == list(want)
    for key in want:
        assert got[key].shape == want[key].shape and got[key].dtype.kind == want[key].dtype.kind
        np.testing.assert_array_equal(got[key], want[key].astype(got[key].dtype))


def test_nothing_is_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(Dark2OnnxError, match="mkdir"):
        dark2onnx.load(holding(tmp_path, pickle.dumps({"w": Payload()}, 2)))
    # Beside the network, the same call is passed over.
    call = b"X\x01\0\0\0x" + b"cos\nmkdir\n"
    folder = str(tmp_path / "ran").encode()
    call += b"X" + len(folder).to_bytes(4, "little") + folder + b"\x85Rs."
    assert dark2onnx.load(with_pickle(STOCK, tmp_path / "m.pt", lambda data: data[:-1] + call)).classes == 3
    np.savez(tmp_path / "m.npz", w=np.array([Payload()]))
    with pytest.raises(Dark2OnnxError, match="not a plain array"):
        dark2onnx.load(tmp_path / "m.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_unknown_objects_cycles_and_shared_objects_become_records(protocol):
    first = Stranger(values=[1.5, None, "é"], others=({1}, np.ones(2), {(1, 2): 3}))
    first.itself = first
    one, same = read_pickle(BytesIO(pickle.dumps([first, first], protocol)), resolve=None)
    assert one is same is one.state["itself"]
    assert one.name.endswith(".Stranger") and one.state["values"] == [1.5, None, "é"]


def test_modules_past_the_limits(tmp_path):
    looped, doubling = module(), module()
    looped._modules["m"] = looped
    for _ in range(40):
        doubling = module(a=doubling, b=doubling)
    for root, message in ((looped, "contain themselves"), (doubling, "100,000 modules")):
        with pytest.raises(Dark2OnnxError, match=message):
            dark2onnx.load(holding(tmp_path, pickle.dumps(root, 2)))


@pytest.mark.parametrize(("count", "message"), [(MOST_OPCODES, "1,000,000 opcodes"), (17 << 20, "16 MiB")])
def test_a_pickle_past_the_limits(tmp_path, count, message):
    with pytest.raises(Dark2OnnxError, match=message):
        dark2onnx.load(holding(tmp_path, b"\x80\x02" + b"N" * count + b"."))


def test_a_view_must_stay_inside_its_storage(tmp_path):
    shifted = with_pickle(SAVED / "zip.pt", tmp_path / "m.pt", lambda data: data.replace(b"QK\x00", b"QK\x01", 1))
    with pytest.raises(Dark2OnnxError, match=r"module\.conv\.weight reaches outside"):
        read_checkpoint(shifted)


def test_a_cut_checkpoint_names_the_key(tmp_path):
    (tmp_path / "m.pkl").write_bytes((SAVED / "legacy.pkl").read_bytes()[:-5])
    with pytest.raises(Dark2OnnxError, match=r"module\..* the file is cut short"):
        read_checkpoint(tmp_path / "m.pkl")


@pytest.mark.parametrize("name", ["best", "best.pt.zip", "best.weights", "best.cfg", "best.wts"])
def test_a_source_is_told_by_its_content(tmp_path, name):
    (tmp_path / name).write_bytes(STOCK.read_bytes())
    assert dark2onnx.load(tmp_path / name).names[0] == "cat"


def test_other_files_are_named_for_what_they_are(tmp_path):
    (tmp_path / "m.pt").write_text("version https://git-lfs.example/spec/v1\n")
    with pytest.raises(Dark2OnnxError, match="Git LFS pointer"):
        dark2onnx.load(tmp_path / "m.pt")
    with zipfile.ZipFile(holding(tmp_path, b""), "a") as archive:
        archive.writestr(archive.namelist()[0].split("/")[0] + "/constants.pkl", b"")
    with pytest.raises(Dark2OnnxError, match="TorchScript"):
        dark2onnx.load(tmp_path / "m.pt")


def test_a_legacy_file_may_start_in_another_pickle_protocol(tmp_path):
    stream = BytesIO((SAVED / "legacy.pkl").read_bytes())
    magic = pickle.load(stream)
    (tmp_path / "m.pt").write_bytes(pickle.dumps(magic, 4) + stream.read())
    assert list(read_checkpoint(tmp_path / "m.pt").tensors) == list(np.load(SAVED / "expected.npz"))
