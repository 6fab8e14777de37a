import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import DATA, PICTURES, SAMPLE, cfg_text, cli, conv, split_command, write_model

from dark2onnx.model.precisions import PRECISIONS


def test_convert_summary(capsys, tmp_path):
    status, out, _ = cli(capsys, "convert", SAMPLE, "-o", tmp_path / "my model.onnx", "--tap", "1,2", "--tap", "4")
    assert status == 0
    for part in (
        "[1, 3, 160, 192]",
        "[1, 7, 1800]",
        "layer_4",
        "RGB, stretch",
    ):
        assert part in out
    assert split_command(out.partition("Next:")[2])[:3] == ["dark2onnx", "verify", str(tmp_path / "my model.onnx")]
    before, after = map(int, re.search(r"nodes +(\d+) → (\d+)", out).groups())
    assert after < before


def test_verify_remembers_the_options_of_convert(capsys, tmp_path):
    cfg = write_model(tmp_path, cfg_text(conv(2, 1, "silu")))
    with cfg.with_suffix(".weights").open("ab") as file:
        file.write(bytes(8))
    assert (
        cli(capsys, "convert", cfg, "-o", tmp_path, "--fork", "alexeyab", "--allow-extra-weights", "--size", "8x4")[0]
        == 0
    )
    status, out, _ = cli(capsys, "verify", tmp_path / "model.onnx", cfg, "--json")
    assert status == 0 and json.loads(out)["passed"]


def test_a_failed_check_exits_1_and_writes_nothing(capsys, tmp_path, sample_file, monkeypatch):
    status, out, _ = cli(capsys, "verify", sample_file, SAMPLE, "--tolerance", "1e-12")
    assert status == 1 and "The first to differ is layer 0 [convolutional] on line" in out
    monkeypatch.setitem(PRECISIONS, "fp32", replace(PRECISIONS["fp32"], tolerance=0, widest_tolerance=0))
    (tmp_path / "m.onnx").write_text("earlier")
    assert cli(capsys, "convert", SAMPLE, "-o", tmp_path / "m.onnx", "--verify")[0] == 1
    assert (tmp_path / "m.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    "arguments",
    [
        ["convert", "missing.cfg"],
        ["convert", "."],
        ["convert", SAMPLE, "--provider", "cuda"],
        ["convert", SAMPLE, "-o", SAMPLE],
        ["convert", SAMPLE, "-o", SAMPLE / "inside.onnx"],
        ["convert", SAMPLE, "--batch", "many"],
        ["convert", SAMPLE, "--tune", "fast"],
        ["verify", SAMPLE, SAMPLE],
        ["inspect", PICTURES / "scene-1.jpg", "--json"],
        ["detect", SAMPLE.with_suffix(".weights"), PICTURES, "--json"],
        ["eval", PICTURES],
        ["bench", "missing.onnx"],
    ],
)
def test_bad_input_exits_2_with_a_message_on_stderr(capsys, arguments):
    status, out, err = cli(capsys, *arguments)
    assert (status, out) == (2, "") and err


def test_inspect_needs_no_weights_and_no_onnx(tmp_path):
    shutil.copy(SAMPLE, tmp_path)
    program = [sys.executable, "-c", "import sys; sys.modules['onnx'] = None; import dark2onnx.__main__"]
    found = json.loads(subprocess.check_output([*program, "inspect", tmp_path / SAMPLE.name, "--json"]))
    assert found["weights_bytes"] == SAMPLE.with_suffix(".weights").stat().st_size
    assert [head["stride"] for head in found["heads"]] == [16, 8]
    first = found["layers"][0]
    assert first["type"] == "convolutional" and first["bflops"] == pytest.approx(2 * 27 * np.prod(first["shape"]) / 1e9)


def test_names_are_printed_as_text(capsys, tmp_path):
    (tmp_path / "n.names").write_text("[red]circle[/red]\n:smile:\n\x1b[2Jtriangle\n")
    printed = cli(capsys, "convert", SAMPLE, "--names", tmp_path / "n.names", "-o", tmp_path / "m.onnx")[1]
    for out in (printed, cli(capsys, "detect", tmp_path / "m.onnx", PICTURES)[1]):
        assert "[red]circle[/red]" in out and ":smile:" in out and "\x1b" not in out


def test_bench(capsys, tmp_path, sample_file):
    cli(capsys, "convert", SAMPLE, "--batch", "dynamic", "--input", "picture", "-o", tmp_path / "d.onnx")
    first, second = json.loads(
        cli(
            capsys, "bench", sample_file, tmp_path / "d.onnx", "--rounds", 2, "--profile", "--provider", "cpu", "--json"
        )[1]
    )["models"]
    assert first["ratio"] == 1 and "Conv" in first["by_operator"] and "0_convolutional" in second["by_layer"]
    assert (
        json.loads(cli(capsys, "bench", tmp_path / "d.onnx", "--batch", 3, "--rounds", 1, "--json")[1])["models"][0][
            "batch"
        ]
        == 3
    )
    assert "fixed batch" in cli(capsys, "bench", sample_file, "--batch", 3)[2]


def test_a_data_file_may_come_first(capsys, tmp_path):
    (tmp_path / "obj.names").write_text("a\nb\nc\n")
    (tmp_path / "obj.data").write_text("classes = 3\nnames = obj.names\n")
    files, model = [tmp_path / "obj.data", SAMPLE, SAMPLE.with_suffix(".weights")], tmp_path / "m.onnx"
    assert "3: a, b, c" in cli(capsys, "convert", *files, "-o", model)[1]
    assert cli(capsys, "verify", model, *files)[0] == 0
    assert json.loads(cli(capsys, "inspect", *files[:2], "--json")[1])["names"] == ["a", "b", "c"]
    assert "Give the cfg after it" in cli(capsys, "convert", files[0])[2]
    assert "one file too many" in cli(capsys, "convert", *files, SAMPLE)[2]


def test_inspect_shows_what_a_model_takes_gives_and_came_from(capsys, tmp_path):
    model = tmp_path / "m.onnx"
    cli(capsys, "convert", SAMPLE, "--layout", "raw", "--resize", "letterbox", "--tap", "1,2", "-o", model)
    status, out, _ = cli(capsys, "inspect", model)
    assert status == 0
    for part in (
        "[1, 3, 160, 192]",
        "stride 16, anchors 54×44",
        "circle",
        "--resize letterbox --size 192x160 --layout raw --tap 1,2",
    ):
        assert part in out
    found = json.loads(cli(capsys, "inspect", model, "--json")[1])
    assert [tensor["name"] for tensor in found["outputs"]] == ["head0", "head1", "layer_1", "layer_2"]
    assert found["heads"][1]["scale_x_y"] == 1.5 and found["source"]["hashes"].keys() == {"cfg", "weights"}
    assert "already ONNX" in cli(capsys, "inspect", model, "--size", "64")[2]

    foreign = onnx.load(model)
    del foreign.metadata_props[:]
    onnx.save(foreign, model)
    assert "head0" in cli(capsys, "inspect", model)[1]


@pytest.mark.parametrize("name", ["model", "deepstream", "nms", "nms-gpu"])
def test_convert_takes_the_options_that_inspect_shows_for_an_old_file(capsys, tmp_path, name):
    folder = DATA / "format-1"
    options = json.loads(cli(capsys, "inspect", folder / f"{name}.onnx", "--json")[1])["command_options"]
    assert cli(capsys, "convert", folder / "model.cfg", *options.split(), "-o", tmp_path)[0] == 0


def test_a_dynamic_size_is_shown(capsys, tmp_path):
    assert "± multiples of 16" in cli(capsys, "inspect", SAMPLE, "--size", "dynamic")[1]
    cli(capsys, "convert", SAMPLE, "--size", "dynamic", "-o", tmp_path)
    assert "--size dynamic" in cli(capsys, "inspect", tmp_path / "shapes.onnx")[1]


def test_summaries_fit_80_columns(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    for suffix in (".cfg", ".weights"):
        shutil.copy(SAMPLE.with_suffix(suffix), tmp_path)
    for arguments in (
        "inspect shapes.cfg",
        "convert shapes.cfg --layout raw --batch dynamic --size dynamic --verify",
        "convert shapes.cfg --layout nms --input picture --tune cuda --nms-rounds 1 --verify",
        "inspect shapes.onnx",
    ):
        status, out, err = cli(capsys, *arguments.split())
        assert status == 0 and max(map(len, (out + err).splitlines())) <= 80


def test_options_that_would_change_nothing_are_refused(capsys, tmp_path):
    status, _, err = cli(capsys, "convert", SAMPLE, "--inline-functions", "-o", tmp_path)
    assert status == 2 and "--inline-functions has no effect" in err
    flat = write_model(tmp_path, "[net]\ninputs=8\n[connected]\noutput=4\n")
    cli(capsys, "convert", flat, "-o", tmp_path)
    status, _, err = cli(capsys, "verify", tmp_path / "model.onnx", flat, "--image", PICTURES)
    assert status == 2 and "--image has no effect" in err


@pytest.mark.posix("needs symbolic links")
def test_convert_leaves_other_files_alone(capsys, tmp_path, sample_file):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link.onnx").symlink_to("notes.txt")
    (tmp_path / "loop.onnx").symlink_to("loop.onnx")
    (tmp_path / "kept.onnx").write_text("mine")
    (tmp_path / "kept.onnx").chmod(0o444)
    for name, cause in (("link.onnx", "is a link"), ("kept.onnx", "read-only"), ("loop.onnx", "loop.onnx")):
        status, _, err = cli(capsys, "convert", SAMPLE, "-o", tmp_path / name)
        assert status == 2 and cause in err
    assert (tmp_path / "notes.txt").read_text() == (tmp_path / "kept.onnx").read_text() == "mine"


def test_convert_says_when_it_replaces_a_model_of_other_sources(capsys, tmp_path, sample_file):
    model = shutil.copy(sample_file, tmp_path / "m.onnx")
    assert "replaced" not in cli(capsys, "convert", SAMPLE, "--batch", 2, "-o", model)[2]
    other = write_model(tmp_path, cfg_text(conv(2)))
    assert "made from another cfg and weights file" in cli(capsys, "convert", other, "-o", model)[2]
