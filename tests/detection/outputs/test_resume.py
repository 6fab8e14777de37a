import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import PICTURES, cfg_text, head, write_model
from PIL import Image
from videos import copy_of, moving_scene, played, write_video

import dark2onnx
from dark2onnx.base.files import writing

EVERYTHING = ("-o", "{}/drawn", "--labels", "{}/labels", "--coco", "{}/all.json")


def to(folder, flags=EVERYTHING):
    return [flag.format(folder) for flag in flags]


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def put_pictures(folder, count):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(moving_scene(count)):
        Image.fromarray(pixels).save(f"{folder}/{index}.jpg")


def kill_after(lines, model, *arguments):
    """Nothing reads its output after these lines, so it is held up once the pipe is full and cannot end first."""
    command = [sys.executable, "-m", "dark2onnx", "detect", model, *arguments, "--jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, pipesize=4096) as process:
        assert all(process.stdout.readline() for _ in range(lines))
        process.kill()
    assert process.returncode


@pytest.mark.parametrize("flags", [(*EVERYTHING, "--no-captions"), EVERYTHING[2:]], ids=["drawn", "not drawn"])
def test_a_run_that_is_killed_twice_and_resumed_gives_the_same_files(detect, sample_file, flags):
    put_pictures("set/stills", 6)
    write_video("set/a.mkv", moving_scene(3), "mpeg4", "yuv420p")
    write_video("set/b.mkv", moving_scene(20) * 2, "mpeg4", "yuv420p")
    given = ["set", "--score-threshold", "0.00001", "--max-detections", "50"]
    assert detect(*given, *to("whole", flags))[0] == 0
    kill_after(3, sample_file, *given, *to("parts", flags))
    assert not Path("parts/all.json").exists()
    kill_after(12, sample_file, *given, *to("parts", flags), "--resume")
    status, out, _ = detect(*given, *to("parts", flags), "--resume", "--json")
    passed_over = json.loads(out)["passed_over"]
    assert status == 0 and (passed_over["pictures"], passed_over["videos"]) == (6, 1)
    assert passed_over["frames"] + len(json.loads(out)["pictures"]) == 40
    assert bool(passed_over["frames"]) == ("-o" not in flags)
    assert contents("parts") == contents("whole")


def test_only_what_is_missing_is_run_and_written(detect):
    put_pictures("set", 4)
    assert detect("set", *to("out"))[0] == 0
    assert detect("set", *to("out"), "--resume") == (0, "4 pictures done before\n", "")
    put_pictures("set", 5)
    Path("out/drawn/1.jpg").unlink()
    Path("out/labels/1.txt").write_bytes(b"corrected by hand")
    out = detect("set", *to("out"), "--resume", "--jsonl")[1]
    assert [Path(json.loads(line)["path"]).name for line in out.splitlines()] == ["1.jpg", "4.jpg"]
    assert detect("set", *to("whole"))[0] == 0
    assert contents("out") == contents("whole") | {"labels/1.txt": b"corrected by hand"}


def test_what_another_run_is_writing_is_left_alone(detect):
    put_pictures("set", 1)
    with writing(Path("out/camera.mp4")) as recording:
        recording.write(b"frames")
        assert detect("set", "-o", "out", "--resume")[0] == 0
    assert sorted(contents("out")) == ["0.jpg", "camera.mp4"]


def stop_at(detect, name, *arguments, **model):
    """A folder stands where a label file belongs."""
    Path(name).unlink(missing_ok=True)
    Path(name).mkdir(parents=True)
    assert detect(*arguments, **model)[0] == 2
    Path(name).rmdir()


def test_a_torn_line_of_the_journal_is_done_again(detect):
    put_pictures("set", 4)
    stop_at(detect, "out/labels/2.txt", "set", *to("out"))
    (journal,) = Path("out").glob(".*")
    journal.write_bytes(journal.read_bytes()[:-9])
    stop_at(detect, "out/labels/3.txt", "set", *to("out"), "--resume")
    assert detect("set", *to("out"), "--resume")[0] == detect("set", *to("whole"))[0] == 0
    assert contents("out") == contents("whole")


def test_a_run_is_resumed_only_with_its_own_model_and_options(detect, tmp_path):
    put_pictures("set", 3)
    stop_at(detect, "out/1.txt", "set", "--labels", "out", "--score-threshold", 0.5)
    before = contents("out")
    other = write_model(tmp_path, cfg_text(head()))
    assert "another --score-threshold (0.5)" in detect("set", "--labels", "out", "--resume")[2]
    assert "another model" in detect("set", "--labels", "out", "--resume", "--score-threshold", 0.5, model=other)[2]
    assert contents("out") == before
    assert detect("set", "--labels", "out", "--resume", "--score-threshold", 0.5, "--threads", 1)[0] == 0


def test_a_cfg_counts_as_another_model_once_its_weights_change(detect, tmp_path):
    put_pictures("set", 3)
    cfg = write_model(tmp_path, cfg_text(head()))
    weights = cfg.with_suffix(".weights").rename(cfg.with_suffix(".WEIGHTS"))
    stop_at(detect, "out/1.txt", "set", "--labels", "out", model=cfg)
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "another model" in detect("set", "--labels", "out", "--resume", model=cfg)[2]


@pytest.mark.parametrize("again", [[], ["--overwrite"]])
def test_an_earlier_runs_files_are_not_taken_for_those_of_one_that_overwrites(detect, again):
    put_pictures("set", 4)
    assert detect("set", "--labels", "out", "--max-detections", 1)[0] == 0
    stop_at(detect, "out/1.txt", "set", "--labels", "out", "--overwrite")
    assert detect("set", "--labels", "out", "--resume", *again)[0] == detect("set", "--labels", "whole")[0] == 0
    assert contents("out") == contents("whole")


@pytest.mark.parametrize("name", ["out.mp4", "out.webm", "out.avi"])
def test_an_interrupted_video_is_made_again_and_another_programs_is_kept(detect, name):
    scene = moving_scene(9)
    write_video("a.mkv", scene)
    copy_of(write_video("start.mkv", scene[:2]), Path(name))
    assert detect("a.mkv", "-o", name, "--every", 2, "--resume")[0] == 0
    assert [round(seconds, 3) for seconds, _ in played(name)] == [0, 0.08, 0.16, 0.24, 0.32]
    assert detect("a.mkv", "-o", name, "--every", 2, "--resume")[1] == "1 video done before\n"
    write_video(name, scene[:2], "libvpx" if name == "out.webm" else "mpeg4", "yuv420p")
    status, _, err = detect("a.mkv", "-o", name, "--resume")
    assert status == 2 and "did not write it" in err and len(played(name)) == 2


def test_a_video_that_is_cut_short_fails_again(detect):
    path = write_video(Path("a.mkv"), moving_scene(6))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert detect(path, *to("out"))[0] == detect(path, *to("out"), "--resume")[0] == 2


def test_outputs_inside_the_input_folder_are_not_read_and_inputs_are_not_outputs(detect):
    put_pictures("set", 2)
    assert detect("set", "-o", "set/out")[0] == 0
    put_pictures("set", 3)
    assert detect("set", "-o", "set/out", "--resume")[0] == 0
    assert sorted(contents("set/out")) == ["0.jpg", "1.jpg", "2.jpg"]
    assert "is one of the files to read" in detect("set", "-o", "set", "--resume")[2]


def test_one_pictures_files_are_not_taken_for_its_namesakes(detect):
    put_pictures("set", 1)
    assert detect("set", "-o", "out")[0] == 0
    shutil.copy(PICTURES / "scene-2.jpg", "set/0.png")
    assert detect("set", "-o", "out", "--resume")[0] == 0 and sorted(contents("out")) == ["0.jpg", "0.png.jpg"]


def test_a_recurrent_model_sees_the_earlier_pictures_again(detect, tmp_path):
    layers = "[crnn] size=1 output=4 hidden=4 activation=leaky" + head()
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(write_model(tmp_path, cfg_text(layers)))), "m.onnx")
    put_pictures("set", 3)
    write_video("set/a.mkv", moving_scene(3))
    for folder in ("whole", "out"):
        assert detect("set", "--labels", folder, "--score-threshold", 0.01, model="m.onnx")[0] == 0
    for name in ("2.txt", "a-000002.txt"):
        Path("out", name).unlink()
    assert detect("set", "--labels", "out", "--score-threshold", 0.01, "--resume", model="m.onnx")[0] == 0
    assert contents("out") == contents("whole")
