"""YOLOv5's .pt files, against what upstream's own classes computed."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import DATA, checked
from other_families import assert_equals_upstream, with_pickle, write_wts

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends.torch.checkpoint import Module, read_checkpoint
from dark2onnx.frontends.yolov5.loader import load_pickled
from dark2onnx.model.options.source import ReadingOptions

FOLDER = DATA / "pytorch"
STOCK = FOLDER / "v7.0-stock"
CASES = [case for case in sorted(FOLDER.iterdir()) if not (case / "model.cfg").exists()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_oracle_and_model_equal_upstream(case):
    network = dark2onnx.load(case / "model.pt")
    assert list(network.names) == json.loads((case / "meta.json").read_text())["names"]
    assert {(head.form, head.scale_x_y) for head in network.heads} == {("squared", 2)}
    assert_equals_upstream(network, case)


@pytest.mark.parametrize(("case", "activation"), [("v7.0-stock", None), ("v7.0-leaky-fused", "leaky")])
def test_a_state_dict_and_a_wts_file_give_the_same(tmp_path, case, activation):
    tensors = read_checkpoint(FOLDER / case / "model.pt").tensors
    np.savez(tmp_path / "m.npz", **{f"module.{key}": value for key, value in tensors.items()})
    for path in (tmp_path / "m.npz", write_wts(tmp_path / "m.wts", tensors)):
        assert_equals_upstream(dark2onnx.load(path, activation=activation), FOLDER / case)


def test_a_changed_structure_works_at_any_size_and_batch():
    checked(dark2onnx.load(FOLDER / "v7.0-ghost-p2" / "model.pt", size=64), size="dynamic", batch="dynamic")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"\nC3\n", b"\nC3CBAM\n", r"model\.2 \(models\.common\.C3CBAM\) is not a block"),
        (b"\nC3\n", b"\nC3TR\n", r"C3TR\) has no TransformerBlock"),
        (b"models.common\nC3\n", b"models.mine\nC3\n", r"models\.mine\.C3\) is not a block"),
        (b"\nSiLU\n", b"\nGELU\n", r"model\.0\.act .*GELU"),
        (b"\nBottleneck\n", b"\nC3\n", "lacks the part 'cv3'"),
        (b"\nC3\n", b"\nGhostBottleneck\n", "lacks the part 'conv'"),
        (b"\nDetect\n", b"\nIDetect\n", "lacks the part 'ia'"),
        (b"\nDetect\n", b"\nDecoupled\n", r"modified model: model\.24 \(models\.yolo\.Decoupled\) is not a head"),
        (b"\nDetect\n", b"\nSegment\n", "segmentation"),
        (b"zeros", b"other", "padding_mode=other"),
    ],
)
def test_what_is_not_known_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(Dark2OnnxError, match=message) as caught:
        dark2onnx.load(with_pickle(STOCK / "model.pt", tmp_path / "m.pt", lambda data: data.replace(old, new)))
    assert "CornerNet" not in str(caught.value)


def test_surplus_parts_are_refused_by_name():
    checkpoint = read_checkpoint(STOCK / "model.pt")
    layers = checkpoint.root.children["model"].children
    block = layers["4"]
    for changed in (
        replace(block, children=block.children | {"gate": Module("torch.nn.modules.activation.Sigmoid", "")}),
        replace(block, tensors=("gate",)),
    ):
        layers["4"] = changed
        with pytest.raises(Dark2OnnxError, match=r"model\.4 \(models\.common\.C3\) has the part 'gate'"):
            load_pickled(checkpoint, checkpoint.root, None, ReadingOptions(), False)


def test_the_default_size_is_the_one_it_was_trained_at():
    checkpoint = read_checkpoint(STOCK / "model.pt")
    sizes = [
        load_pickled(replace(checkpoint, beside=beside), checkpoint.root, None, ReadingOptions(), False).size
        for beside in ({}, {"opt": {"imgsz": 400}})
    ]
    assert sizes == [(640, 640), (416, 416)]


def test_its_own_names_yield_only_to_the_option(tmp_path):
    path = shutil.copy(STOCK / "model.pt", tmp_path)
    (tmp_path / "model.names").write_text("a\nb\nc\n")
    assert (dark2onnx.load(path).names[0], dark2onnx.load(path).names_file) == ("cat", path)
    assert dark2onnx.load(path, names=tmp_path / "model.names").names == ("a", "b", "c")


@pytest.mark.parametrize(
    "option",
    [
        {"activation": "relu"},
        {"epsilon": 1e-5},
        {"one_class": "product"},
        {"fork": "ultralytics"},
        {"allow_extra_weights": True},
    ],
)
def test_options_for_other_sources_are_refused(option):
    with pytest.raises(Dark2OnnxError, match="does not apply"):
        dark2onnx.load(STOCK / "model.pt", **option)


def test_the_hash_of_the_weights_is_the_one_that_released_models_record():
    hashes = [
        dark2onnx.load(FOLDER / case / "model.pt").source.hashes["weights"] for case in ("v7.0-stock", "rare-blocks")
    ]
    assert [digest[:16] for digest in hashes] == ["932138314ad21f04", "272df5c401f938cf"]
