"""Each picture has one truth, and no label is left out unseen."""

import json
import shutil

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE
from PIL import Image

from dark2onnx import Dark2OnnxError
from dark2onnx.accuracy.coco_dataset import read_coco
from dark2onnx.accuracy.darknet_dataset import read_darknet
from dark2onnx.detection.evaluation import measure_accuracy
from dark2onnx.detection.labels import read_labels

NAMES = tuple(SAMPLE.with_suffix(".names").read_text().split())
BOX = "0 .5 .5 .2 .2\n"


def write(folder, files):
    """A name alone is a picture, or a label file with one box."""
    for item in files:
        name, text = item if isinstance(item, tuple) else (item, BOX)
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() in (".jpg", ".png"):
            Image.new("RGB", (40, 20)).save(path)
        else:
            path.write_text(text)
    return folder


def read(source):
    return read_darknet([source], NAMES)


def boxes_per_picture(dataset):
    return [len(sample.labels) for sample in dataset.samples]


@pytest.mark.parametrize(
    ("files", "top"),
    [
        (["Images/a.JPG", "Labels/a.TXT"], ""),
        (["IMAGES/val/a.jpg", "labels/val/a.txt"], "IMAGES/val"),
        (["JPEGImages/a.b.jpg", "labels/a.b.txt"], ""),
        (["images/[x]/IMG.jpg", "labels/[x]/img.txt"], "images"),
        (["a.jpg", "a.txt", ("classes.txt", "\n".join(NAMES)), ("train.txt", "a.jpg"), ("README.txt", "1 2 3")], ""),
        (["a.jpg", "a.txt", ("classes.txt", ""), "._a.txt", ".cache/b.txt"], ""),
        (["images/val/a.jpg", "labels/val/a.txt", "labels/train/b.txt"], "images/val"),
        (["a.jpg", "a.txt", ("test.txt", ""), ("README.txt", "")], ""),
        (["a.jpg", "a.txt", "a.CR2", "a.heic", "logo.svg"], ""),
    ],
)
def test_ordinary_folders_are_accepted(tmp_path, files, top):
    assert boxes_per_picture(read(write(tmp_path, files) / top)) == [1]


@pytest.mark.parametrize(
    ("files", "top", "message"),
    [
        (["a.jpg", "a.txt", "b.txt"], "", r"b\.txt is a label file, but there is no such picture"),
        (["a.jpg", "a.txt", ("b.txt", "")], "", r"b\.txt is a label file"),
        (["a.jpg", "a.txt", "b.xcf", "b.txt"], "", r"b\.xcf is not in a picture format"),
        (["images/a.jpg", "labels/a.txt", "labels/more/b.txt"], "images", r"more.b\.txt is a label file"),
        (["images/a.jpg", "labels/a.txt", ("images/a.txt", "1 .5 .5 .2 .2")], "", r"images.a\.txt and .*labels.a\.txt"),
        (["images/a.jpg", "labels/a.txt", ("images/a.txt", "")], "", "disagree"),
        (["a.jpg", "a.png", "a.txt"], "", r"a\.jpg and .*a\.png would share"),
        (["images/a.jpg", "JPEGImages/a.jpg", "labels/a.txt"], "", "would share"),
        (["a.jpg", "a.txt", ("classes.txt", "ring\nsquare\ncircle")], "", "class 0 in the model, but class 2 in"),
        (["pics/a.jpg", "labels/a.txt"], "", r"neither beside .*a\.jpg nor in a labels folder"),
        (["a.jpg"], "", "no picture has a Darknet label file"),
    ],
)
def test_doubtful_folders_are_refused(tmp_path, files, top, message):
    with pytest.raises(Dark2OnnxError, match=message):
        read(write(tmp_path, files) / top)


def test_a_folder_of_backgrounds_needs_no_label_files(tmp_path):
    dataset = read(write(tmp_path, ["objects/a.jpg", "objects/a.txt", "plain/a.jpg", "plain/b.jpg"]))
    assert boxes_per_picture(dataset) == [1, 0, 0] and dataset.unlabelled == 2
    assert f"such as all in {tmp_path / 'plain'}" in dataset.notes[0]


def test_other_text_files_may_have_any_size_and_encoding(tmp_path):
    write(tmp_path, ["a.jpg", "a.txt", ("train.txt", f"{'long/' * 15}a.jpg\n" * 118_000)])
    (tmp_path / "notes.txt").write_text("notes", encoding="utf-16")
    assert boxes_per_picture(read(tmp_path)) == [1]
    (tmp_path / "b.txt").write_text(BOX, encoding="utf-16")
    with pytest.raises(Dark2OnnxError, match=r"b\.txt is a label file"):
        read(tmp_path)


def test_two_label_files_may_agree(tmp_path):
    files = [("images/a.txt", f"{BOX}1 .1 .1 .1 .1"), ("labels/a.txt", "1 0.100000 0.1 0.1 0.1\r\n" + BOX)]
    assert boxes_per_picture(read(write(tmp_path, ["images/a.jpg", *files]))) == [2]


def test_a_picture_without_a_label_file_is_a_background(tmp_path):
    dataset = read(write(tmp_path, ["a.jpg", "a.txt", "b.jpg"]))
    assert (boxes_per_picture(dataset), dataset.unlabelled) == ([1, 0], 1)
    assert "b.jpg" in dataset.notes[0]


def test_a_list_takes_only_its_own_pictures_and_each_once(tmp_path):
    write(tmp_path, ["x/a.jpg", "x/a.txt", "x/a.png", "x/b.txt", ("valid.txt", "x/a.jpg\n./x/../x/a.jpg\nx\\a.jpg")])
    dataset = read(tmp_path / "valid.txt")
    assert boxes_per_picture(dataset) == [1] and "on 2 of its lines" in dataset.notes[0]


def test_a_listed_picture_must_be_there(tmp_path):
    write(tmp_path, ["a.jpg", "a.txt", "b.txt", ("valid.txt", "a.jpg\nb.jpg")])
    with pytest.raises(Dark2OnnxError, match=r"line 2: no such picture: b\.jpg"):
        read(tmp_path / "valid.txt")


def test_linked_folders_are_followed_once(tmp_path):
    (tmp_path / "linked").symlink_to(PICTURES)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(read(tmp_path).samples) == 4


@pytest.mark.parametrize(
    "line",
    [
        *("0 0,5 0,5 0,1 0,1", "3 .5 .5 .1 .1", "0 320 200 40 40", "0 .5 .5 .1", "0 .5 nan .1 .1", "0.5 .5 .5 .1 .1"),
        *("0 .5 .5 .1 .1 .9", "0 .1 .1 .2 .1 .2 .2 .9", "inf .5 .5 .1 .1", "0 .5 .5 -.1 .1"),
        *("0 10 10 20 10 20 20", "0 .5 .5 .2 .2 .4 .4 2 .6 .6 2", "0 .5 .5 .1 .1 " * 3, "0 .1 .1 nan .1 .2 .2"),
    ],
)
def test_bad_labels_name_their_line(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"1 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(Dark2OnnxError, match=r"a\.txt, line 2"):
        read_labels(tmp_path / "a.txt", 3)


def test_an_outline_counts_as_the_box_around_it(tmp_path):
    (tmp_path / "a.txt").write_text("1 .25 .5 .75 0 .5 1\n2 .5 .5 .25 .25\n0 0 0 1 0 1 1 0 1")
    expected = [[1, 0.5, 0.5, 0.5, 1], [2, 0.5, 0.5, 0.25, 0.25], [0, 0.5, 0.5, 1, 1]]
    assert read_labels(tmp_path / "a.txt", 3).tolist() == expected


def test_labels_as_windows_saves_them(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf1\t0.5 0.5  2.5e-1 .25 \r\n\r\n2.0 .5 .5 .5 .5 # caf\xe9")
    assert read_labels(tmp_path / "a.txt", 3).tolist() == [[1, 0.5, 0.5, 0.25, 0.25], [2, 0.5, 0.5, 0.5, 0.5]]


def test_pictures_of_every_format_are_scored(sample_file, tmp_path):
    shutil.copytree(PICTURES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "scene-1.jpg").rename(tmp_path / "scene-1.jfif")
    Image.open(tmp_path / "scene-2.jpg").save(tmp_path / "scene-2.pnm")
    (tmp_path / "scene-2.jpg").unlink()
    accuracy = measure_accuracy(sample_file, tmp_path)
    assert (accuracy.pictures, accuracy.map50) == (4, 1)


def test_an_unreadable_picture_or_one_of_several_frames_stops_the_run(sample_file, tmp_path):
    write(tmp_path, ["a.jpg", "a.txt", "b.txt"])
    (tmp_path / "b.gif").write_text("not a picture")
    with pytest.raises(Dark2OnnxError, match=r"b\.gif"):
        measure_accuracy(sample_file, tmp_path)
    Image.new("L", (9, 9)).save(tmp_path / "b.gif", save_all=True, append_images=[Image.new("L", (9, 9), 99)])
    with pytest.raises(Dark2OnnxError, match=r"b\.gif has several frames"):
        measure_accuracy(sample_file, tmp_path)


def test_difficult_objects_of_a_data_file(sample_file, tmp_path):
    first, *others = (PICTURES / "scene-1.txt").read_text().splitlines()
    lists = [("valid.txt", "JPEGImages/a.jpg"), ("hard.txt", "/elsewhere/JPEGImages/difficult_a.jpg")]
    write(
        tmp_path, ["JPEGImages/a.jpg", ("labels/a.txt", "\n".join(others)), ("labels/difficult_a.txt", first), *lists]
    )
    shutil.copy(PICTURES / "scene-1.jpg", tmp_path / "JPEGImages" / "a.jpg")
    write(tmp_path, [("plain.data", "valid=valid.txt"), ("voc.data", "valid=valid.txt\ndifficult=hard.txt")])
    plain, voc = (measure_accuracy(sample_file, tmp_path / name) for name in ("plain.data", "voc.data"))
    assert (plain.false_positives, voc.false_positives, voc.false_negatives) == (1, 0, 0)


def annotations(folder, categories, used, name="a.json", **image):
    document = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 40, "height": 20} | image],
        "annotations": [{"id": 0, "image_id": 7, "category_id": number, "bbox": [1, 2, 3, 4]} for number in used],
        "categories": [{"id": number, "name": text} for number, text in categories.items()],
    }
    return write(folder, [(name, json.dumps(document))]) / name


@pytest.mark.parametrize(
    ("names", "categories", "used", "classes"),
    [
        (("cat", "dog"), {1: "Dog", 5: "cat"}, [1, 5], [1, 0]),
        (("cat", "dog", "cow"), {3: "cow"}, [3], [2]),
        (("tvmonitor", "pottedplant", "x"), {64: "potted plant", 72: "tv"}, [64, 72], [1, 0]),
        (("class_0", "class_1"), {9: "b", 4: "a"}, [9], [1]),
        (("class_0", "class_1"), {0: "pets", 1: "cat", 2: "dog"}, [1, 2], [0, 1]),
        (("cat", "dog"), {0: "dog", 1: "cat", 2: "dog"}, [1, 2], [0, 1]),
    ],
)
def test_categories_go_by_name_or_else_by_order(tmp_path, names, categories, used, classes):
    dataset = read_coco(annotations(write(tmp_path, ["a.jpg"]), categories, used), names, None)
    np.testing.assert_array_equal(dataset.samples[0].labels, [[1, 2, 4, 6, number] for number in classes])
    assert [dataset.category_ids[number] for number in classes] == used


@pytest.mark.parametrize(
    ("categories", "used", "message"),
    [
        ({1: "cat", 2: "dog", 3: "cow"}, [3], "cow is none of the model's 2 classes"),
        ({1: "hound", 2: "cat"}, [1], "cat is class 0 in the model, but class 1"),
        ({1: "cat"}, [2], "category 2, which is not defined"),
    ],
)
def test_categories_that_do_not_fit_are_refused(tmp_path, categories, used, message):
    with pytest.raises(Dark2OnnxError, match=message):
        read_coco(annotations(write(tmp_path, ["a.jpg"]), categories, used), ("cat", "dog"), None)


@pytest.mark.parametrize("folder", ["val2017", "images/val2017", "images", "annotations"])
def test_the_pictures_of_annotations_are_found(tmp_path, folder):
    write(tmp_path, [f"{folder}/a.jpg"])
    path = annotations(tmp_path, {1: "cat"}, [1], "annotations/instances_val2017.json", file_name="C:\\mine\\a.jpg")
    assert read_coco(path, ("cat",), None).samples[0].picture == tmp_path / folder / "a.jpg"


def test_pictures_in_two_places_need_the_option(tmp_path):
    path = annotations(write(tmp_path, ["a.jpg", "images/a.jpg"]), {1: "cat"}, [1])
    with pytest.raises(Dark2OnnxError, match="Name the folder with pictures"):
        read_coco(path, ("cat",), None)
    assert read_coco(path, ("cat",), tmp_path / "images").samples[0].picture == tmp_path / "images" / "a.jpg"


def test_annotations_for_another_size_are_refused(sample_file, tmp_path):
    path = annotations(write(tmp_path, ["a.jpg"]), {1: NAMES[0]}, [1], width=20, height=40)
    with pytest.raises(Dark2OnnxError, match="is 40×20, but its annotations are for 20×40"):
        measure_accuracy(sample_file, path)


@pytest.mark.parametrize("text", ["", "[]", '{"images": []}', '{"images": [{"id": 1}]', "\x00\x01"])
def test_other_json_is_refused(tmp_path, text):
    with pytest.raises(Dark2OnnxError, match="not COCO annotations"):
        read_coco(write(tmp_path, [("a.json", text)]) / "a.json", NAMES, None)
