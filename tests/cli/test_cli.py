import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import PICTURES, ROOT, SAMPLE, cfg_text, cli, conv, write_model
from PIL import Image

from dark2onnx.detection.dataset import read_labels


def test_convert_summary(capsys, tmp_path):
    status, out, _ = cli(capsys, "convert", SAMPLE, "-o", tmp_path / "my model.onnx", "--tap", "1,2", "--tap", "4")
    assert status == 0
    for part in ("[1, 3, 160, 192]", "[1, 7, 1800]", "layer_4", "RGB, stretch", f"verify '{tmp_path}/my model.onnx'"):
        assert part in out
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
    monkeypatch.setattr("dark2onnx.verification.verifier.DEFAULT_TOLERANCES", {"fp32": 0})
    monkeypatch.setattr("dark2onnx.verification.verifier._NOISE_MARGIN", 0)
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


def test_detect_writes_everything_and_reports_what_it_cannot_read(capsys, tmp_path, sample_file):
    (tmp_path / "scene-1.png").write_text("not a picture")
    pictures, out_dir = [PICTURES / "scene-3.jpg", tmp_path / "scene-1.png", PICTURES], tmp_path / "out"
    status, out, err = cli(capsys, "detect", sample_file, *pictures, "-o", out_dir, "--labels", out_dir, "--json")
    assert status == 2 and "scene-1.png" in err
    assert [len(item.get("detections", "")) for item in json.loads(out)["pictures"]] == [1, 0, 7, 4, 1, 4]
    assert len(list(out_dir.glob("*.jpg"))) == 5 and Image.open(out_dir / "scene-1-2.jpg").size == (640, 400)
    np.testing.assert_allclose(
        read_labels(out_dir / "scene-3.txt", 3), read_labels(PICTURES / "scene-3.txt", 3), atol=0.05
    )


def test_detect_replaces_nothing_unasked(capsys, tmp_path, sample_file):
    folder = shutil.copytree(PICTURES, tmp_path / "mine")
    for flags in (["--labels", folder], ["-o", folder], ["-o", folder, "--overwrite"]):
        assert cli(capsys, "detect", sample_file, folder, *flags)[0] == 2
    assert all(path.read_bytes() == (PICTURES / path.name).read_bytes() for path in folder.iterdir())


def test_eval_compares_two_models(capsys, tmp_path, sample_file):
    cli(capsys, "convert", SAMPLE, "--size", "32x32", "-o", tmp_path / "small.onnx")
    found = json.loads(cli(capsys, "eval", sample_file, tmp_path / "small.onnx", PICTURES, "--json")[1])
    assert found["map50"] > 0.99 and found["difference"] == found["other"]["map50"] - found["map50"] < 0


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


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_the_commands_and_python_in_the_docs_run(capsys, tmp_path, monkeypatch, page):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    for language, block in re.findall(r"(?s)```(\w*)\n(.*?)```", text):
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("dark2onnx "):
                assert cli(capsys, *shlex.split(line, comments=True)[1:])[0] == 0, line
        if language == "python" and block.startswith("import dark2onnx"):
            exec(block, {})
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_an_error_halfway_still_closes_the_json(capsys, tmp_path, sample_file):
    (tmp_path / "scene-2.jpg").mkdir()
    status, out, _ = cli(capsys, "detect", sample_file, PICTURES, "-o", tmp_path, "--overwrite", "--json")
    assert status == 2 and len(json.loads(out)["pictures"]) == 1 and "scene-2.jpg" in json.loads(out)["error"]
