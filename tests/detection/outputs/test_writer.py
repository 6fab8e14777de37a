import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import PICTURES, cli
from PIL import Image
from videos import moving_scene, write_video


def put(*names):
    for index, name in enumerate(map(Path, names)):
        name.parent.mkdir(parents=True, exist_ok=True)
        Image.open(PICTURES / f"scene-{index % 4 + 1}.jpg").resize((160 + index, 100)).save(name)


def files(folder="out"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def contents():
    return {name: Path(name).read_bytes() for name in files(".")}


@pytest.mark.parametrize(
    "inputs", [["set"], ["set/train", "set/val"], ["set/train/1.jpg", "set/val/1.png"], ["all.txt"], ["set", "set/val"]]
)
def test_outputs_mirror_the_subfolders(detect, inputs):
    put("set/train/1.jpg", "set/val/1.png")
    Path("all.txt").write_text("set/train/1.jpg\nset/val/1.png\n")
    assert detect(*inputs, "-o", "out", "--labels", "out")[0] == 0
    assert files() == ["classes.txt", "train/1.jpg", "train/1.txt", "val/1.jpg", "val/1.txt"]
    assert [Image.open(f"out/{name}/1.jpg").width for name in ("train", "val")] == [160, 161]


def test_several_list_files_stay_apart(detect):
    put("a/1.jpg", "b/1.jpg")
    Path("train.txt").write_text("a/1.jpg")
    Path("valid.txt").write_text("b/1.jpg")
    assert detect("train.txt", "valid.txt", "--labels", "out")[0] == 0 and files() == [
        "classes.txt",
        "train/1.txt",
        "valid/1.txt",
    ]


def test_one_picture_goes_to_the_files_that_are_named(detect):
    put("a.jpg")
    assert detect("a.jpg", "-o", "out/b.png", "--labels", "out/c.txt")[0] == 0
    assert files() == ["b.png", "c.txt"] and Image.open("out/b.png").format == "PNG"


@pytest.mark.parametrize("name", ["run.2", "yolov4.tiny", "out.json/"])
def test_a_folders_name_may_have_a_dot(detect, name):
    put("a.jpg")
    assert detect("a.jpg", "-o", name)[0] == 0 and files(name) == ["a.jpg"]


def test_each_page_has_its_own_files(detect):
    first, *rest = map(Image.fromarray, moving_scene(2))
    first.save("a.tif", save_all=True, append_images=rest)
    assert detect("a.tif", "-o", "out", "--labels", "out")[0] == 0
    assert files() == ["a-000000.jpg", "a-000000.txt", "a-000001.jpg", "a-000001.txt", "classes.txt"]
    assert "several pages" in detect("a.tif", "-o", "one.jpg")[2]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_pictures_of_one_name_are_never_merged(detect, flags):
    put("set/a.jpg", "set/a.png", "set/b.jpg")
    assert detect("set", "-o", "out", *flags)[0] == 0
    assert {name: Image.open(f"out/{name}").width for name in files()} == {"a.jpg": 160, "a.png.jpg": 161, "b.jpg": 162}
    status, out, err = detect("set", "--labels", "labels", "--json", *flags)
    first, second, _ = json.loads(out)["pictures"]
    assert status == 2 and second["error"] in err
    assert "set/a.jpg and set/a.png would share labels/a.txt".replace("/", os.sep) in err
    assert files("labels") == ["a.txt", "b.txt", "classes.txt"]
    assert len(Path("labels/a.txt").read_text().splitlines()) == len(first["detections"]) != len(second["detections"])


@pytest.mark.parametrize("flags", [["--labels", "out"], ["--coco", "out/all.json"]])
def test_a_second_video_of_one_name_is_one_error_and_is_not_run(detect, flags):
    for name in ("a.mkv", "a.avi", "b.mkv"):
        write_video(name, moving_scene(3))
    status, out, err = detect("a.mkv", "a.avi", "b.mkv", *flags, "--quiet")
    assert status == 2 and err.count("a.mkv and a.avi would share") == 1 and "in 6 frames" in out


def test_a_frame_and_a_picture_of_its_name_are_never_merged(detect):
    put("clip-000001.jpg")
    write_video("clip.mkv", moving_scene(2))
    for inputs in (["clip.mkv", "clip-000001.jpg"], ["clip-000001.jpg", "clip.mkv"]):
        status, _, err = detect(*inputs, "--labels", "out", "--overwrite")
        assert status == 2 and f"would share out{os.sep}clip-000001.txt" in err


@pytest.mark.parametrize(
    "arguments",
    [
        ["set", "--labels", "set"],
        ["set", "-o", "set"],
        ["set", "-o", "set", "--overwrite"],
        ["set", "-o", "set/later", "--overwrite"],
        ["set", "-o", "elsewhere", "--overwrite"],
        ["set/a.jpg", "-o", "link.jpg", "--overwrite"],
        ["a.txt", "--labels", ".", "--overwrite"],
        ["clip.mp4", "-o", ".", "--overwrite"],
        ["clips", "-o", "clips", "--overwrite"],
    ],
    ids=" ".join,
)
def test_no_input_is_replaced_and_nothing_else_unasked(detect, arguments):
    put("set/a.jpg", "set/later/a.jpg", "elsewhere/a.jpg")
    Path("set/a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    Path("set/z.jpg").symlink_to("../elsewhere/a.jpg")
    Path("link.jpg").symlink_to("set/a.jpg")
    Path("a.txt").write_text("set/a.jpg")
    write_video("clip.mp4", moving_scene(1), "mpeg4", "yuv420p")
    Path("clips").mkdir()
    shutil.copy("clip.mp4", "clips")
    before = contents()
    status, _, err = detect(*arguments)
    assert status == 2 and "Write to another folder" in err and contents() == before


def test_overwrite_replaces_earlier_outputs(detect):
    put("set/a.jpg", "out/a.jpg")
    assert detect("set", "-o", "out", "--overwrite")[0] == 0 and Image.open("out/a.jpg").width == 160


def test_an_output_folder_inside_the_input_is_not_searched(detect):
    put("a.jpg", *(f"b/{number}.jpg" for number in range(12)))
    Path("out").mkdir()
    status, out, _ = detect(".", "-o", "out", "--jsonl")
    assert status == 0 and len(out.splitlines()) == len(files()) == 13


@pytest.mark.parametrize(("truth", "predictions"), [("labels", "images"), ("images", "labels")])
def test_predictions_are_never_scored_against_themselves(detect, capsys, sample_file, truth, predictions):
    put("set/images/a.jpg", "set/images/b.jpg")
    Path("set", truth).mkdir(exist_ok=True)
    for name in "ab":
        shutil.copy(PICTURES / "scene-3.txt", f"set/{truth}/{name}.txt")
    assert detect("set/images", "--labels", "predictions")[::2] == (0, "")
    status, _, note = detect("set/images", "--labels", f"set/{predictions}")
    assert status == 0 and note.count("note:") == 1
    status, _, refusal = cli(capsys, "eval", sample_file, "set")
    assert status == 2 and all(
        f"{folder}{os.sep}a.txt" in text for folder in (truth, predictions) for text in (note, refusal)
    )
