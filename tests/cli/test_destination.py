import onnx
import pytest
from helpers import SAMPLE, cli


@pytest.mark.parametrize("options", [[], ["-o", "."]])
@pytest.mark.parametrize("kind", ["not onnx", "no metadata", "edited"])
def test_another_programs_file_is_replaced_only_where_it_is_named(
    capsys, tmp_path, monkeypatch, sample_file, kind, options
):
    monkeypatch.chdir(tmp_path)
    model = onnx.load(sample_file)
    if kind == "edited":
        model.producer_name = "onnx.quantize"
    else:
        model.ClearField("metadata_props")
    theirs = b"text" if kind == "not onnx" else model.SerializeToString()
    path = tmp_path / "shapes.onnx"
    path.write_bytes(theirs)
    status, _, error = cli(capsys, "convert", SAMPLE, *options)
    assert (status, path.read_bytes()) == (2, theirs) and "left alone" in error
    assert cli(capsys, "convert", SAMPLE, "-o", path)[0] == 0
    assert path.read_bytes() != theirs
    assert cli(capsys, "convert", SAMPLE, *options)[0] == 0


def test_onnx_is_not_written_under_another_formats_suffix(capsys, tmp_path):
    status, _, error = cli(capsys, "convert", SAMPLE, "-o", tmp_path / "model.engine")
    assert (status, list(tmp_path.iterdir())) == (2, []) and "writes ONNX" in error
