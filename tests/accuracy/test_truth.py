"""`eval` scores the truth that the user named: the right pictures, with the right classes, in the right unit."""

import json
import shutil

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, cli, split_command
from PIL import Image

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.detection.evaluation import measure_accuracy

REVERSED = "triangle\nsquare\ncircle\n"
REVERSED_YAML = "names: [triangle, square, circle]\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def labelled(pictures, labels=None, numbers=(2, 1, 0), scenes=(1, 2, 3, 4)):
    """The sample's pictures, with circle, square and triangle under these numbers."""
    pictures.mkdir(parents=True, exist_ok=True)
    for scene in scenes:
        shutil.copy(PICTURES / f"scene-{scene}.jpg", pictures)
        lines = (PICTURES / f"scene-{scene}.txt").read_text(encoding="utf-8").splitlines()
        renumbered = [f"{numbers[int(line[0])]}{line[1:]}" for line in lines]
        write((labels or pictures) / f"scene-{scene}.txt", "\n".join(renumbered))
    return pictures


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("valid/labels/classes.txt", REVERSED),
        ("valid/images/_darknet.labels", "\ufeffTriangle\r\nSquare\r\nCircle\r\n\r\n"),
        ("valid/obj.names", REVERSED),
        ("valid/class_list.txt", "0: triangle\n1: square\n2: circle"),
        ("valid/mine.names", REVERSED),
        ("labels.txt", REVERSED),
        ("data.yaml", REVERSED_YAML),
        ("dataset.yaml", "names:\n  2: circle\n  0: triangle\n  1: square"),
        ("notes.json", json.dumps({"categories": [{"id": n, "name": x} for n, x in enumerate(REVERSED.split())]})),
    ],
)
@pytest.mark.parametrize("given", ["", "valid/images", "list.txt"])
def test_each_tools_class_list_is_matched_by_name(sample_file, tmp_path, name, text, given):
    labelled(tmp_path / "valid" / "images", tmp_path / "valid" / "labels", scenes=[1])
    write(tmp_path / "list.txt", "valid/images/scene-1.jpg")
    path = write(tmp_path / name, text)
    accuracy = measure_accuracy(sample_file, tmp_path / given)
    assert (accuracy.map50, accuracy.class_lists, accuracy.dataset) == (1, [str(path)], [str(tmp_path / given)])
    assert "by name" in accuracy.notes[0]


@pytest.mark.parametrize("place", ["", "labels", "labels/val"])
def test_a_class_list_is_found_from_the_labels_up(sample_file, tmp_path, place):
    pictures = labelled(tmp_path / "images" / "val" / "day", tmp_path / "labels" / "val" / "day", scenes=[1])
    write(tmp_path / place / "classes.txt", REVERSED)
    assert measure_accuracy(sample_file, pictures).map50 == 1


def test_folders_that_were_labelled_apart_keep_their_own_numbers(sample_file, tmp_path):
    write(labelled(tmp_path / "a", scenes=[1, 2]) / "classes.txt", REVERSED)
    # labelImg puts its own classes first.
    write(
        labelled(tmp_path / "b", numbers=(3, 4, 2), scenes=[3, 4]) / "classes.txt", "dog\ncat\ntriangle\ncircle\nsquare"
    )
    assert measure_accuracy(sample_file, tmp_path).map50 == 1


def test_a_list_that_may_be_for_something_else_gives_way(sample_file, tmp_path):
    folder = labelled(tmp_path / "obj", numbers=(0, 1, 2))
    write(tmp_path / "big.names", "a\nb\nc\n" + REVERSED)
    write(tmp_path / "broken.yaml", "[")
    assert measure_accuracy(sample_file, folder).class_lists == []
    write(tmp_path / "other.names", REVERSED)
    write(tmp_path / "obj.names", "Kreis\nQuadrat\nDreieck")
    accuracy = measure_accuracy(sample_file, folder)
    assert accuracy.map50 == 1 and "Kreis is circle" in accuracy.notes[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classes.txt": REVERSED, "obj.names": "circle\nsquare\ntriangle"}, r"classes\.txt and .*obj\.names number"),
        ({"obj.names": "wedge\nsquare\ncircle"}, r"circle is class 0 in the model, but class 2 in .*obj\.names"),
        ({"classes.txt": "a\nb\nc\nd"}, r"classes\.txt has 4 classes and the model 3, none of which is c"),
        ({"data.yaml": "nc: 2\n" + REVERSED_YAML}, "nc: 2, but has 3 names"),
    ],
)
def test_classes_in_doubt_are_refused(sample_file, tmp_path, files, message):
    for name, text in files.items():
        write(tmp_path / name, text)
    with pytest.raises(Dark2OnnxError, match=message):
        measure_accuracy(sample_file, labelled(tmp_path))


def test_a_sources_own_names_are_held_against_a_data_file(capsys, tmp_path):
    write(tmp_path / "obj.names", REVERSED)
    data = write(tmp_path / "obj.data", "classes=3\nnames=obj.names\nvalid=valid.txt")
    write(tmp_path / "valid.txt", str(labelled(tmp_path / "set") / "scene-1.jpg"))
    status, out, _ = cli(capsys, "eval", SAMPLE, data, "--json")
    found = json.loads(out)
    assert (status, found["map50"]) == (0, 1) and "obj.data" not in found["convert"]


@pytest.mark.parametrize(
    "lines",
    [
        "val: ../valid/images",
        "path: ../set\nval: valid/images  # ours",
        "path: /content/datasets/set\nval: valid/images",
        "val: C:\\Users\\me\\set\\valid\\images",
        "path: .\nval: [valid/images, list.txt]",
        "val: ./list.txt",
    ],
)
def test_a_data_yaml_gives_its_validation_set(sample_file, tmp_path, lines):
    top = tmp_path / "set"
    labelled(top / "valid" / "images", top / "valid" / "labels", scenes=[1])
    labelled(top / "train" / "images", top / "train" / "labels", numbers=(0, 0, 0))
    write(top / "list.txt", "./valid/images/scene-1.jpg")
    accuracy = measure_accuracy(sample_file, write(top / "data.yaml", f"train: gone\n{lines}\n{REVERSED_YAML}"))
    assert (accuracy.pictures, accuracy.map50, accuracy.class_lists) == (1, 1, [str(top / "data.yaml")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images", "no val: line"),
        ("val: gone/images", "gone/images, which is not there"),
        ("val: ../images", "could be"),
        ("val: images\n\tnames: [a]", "line 2: not YAML"),
        ("val: images\nnames: {1: a}", "numbered from 0"),
        ("val: images\nkpt_shape: [4, 2]", "key points"),
        ("- images", "is not a data.yaml"),
    ],
)
def test_a_data_yaml_in_doubt_is_refused(sample_file, tmp_path, text, message):
    labelled(tmp_path / "images", scenes=[1])
    labelled(tmp_path / "set" / "images", scenes=[1])
    with pytest.raises(Dark2OnnxError, match=message):
        measure_accuracy(sample_file, write(tmp_path / "set" / "data.yaml", text))


def test_the_names_of_a_data_yaml_stay_text_and_reach_the_model(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labelled(tmp_path / "set", numbers=(0, 1, 2), scenes=[1])
    out = cli(capsys, "eval", SAMPLE, write(tmp_path / "data.yaml", "val: set\nnames: [no, 007, 1.0]"), "--json")[1]
    assert cli(capsys, *split_command(json.loads(out)["convert"])[1:])[0] == 0
    assert dark2onnx.Detector("shapes.onnx").info.names == ("no", "007", "1.0")


def in_form(form, scene):
    """A scene's classes and boxes, as fractions."""
    rows = np.loadtxt(PICTURES / f"scene-{scene}.txt", ndmin=2)
    centre, size = rows[:, 1:3], rows[:, 3:]
    low, high = centre - size / 2, centre + size / 2
    forms = {"centre": (centre, size), "top left": (low, size), "corners": (low, high)}
    return rows[:, 0], np.hstack(forms[form])


@pytest.mark.parametrize(
    ("form", "unit", "message"),
    [
        ("top left", lambda size: size, None),
        ("top left", lambda size: 1, "are in fractions"),
        ("top left", lambda size: 100, "are percentages"),
        ("top left", lambda size: 4 * size, "lie outside their pictures"),
        ("corners", lambda size: size, "are two corners"),
        ("centre", lambda size: size, "are the centre and the size"),
    ],
)
def test_coco_boxes_must_be_a_corner_and_a_size_in_pixels(sample_file, tmp_path, form, unit, message):
    document = {
        "images": [{"id": scene, "file_name": f"scene-{scene}.jpg"} for scene in range(1, 5)],
        "categories": [{"id": 2 - number, "name": name} for number, name in enumerate(REVERSED.split())],
        "annotations": [],
    }
    for scene in range(1, 5):
        with Image.open(PICTURES / f"scene-{scene}.jpg") as picture:
            frame = unit(np.tile(picture.size, 2))
        for label, box in zip(*in_form(form, scene), strict=True):
            document["annotations"].append({"image_id": scene, "category_id": int(label), "bbox": list(box * frame)})
    path = write(tmp_path / "a.json", json.dumps(document))
    if message is None:
        assert measure_accuracy(sample_file, path, pictures=PICTURES).map50 == 1
        return
    with pytest.raises(Dark2OnnxError, match=message):
        measure_accuracy(sample_file, path, pictures=PICTURES)


@pytest.mark.parametrize("form", ["top left", "corners"])
def test_darknet_boxes_must_be_a_centre_and_a_size(sample_file, tmp_path, form):
    labelled(tmp_path)
    for scene in range(1, 5):
        np.savetxt(tmp_path / f"scene-{scene}.txt", np.column_stack(in_form(form, scene)))
    with pytest.raises(Dark2OnnxError, match=f"but these are .*{form}"):
        measure_accuracy(sample_file, tmp_path)


@pytest.mark.parametrize("is_outline", [True, False])
def test_key_points_are_told_from_outlines(sample_file, tmp_path, is_outline):
    labelled(tmp_path)
    for scene in range(1, 5):
        classes, corners = in_form("corners", scene)
        points = corners[:, [0, 1, 2, 1, 2, 3, 0, 3]]
        numbers = points if is_outline else np.hstack([in_form("centre", scene)[1], points[:, :4]])
        np.savetxt(tmp_path / f"scene-{scene}.txt", np.column_stack([classes, numbers]))
    if is_outline:
        assert measure_accuracy(sample_file, tmp_path).map50 == 1
        return
    with pytest.raises(Dark2OnnxError, match="followed by key points"):
        measure_accuracy(sample_file, tmp_path)


def test_other_names_in_another_order_are_not_taken_by_number(sample_file, tmp_path):
    folder = labelled(tmp_path / "set")
    assert "number the classes otherwise" in measure_accuracy(sample_file, folder).notes[0]
    write(folder / "classes.txt", "Dreieck\nQuadrat\nKreis")
    with pytest.raises(Dark2OnnxError, match=r"classes\.txt: the labels seem to number the classes otherwise"):
        measure_accuracy(sample_file, folder)
    assert measure_accuracy(sample_file, folder, names=write(tmp_path / "n", "Kreis\nQuadrat\nDreieck")).map50 == 1


def test_a_model_that_takes_several_classes_for_one_is_only_poor(sample_file, tmp_path):
    write(labelled(tmp_path, numbers=(1, 1, 1)) / "classes.txt", "Kreis\nQuadrat\nDreieck")
    assert measure_accuracy(sample_file, tmp_path).map50 < 0.5


def test_a_darkmark_project_is_its_own_pictures_under_its_own_names(sample_file, tmp_path):
    labelled(tmp_path / "set_01", numbers=(3, 2, 0))
    copies = labelled(tmp_path / "darkmark_image_cache" / "zoom", numbers=(3, 2, 0), scenes=[1])
    shutil.copy(PICTURES / "scene-1.jpg", tmp_path / "chart.png")
    write(tmp_path / "toys.names", "triangle\nstar\nsquare\ncircle")
    accuracy = measure_accuracy(sample_file, tmp_path)
    assert (accuracy.pictures, accuracy.map50) == (4, 1)
    assert measure_accuracy(sample_file, copies).pictures == 1
