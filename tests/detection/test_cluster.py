"""What a Ray worker sends and how it is put together, in one process. tests/consumers has the real cluster."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import PICTURES
from PIL import Image

from dark2onnx import Dark2OnnxError, Detector
from dark2onnx.detection import cluster
from dark2onnx.vision.pictures.finding import find_files


def test_results_are_those_of_one_process(sample_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(get=lambda model: model))
    first, second = (Image.open(PICTURES / f"scene-{number}.jpg") for number in (3, 4))
    first.save("pages.tif", save_all=True, append_images=[second])
    second.save("one.png")
    Path("bad.jpg").touch()
    Path("list.txt").write_text("pages.tif\nbad.jpg\ngone.jpg\npages.tif\none.png")
    files = list(find_files(["list.txt"]))
    worker = cluster._Actor(sample_file.read_bytes(), {"threads": 1})
    paths = [str(file.path.absolute()) for file in files]
    rows = [worker({"first": start, "paths": pickle.dumps(paths[start : start + 3])}) for start in (0, 3)]
    results = list(cluster._in_order(iter(rows), files, []))
    assert len(results) == 7 and results == Detector(sample_file, threads=1).detect("list.txt")
    with pytest.raises(Dark2OnnxError, match="results for 3 of 5"):
        list(cluster._in_order(iter(rows[:1]), files, []))
