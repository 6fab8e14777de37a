import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, cli
from PIL import Image
from videos import moving_scene, write_video

import dark2onnx


def load(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_the_annotations_are_the_detections_within_the_picture(detect):
    Path("set/deep").mkdir(parents=True)
    with Image.open(PICTURES / "scene-1.jpg") as scene:
        scene.crop((60, 60, 500, 330)).save("set/deep/ü 10.png")
    shutil.copy(PICTURES / "scene-2.jpg", "set/deep/ü 9.jpg")
    Image.new("RGB", (64, 48)).save("set/empty.jpg")
    status, out, _ = detect("set", "--coco", "a.json", "--json")
    coco = load("a.json")
    assert status == 0 and sorted(path.name for path in Path().iterdir()) == ["a.json", "set"]
    assert [(item["id"], item["name"]) for item in coco["categories"]] == [
        (1, "circle"),
        (2, "square"),
        (3, "triangle"),
    ]
    assert [image["file_name"] for image in coco["images"]] == ["deep/ü 9.jpg", "deep/ü 10.png", "empty.jpg"]
    assert [item["id"] for item in coco["annotations"]] == list(range(1, len(coco["annotations"]) + 1))
    printed = {Path(item["path"]).relative_to("set").as_posix(): item for item in json.loads(out)["pictures"]}
    clipped = 0
    for image in coco["images"]:
        picture = printed[image["file_name"]]
        assert (image["width"], image["height"]) == (picture["width"], picture["height"])
        written = [item for item in coco["annotations"] if item["image_id"] == image["id"]]
        for item, found in zip(written, picture["detections"], strict=True):
            x, y, width, height = item["bbox"]
            inside = np.clip(found["box"], 0, (image["width"], image["height"]) * 2)
            clipped += (inside != found["box"]).any()
            assert [x, y, x + width, y + height] == pytest.approx(inside, abs=0.01)
            assert (item["category_id"], item["area"]) == (
                found["class_id"] + 1,
                pytest.approx(width * height, abs=0.01),
            )
            assert item["score"] == pytest.approx(found["score"], abs=1e-5)
    assert clipped


def test_eval_reads_the_annotations_and_the_labels_with_their_names(detect, capsys, sample_file):
    shutil.copytree(PICTURES, "set/images", ignore=shutil.ignore_patterns("*.txt"))
    assert detect("set/images", "--coco", "set/a.json", "--labels", "set/labels")[0] == 0
    assert Path("set/labels/classes.txt").read_bytes() == b"circle\nsquare\ntriangle\n"
    for dataset in ("set", "set/a.json"):
        assert "100.00%" in cli(capsys, "eval", sample_file, dataset)[1].partition("mAP@0.5")[2].splitlines()[0]


def test_frames_are_named_as_their_label_files_are(detect):
    write_video("clip.mkv", moving_scene(5))
    assert detect("clip.mkv", "--every", 2, "--coco", "a.json", "--labels", "out")[0] == 0
    stems = ["clip-000000", "clip-000002", "clip-000004"]
    assert [image["file_name"] for image in load("a.json")["images"]] == [f"{stem}.jpg" for stem in stems]
    assert sorted(path.stem for path in Path("out").iterdir()) == ["classes", *stems]
    shutil.copy(PICTURES / "scene-1.jpg", "clip-000002.jpg")
    status, _, err = detect("clip.mkv", "clip-000002.jpg", "--coco", "b.json")
    assert status == 2 and "would share" in err and len(load("b.json")["images"]) == 5


def test_a_picture_that_is_given_twice_stands_once_and_so_does_a_name(detect):
    Path("n.names").write_text("shape\nshape\ntriangle\n", encoding="utf-8")
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(SAMPLE, names="n.names")), "m.onnx")
    assert detect(PICTURES, PICTURES / "scene-1.jpg", "--coco", "a.json", model="m.onnx")[0] == 0
    assert len(load("a.json")["images"]) == 4
    assert [item["name"] for item in load("a.json")["categories"]] == ["shape", "shape 2", "triangle"]


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_other_annotations_are_not_replaced_unasked(detect, flags):
    theirs = '{"images": [], "annotations": [], "categories": []}'
    Path("a.json").write_text(theirs, encoding="utf-8")
    status, out, err = detect(PICTURES, "--coco", "a.json", *flags)
    assert (status, out) == (2, "") and "a.json" in err and Path("a.json").read_text(encoding="utf-8") == theirs
    assert detect(PICTURES, "--coco", "a.json", "--overwrite", *flags)[0] == 0 and len(load("a.json")["images"]) == 4


@pytest.mark.parametrize("edit", [{"segmentation": [[0, 0, 9, 0, 9, 9]]}, {"iscrowd": 1}, {"occluded": True}], ids=str)
def test_resuming_loses_nothing_that_was_added_to_an_annotation(detect, edit):
    assert detect(PICTURES, "--coco", "a.json")[0] == 0
    document = load("a.json")
    document["annotations"][0] |= edit
    Path("a.json").write_text(json.dumps(document), encoding="utf-8")
    status, _, err = detect(PICTURES, "--coco", "a.json", "--resume")
    assert status == 2 and "not as detect wrote it" in err and load("a.json") == document


def test_labels_do_not_join_those_of_other_classes(detect):
    Path("out").mkdir()
    Path("out/classes.txt").write_bytes(b"square\ncircle\ntriangle\n")
    status, _, err = detect(PICTURES, "--labels", "out")
    assert status == 2 and "has other classes" in err and len(list(Path("out").iterdir())) == 1
    theirs = b"circle\r\nsquare\r\ntriangle"
    Path("out/classes.txt").write_bytes(theirs)
    assert detect(PICTURES, "--labels", "out")[0] == 0 and Path("out/classes.txt").read_bytes() == theirs
