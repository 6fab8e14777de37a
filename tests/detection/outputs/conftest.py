import pytest
from helpers import cli


@pytest.fixture
def detect(capsys, tmp_path, monkeypatch, sample_file):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, model=sample_file: cli(capsys, "detect", model, *arguments)
