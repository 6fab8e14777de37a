"""A checkpoint gives the same network however it was saved."""

import numpy as np
import pytest
from checkpoints import child, module, open_model, save, walk
from helpers import DATA
from other_families import assert_equals_upstream, write_wts

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends.torch.checkpoint import read_checkpoint
from dark2onnx.frontends.torch.inert_pickle import Record

CASE = DATA / "pytorch" / "v7.0-stock"
HASHES = dark2onnx.load(CASE / "model.pt").source.hashes


def compiled(inner):
    """As PyTorch 2.13 pickles it: a call, with no state."""
    return Record("torch._dynamo.eval_frame.OptimizedModule", (inner, None))


def compiled_with_state(inner):
    return module("torch._dynamo.eval_frame.OptimizedModule", {"_orig_mod": inner})


def with_compiled_layer(model):
    layers = child(model, "model").state["_modules"]
    layers["4"] = compiled(layers["4"])
    return model


def renamed(model, name="__main__.BirdFinder"):
    model.name = name
    return model


def packaged(model):
    for item in walk(model):
        item.name = (
            item.name.replace("models.", "vendor.yolo.models.") if item.name.startswith("models.") else item.name
        )
    return model


def state_dict(model, prefix):
    tensors = {**model.state["_parameters"], **model.state["_buffers"]}
    found = {prefix + name: value for name, value in tensors.items() if value is not None}
    for name, item in model.state["_modules"].items():
        found |= state_dict(item, f"{prefix}{name}.")
    return found


OPTIMISER = {"state": {0: {"momentum_buffer": np.ones(2)}}, "param_groups": [{"lr": 0.01}]}
WAYS = {
    "alone": lambda model: model,
    "its layers alone": lambda model: child(model, "model"),
    "compiled": lambda model: {"model": compiled(model)},
    "compiled by an older PyTorch": compiled_with_state,
    "in AveragedModel": lambda model: module(
        "torch.optim.swa_utils.AveragedModel", {"module": model}, _buffers={"n_averaged": np.array(3)}
    ),
    "one layer compiled": lambda model: {"model": with_compiled_layer(model)},
    "compiled, on several GPUs": lambda model: compiled(module("torch.nn.DataParallel", {"module": model})),
    "a compiled state dict": lambda model: {"model": state_dict(model, "_orig_mod.module.")},
    "a trainer's state dict": lambda model: {"state_dict": state_dict(model, "net.")},
    "under another key": lambda model: {"optimizer": OPTIMISER, "loss": module("torch.nn.BCELoss"), "net": model},
    "beside its name": lambda model: {"model": "yolov5s", "run": {"weights": state_dict(model, "")}},
    "in ModelEMA": lambda model: {"ema": Record("utils.torch_utils.ModelEMA", (), {"ema": model, "updates": 9})},
    "as the average": lambda model: {"net": module("mine.Other", {"a": module("mine.Other")}), "net_ema": model},
    "renamed": lambda model: {"model": renamed(model)},
    "from a packaged copy": lambda model: {"model": packaged(model)},
}


@pytest.mark.parametrize("way", WAYS)
def test_the_same_values_are_found(tmp_path, way):
    network = dark2onnx.load(save(WAYS[way](open_model(CASE / "model.pt")), tmp_path / "m.pt"))
    assert network.source.hashes == HASHES


def test_a_renamed_and_compiled_model_keeps_its_names_and_numbers(tmp_path):
    network = dark2onnx.load(save(compiled(renamed(open_model(CASE / "model.pt"))), tmp_path / "m.pt"))
    assert network.names[0] == "cat"
    assert_equals_upstream(network, CASE)


def test_pruning_masks_are_applied(tmp_path):
    masked, permanent = open_model(CASE / "model.pt"), open_model(CASE / "model.pt")
    for one, other in zip(walk(masked), walk(permanent), strict=True):
        if one.name.endswith("Conv2d"):
            weight = one.state["_parameters"].pop("weight")
            mask = (np.abs(weight) > np.median(np.abs(weight))).astype(np.float32)
            one.state["_parameters"]["weight_orig"] = one.state["weight"] = weight  # the attribute is stale
            one.state["_buffers"]["weight_mask"] = mask
            other.state["_parameters"]["weight"] *= mask
    want = dark2onnx.load(save(permanent, tmp_path / "permanent.pt")).source.hashes
    tensors = state_dict(masked, "")
    for path in (
        save(masked, tmp_path / "a.pt"),
        save(tensors, tmp_path / "b.pt"),
        write_wts(tmp_path / "c.wts", tensors),
    ):
        activation = None if path.stem == "a" else "silu"
        assert dark2onnx.load(path, activation=activation).source.hashes == want != HASHES


def test_bfloat16(tmp_path):
    values = np.array([[1.0, -2.5], [0.15625, 2.0**100]])
    path = save({"a.weight": values}, tmp_path / "m.pt", "BFloat16")
    np.testing.assert_array_equal(read_checkpoint(path).tensors["a.weight"], values.astype(np.float32), strict=True)


def test_crcs_are_checked_only_where_there_are_any(tmp_path):
    model = open_model(CASE / "model.pt")
    assert dark2onnx.load(save(model, tmp_path / "m.pt", crc=False)).source.hashes == HASHES
    data = bytearray(save(model, tmp_path / "m.pt").read_bytes())
    data[100] ^= 1  # in the first storage
    (tmp_path / "m.pt").write_bytes(data)
    with pytest.raises(Dark2OnnxError, match=r"damaged.*CRC"):
        dark2onnx.load(tmp_path / "m.pt")


@pytest.mark.parametrize(
    ("way", "message"),
    [
        (lambda model: {"teacher": model, "student": module("mine.Other", {"a": model})}, "under teacher and student"),
        (lambda model: {"male": model, "female": module("mine.Other", {"a": model})}, "under male and female"),
        (lambda model: state_dict(model, "teacher.") | state_dict(model, "student."), "several networks"),
        (lambda model: module("mine.Normalised", {"net": model}), r"modified model: .*mine\.Normalised\) wraps"),
        (
            lambda model: module("mine.Net", {"model": child(model, "model"), "gate": module("mine.Gate")}),
            "modified .*'gate'",
        ),
        (lambda _: module("torchvision.ResNet", {"fc": module("torch.nn.Linear")}), r"ResNet\) is not a YOLOv5"),
    ],
)
def test_what_cannot_be_settled_is_refused_by_name(tmp_path, way, message):
    with pytest.raises(Dark2OnnxError, match=message) as caught:
        dark2onnx.load(save(way(open_model(CASE / "model.pt")), tmp_path / "m.pt"))
    assert "CornerNet" not in str(caught.value)
