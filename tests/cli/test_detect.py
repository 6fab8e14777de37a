import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, cfg_text, cli, conv, head, write_model
from PIL import Image
from videos import PASSWORD, camera, moving_scene, played, serving, write_video

import dark2onnx
from dark2onnx.detection.labels import read_labels

SCENE = PICTURES / "scene-1.jpg"


@pytest.fixture
def detect(capsys, tmp_path, monkeypatch, sample_file):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, model=sample_file: cli(capsys, "detect", model, *arguments)


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    return write_video(
        tmp_path_factory.mktemp("video") / "long.mp4", moving_scene(8, (64, 40)) * 300, "mpeg4", "yuv420p"
    )


def start(model, *arguments, **settings):
    command = [sys.executable, "-m", "dark2onnx", "detect", model, *arguments]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | settings)


def lines_of(out):
    return [json.loads(line) for line in out.splitlines()]


def test_the_text_has_each_picture_and_ends_with_the_timings(detect):
    status, out, _ = detect(SCENE, "--max-detections", 2, "-o", "out.png")
    title, columns, first, _, _, total, timings = out.splitlines()
    assert status == 0 and title == f"{SCENE} (640×400)"
    assert columns.split() == ["class", "score", "x1", "y1", "x2", "y2"] and len(first) == len(columns)
    assert total == "2 found in 1 picture, on cpu; wrote to out.png"
    assert all(stage in timings for stage in ("a second", "read", "prepare", "run", "decode", "write"))


def test_everything_is_written_and_what_cannot_be_read_is_reported(detect, tmp_path):
    folder = shutil.copytree(PICTURES, tmp_path / "set")
    (folder / "scene-2b.png").write_text("not a picture")
    status, out, err = detect(folder, "-o", "out", "--labels", "out", "--json")
    assert status == 2 and "scene-2b.png" in err
    assert [len(item.get("detections", "")) for item in json.loads(out)["pictures"]] == [7, 4, 0, 1, 4]
    assert len(list(tmp_path.glob("out/*.jpg"))) == 4
    found, truth = (read_labels(place / "scene-3.txt", 3) for place in (tmp_path / "out", PICTURES))
    np.testing.assert_allclose(found, truth, atol=0.05)


def test_a_mistyped_exif_tag_stops_nothing(detect, tmp_path):
    exif = Image.Exif()
    exif.update({274: 6, 271: "maker"})
    # The maker's text is relabelled as a resolution, which should be a number.
    Image.open(SCENE).save("a.jpg", exif=exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"))
    status, out, _ = detect("a.jpg", SCENE, "--jsonl", "-o", "out")
    assert status == 0 and [(item["width"], item["height"]) for item in lines_of(out)] == [(400, 640), (640, 400)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SCENE, "--overwrite"], "--overwrite is for"),
        ([SCENE, "--font", "a.ttf"], "--font is for"),
        ([SCENE, "--font", SAMPLE, "-o", "out"], "not a TrueType"),
        ([SCENE, "--json", "--jsonl"], "--json or --jsonl"),
        ([PICTURES, "-o", "out.jpg"], "one picture"),
        ([SCENE, SCENE, "--labels", "out.txt"], "one picture"),
        ([PICTURES, "-o", "out.mp4"], "one video"),
        (["a.mp4", "-o", "out.jpg"], "one picture"),
        (["a.mp4", "-o", "out.flv"], "can be written as"),
        (["a.mp4", "--ray", "nowhere"], "not videos"),
        ([SCENE, "-o", "rtsp://admin:secret@camera/out"], "cannot send to an address"),
        ([""], "is empty"),
        ([SCENE, "-o", ""], "is empty"),
        ([SCENE, "-o", "out.json"], "use --coco"),
        ([PICTURES, "-o", "out.csv"], "no .csv file"),
        ([SCENE, "-o", "out.srt"], "no .srt file"),
        ([SCENE, "-o", "out.jgp"], "no .jgp file"),
        ([SCENE, "-o", "out.HEIC"], "no .HEIC file"),
        ([PICTURES, "--labels", "out.xml"], "no .xml file"),
        ([PICTURES, "--coco", "out"], "ends in .json"),
        ([SCENE, "--resume"], "--resume is for the files"),
        (["0", "--resume", "-o", "out"], "--resume is for files"),
        ([SCENE, "--every", 2], "only pictures"),
        (["a.mp4", "--every", 0], "1 or more"),
        ([SCENE, "--no-captions"], "--no-captions is for"),
        ([SCENE, "--quiet", "--json"], "choose one"),
    ],
)
def test_an_option_takes_effect_or_is_refused(detect, tmp_path, arguments, cause):
    status, out, err = detect(*arguments)
    assert (status, out) == (2, "") and cause in err and not any(tmp_path.iterdir())


def test_a_classifier_is_drawn_but_has_no_labels(detect, tmp_path):
    cfg = write_model(tmp_path, cfg_text(conv(4) + "[avgpool] [softmax]"))
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(cfg)), "m.onnx")
    assert detect(SCENE, "-o", "out.jpg", model="m.onnx")[0] == 0
    status, _, err = detect(SCENE, "--labels", "labels", "-o", "drawn", model="m.onnx")
    assert status == 2 and "classifier" in err and not (tmp_path / "labels").exists()
    assert not (tmp_path / "drawn").exists()


def test_names_are_printed_as_text(detect, tmp_path):
    (tmp_path / "n.names").write_text("[red]circle[/red]\n\U000f0000\n\x1b[2Jtriangle\n", encoding="utf-8")
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(SAMPLE, names="n.names")), "m.onnx")
    _, out, err = detect(SCENE, "-o", "out", model="m.onnx")
    assert "[red]circle[/red]" in out and "\x1b" not in out + err and "its caption is class 1" in err


def test_an_error_halfway_closes_the_json(detect, tmp_path):
    (tmp_path / "scene-2.jpg").mkdir()
    status, out, _ = detect(PICTURES, "-o", ".", "--overwrite", "--json")
    assert status == 2 and len(json.loads(out)["pictures"]) == 1 and "scene-2.jpg" in json.loads(out)["error"]


def test_a_recurrent_model_starts_afresh_for_each_folder_and_video(detect, tmp_path):
    layers = "[crnn] size=1 output=4 hidden=4 activation=leaky" + head()
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(write_model(tmp_path, cfg_text(layers)))), "m.onnx")
    frames = moving_scene(1, (16, 12)) * 2
    for folder in ("set/a", "set/b"):
        (tmp_path / folder).mkdir(parents=True)
        for index, pixels in enumerate(frames):
            Image.fromarray(pixels).save(f"{folder}/{index}.png")
    write_video("a.mkv", frames)
    out = detect("set", "a.mkv", "a.mkv", "set/b", "--jsonl", "--score-threshold", 0.01, model="m.onnx")[1]
    found = [item["detections"] for item in lines_of(out)]
    assert found[0] != found[1] and found == found[:2] * 5


def test_a_lossless_video_equals_its_frames(detect, tmp_path):
    frames = moving_scene(12)
    (tmp_path / "frames").mkdir()
    for index, pixels in enumerate(frames):
        Image.fromarray(pixels).save(f"frames/clip-{index:06}.png")
    write_video("clip.mkv", frames)
    from_video = lines_of(detect("clip.mkv", "--jsonl", "--labels", "v", "-o", "out.mp4")[1])
    from_files = json.loads(detect("frames", "--json", "--labels", "f")[1])["pictures"]
    assert [item["detections"] for item in from_video] == [item["detections"] for item in from_files]
    assert all(item["detections"] for item in from_video)
    assert [(item["frame"], item["time"], item["dropped"]) for item in from_video] == [
        (i, i / 25, 0) for i in range(12)
    ]
    in_video, in_files = ({path.name: path.read_text() for path in (tmp_path / side).iterdir()} for side in "vf")
    assert in_video == in_files
    copy = played("out.mp4")
    assert [seconds for seconds, _ in copy] == [index / 25 for index in range(12)]
    change = np.abs(copy[5][1] - frames[5].astype(int))
    assert np.median(change) < 6 and (change > 60).mean() > 0.03


def test_a_damaged_video_keeps_what_was_done_and_the_other_inputs_are_run(detect, tmp_path):
    path = write_video(tmp_path / "cut.mkv", moving_scene(12))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    shutil.copy(SCENE, "last.jpg")
    status, out, err = detect("cut.mkv", "missing.mp4", "last.jpg", "-o", "out", "--json")
    *frames, cut, missing, last = json.loads(out)["pictures"]
    assert status == 2 and "cut short" in err and json.loads(out)["error"] == cut["error"]
    assert len(played("out/cut.mp4")) == len(frames) == 5 and "no such file" in missing["error"] and last["detections"]
    assert sorted(os.listdir("out")) == ["cut.mp4", "last.jpg"]  # noqa: PTH208


def test_the_password_of_a_stream_is_neither_printed_nor_stored(detect, tmp_path):
    with serving(camera(moving_scene(20), 0)) as address:
        (tmp_path / "list.txt").write_text(f"{SCENE}\n{address}/live\n")
        runs = [
            detect(f"{address}/live?pwd={PASSWORD}", "-o", "out", "--labels", "out", "--json"),
            detect(address),
            detect(address.replace("admin", "guest"), "--jsonl"),
            detect("list.txt", "--json"),
            detect(SCENE, model=address),
            detect(address.removeprefix("http://"), "--json"),
        ]
    assert [status for status, _, _ in runs] == [0, 0, 2, 2, 2, 2] and PASSWORD not in str(runs)
    document = json.loads(runs[0][1])
    assert len(document["pictures"]) + document["dropped"] == 20
    assert len(played("out/stream-1.mp4")) == len(document["pictures"])
    assert all(PASSWORD.encode() not in bytes(path) + path.read_bytes() for path in (tmp_path / "out").iterdir())


@pytest.mark.posix("one process cannot send another a signal that it may handle")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_playable_video_and_json_with_its_error(tmp_path, sample_file, long_video, number):
    def heed():  # a shell's background job ignores SIGINT, and passes that on
        signal.signal(number, signal.SIG_DFL)

    with start(sample_file, long_video, "-o", tmp_path / "out.mp4", "--json", preexec_fn=heed) as process:
        out = "".join(process.stdout.readline() for _ in range(5))
        process.send_signal(number)
        process.send_signal(number)
        document = json.loads(out + process.stdout.read())
        assert (process.wait(), process.stderr.read()) == (128 + number, "")
    assert document["error"] == f"interrupted by {number.name}"
    assert [path.name for path in tmp_path.iterdir()] == ["out.mp4"]
    assert len(played(tmp_path / "out.mp4")) == len(document["pictures"]) < 2400


def test_a_closed_pipe_loses_no_label_file(tmp_path, sample_file):
    with start(sample_file, PICTURES, "--labels", tmp_path) as process:
        process.stdout.close()
        assert process.wait() == 0 and "error" not in process.stderr.read().lower()
    assert len(list(tmp_path.glob("scene*"))) == 4


def test_a_write_that_fails_keeps_the_earlier_file(detect, tmp_path):
    resource = pytest.importorskip("resource")
    write_video("a.mkv", moving_scene(12))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for source, name in ((SCENE, "out.jpg"), ("a.mkv", "out.mp4")):
        (tmp_path / name).write_text("earlier")
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            status, out, err = detect(source, "-o", name, "--overwrite", "--json")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert status == 2 and f"{name}: cannot be written: File too large" in err and json.loads(out)["error"]
        assert (tmp_path / name).read_text() == "earlier" and not list(tmp_path.glob(".*"))


def test_the_videos_of_a_folder_follow_its_pictures(detect, tmp_path):
    (tmp_path / "set/day").mkdir(parents=True)
    assert "no pictures or videos" in detect("set")[2]
    write_video("set/day/a.MKV", moving_scene(7))
    write_video("set/a.mkv", moving_scene(2))
    assert len(lines_of(detect("set", "--jsonl")[1])) == 9
    shutil.copy(SCENE, "set/z.jpg")
    status, out, _ = detect("set", "--every", 3, "-o", "out", "--jsonl")
    places = [(Path(item["path"]).name, item.get("frame"), item.get("dropped")) for item in lines_of(out)]
    assert status == 0 and places == [("z.jpg", None, None), ("a.mkv", 0, 0), *(("a.MKV", n, 0) for n in (0, 3, 6))]
    assert [len(played(name)) for name in ("out/a.mp4", "out/day/a.mp4")] == [1, 3]


def test_quiet_prints_the_summary_and_each_note_once(detect, tmp_path):
    for name in ("a.jpg", "b.jpg"):
        Image.new("RGB", (3000, 2000)).save(name)
    status, out, err = detect(".", "missing.jpg", "--quiet")
    assert status == 2 and out.startswith("0 found in 2 pictures, on cpu; 1 error") and len(out.splitlines()) == 2
    assert "missing.jpg" in err and [line[:5] for line in err.splitlines() if "--tiles" in line] == ["note:"]


def test_captions_can_be_left_out(detect):
    changed = []
    for flags in ([], ["--no-captions"]):
        assert detect(SCENE, "-o", "out.png", "--overwrite", *flags)[0] == 0
        with Image.open("out.png") as drawn, Image.open(SCENE) as plain:
            changed.append((np.asarray(drawn) != np.asarray(plain)).any(axis=2).sum())
    assert 0 < changed[1] < changed[0] / 2


def test_a_second_run_does_not_annotate_the_first_ones_pictures(detect, tmp_path):
    shutil.copy(SCENE, "a.jpg")
    assert detect(".", "-o", "out")[0] == 0
    (tmp_path / "a.jpg").rename("b.jpg")
    status, _, err = detect(".", "-o", "out", "--overwrite")
    assert status == 2 and "out is inside ." in err and not (tmp_path / "out/b.jpg").exists()


@pytest.mark.parametrize("files", [["m.cfg", "m_best.weights"], ["obj.data", "m.cfg", "m_best.weights"]])
def test_darknets_own_arguments_lead_to_convert(detect, files):
    status, _, err = detect(*files[1:], SCENE, model=files[0])
    assert status == 2 and err.endswith(f"dark2onnx convert {' '.join(files)}\n")
