"""`detect --ray` and `eval --ray` on a real cluster, against the same commands in one process."""

import json
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from draw_shapes import write_dataset
from environments import RUNNERS, python_of, run
from PIL import Image
from servers import ray_cluster
from subjects import subject_of

PICTURES = 50  # three full tasks and a part of one


@pytest.fixture(scope="module")
def cluster():
    # Its GPU exists only on paper: enough to see where workers are sent, not to run them.
    with ray_cluster(gpus=1, PYTHONPATH=str(RUNNERS / "ray_hook")) as started:
        yield started


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    write_dataset(folder / "pictures", PICTURES, seed=7)
    subject_of("shapes").write(folder / "model.onnx")
    return folder


@pytest.fixture
def folder(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "dataset")


def command(folder, *arguments, cluster=None, provider="cpu", threads=1):
    options = ["--json", "--threads", threads, *(["--provider", provider] if provider else [])]
    options += ["--ray", cluster.address] if cluster else []
    more = cluster.variables if cluster else None
    done = run(python_of("ray"), "-m", "dark2onnx", *arguments, *options, cwd=folder, check=False, more=more)
    # The note on tiles gives as its example whichever large picture a thread reads first.
    example = re.compile(r"a picture of \S+ is shrunk \S+ times")
    done.stdout = example.sub("a picture is shrunk", done.stdout)
    done.stderr = example.sub("a picture is shrunk", done.stderr)
    return done


def messages(done):
    """Standard error, less the lines that Ray's C++ core logs there."""
    return re.sub(r"^\[\d{4}-.*\n", "", done.stderr, flags=re.MULTILINE)


def check_same(alone, spread):
    assert spread.returncode == alone.returncode
    # Notes are printed about once a second, so their place among the errors varies.
    assert sorted(messages(spread).splitlines()) == sorted(alone.stderr.splitlines())
    assert json.loads(spread.stdout) == json.loads(alone.stdout) | {"provider": "cpu, on Ray"}
    return json.loads(spread.stdout)


def check_refused(done, words):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert messages(done).startswith("error: ") and words in done.stderr and "Traceback" not in done.stderr


def test_detect_equals_one_process_also_with_a_broken_picture_and_an_odd_name(cluster, folder):
    (folder / "pictures/scene-2.jpg").rename(folder / os.fsdecode(b"pictures/caf\xe9.jpg"))
    (folder / "pictures/scene-20.jpg").write_text("not a picture")
    arguments = ("detect", "model.onnx", "pictures")
    alone = command(folder, *arguments, "--labels", "alone")
    document = check_same(alone, command(folder, *arguments, "--labels", "spread", cluster=cluster))
    assert alone.returncode == 2
    assert sum(bool(item.get("detections")) for item in document["pictures"]) == PICTURES - 1
    first, second = ({path.name: path.read_text() for path in (folder / n).iterdir()} for n in ("alone", "spread"))
    assert first == second and sum(name.startswith(("scene", "caf")) for name in first) == PICTURES - 1


def test_a_resumed_run_writes_the_files_of_one_process(cluster, folder):
    def written(name, cluster=None):
        outputs = ("-o", f"{name}/drawn", "--labels", f"{name}/labels", "--coco", f"{name}/all.json", "--resume")
        done = command(folder, "detect", "model.onnx", "pictures", *outputs, cluster=cluster)
        assert done.returncode == 0, done.stderr
        files = {path.relative_to(folder / name): path.read_bytes() for path in (folder / name).rglob("*.*")}
        return files, len(json.loads(done.stdout)["pictures"])

    written("spread", cluster)
    page = Image.open(folder / "pictures/scene-1.jpg")
    page.save(folder / "pictures/pages.tif", save_all=True, append_images=[page.rotate(180)])
    (folder / "spread/drawn/scene-7.jpg").unlink()
    assert written("spread", cluster) == (written("alone")[0], 3)


@pytest.mark.parametrize("options", [[], ["--tiles"]])
def test_tiles_and_the_note_that_suggests_them_equal_one_process(options, cluster, folder):
    Image.open(folder / "pictures/scene-1.jpg").resize((2400, 2000)).save(folder / "large.jpg")
    arguments = ("detect", "model.onnx", "large.jpg", *options)
    alone = command(folder, *arguments)
    check_same(alone, command(folder, *arguments, cluster=cluster))
    assert ("--tiles" in alone.stderr) == (not options)


def test_eval_equals_one_process(cluster, folder):
    subject_of("shapes").write(folder / "model.onnx", batch="dynamic")
    arguments = ("eval", "model.onnx", "pictures", "--batch", 4)
    assert check_same(command(folder, *arguments), command(folder, *arguments, cluster=cluster))["map50"] > 0.9


@pytest.mark.parametrize("verb", ["detect", "eval"])
def test_a_killed_worker_changes_nothing(verb, cluster, folder):
    alone = command(folder, verb, "model.onnx", "pictures")
    (folder / "pictures/scene-30.jpg.kills").write_text("1")
    check_same(alone, command(folder, verb, "model.onnx", "pictures", cluster=cluster))
    (pid,) = (folder / "pictures/scene-30.jpg.killed").read_text().split()
    assert alone.returncode == 0 and not Path("/proc", pid).exists()


def test_a_picture_that_kills_every_worker_ends_the_run(cluster, folder):
    (folder / "pictures/scene-1.jpg.kills").write_text("1000")
    check_refused(command(folder, "detect", "model.onnx", "pictures/scene-1.jpg", cluster=cluster), "worker failed")
    assert len((folder / "pictures/scene-1.jpg.killed").read_text().split()) > 1


def test_a_workers_own_error_arrives_as_it_is(cluster, folder):
    arguments = ("detect", "model.onnx", "pictures", "--score-threshold", 2)
    done = command(folder, *arguments, cluster=cluster)
    check_refused(done, "--score-threshold")
    assert messages(done) == command(folder, *arguments).stderr


def test_a_cluster_with_a_gpu_never_falls_back_to_the_cpu(cluster, folder):
    check_refused(command(folder, "detect", "model.onnx", "pictures", cluster=cluster, provider=None), "cuda")


@pytest.mark.parametrize(("threads", "words"), [(0, "--threads must be"), (3, "no node of the Ray cluster has 3")])
def test_threads_that_no_worker_can_have_are_refused(threads, words, cluster, folder):
    check_refused(command(folder, "detect", "model.onnx", "pictures", cluster=cluster, threads=threads), words)


def test_a_cluster_without_gpus_or_the_package_says_so(folder):
    (folder / "broken").mkdir()
    (folder / "broken/onnx.py").write_text("raise ModuleNotFoundError('No module named onnx')")
    with ray_cluster(PYTHONPATH=str(folder / "broken")) as bare:
        arguments = (folder, "detect", "model.onnx", "pictures")
        check_refused(command(*arguments, cluster=bare, provider="cuda"), "the Ray cluster has none")
        check_refused(command(*arguments, cluster=bare, provider=None), "No module named onnx")


def test_an_unreachable_cluster_is_an_error(folder):
    with socket.socket() as closed:  # bound, so that the port is nobody else's, but not listening
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        check_refused(command(folder, "detect", "model.onnx", "pictures", "--ray", address), f"cluster at {address}")


def test_an_open_port_that_is_not_rays_is_tried_once(folder):
    hurry = {
        "RAY_AUTH_MODE": "disabled",
        "RAY_py_gcs_connect_timeout_s": "1",
        "RAY_gcs_rpc_server_connect_timeout_s": "1",
    }
    with socket.create_server(("127.0.0.1", 0)) as mute:
        arguments = ("detect", "model.onnx", "pictures", "--ray", f"127.0.0.1:{mute.getsockname()[1]}")
        done = run(python_of("ray"), "-m", "dark2onnx", *arguments, cwd=folder, check=False, more=hurry)
    check_refused(done, "cannot use a Ray cluster")
    assert done.stderr.count("Failed to get cluster ID") == 1


@pytest.mark.parametrize("address", ["", "local", "127.0.0.1", "127.0.0.1:port", "ray://127.0.0.1:1"])
def test_what_is_no_address_is_refused(address, folder):
    check_refused(command(folder, "detect", "model.onnx", "pictures", "--ray", address), "HOST:PORT")


def test_without_ray_the_error_names_the_extra(folder):
    script = "import sys; sys.modules['ray'] = None; from dark2onnx.cli import main; main()"
    done = run(
        sys.executable, "-c", script, "detect", "model.onnx", "pictures", "--ray", "auto", cwd=folder, check=False
    )
    check_refused(done, "dark2onnx[ray]")
