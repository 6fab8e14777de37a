"""NVIDIA's providers over stand-in libraries: `python tests/gpu/run.py cuda`. Only copies move real data here."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from dry_cuda import behaving, counted, library, variable
from helpers import DATA, PICTURES, SAMPLE, cli, noise

import dark2onnx
from dark2onnx.base.errors import ModelError, ProviderError
from dark2onnx.model.readable import with_free_batch
from dark2onnx.runtime import ort
from dark2onnx.runtime.benchmark import bench
from dark2onnx.runtime.nvidia import driver, pinned, setups
from dark2onnx.runtime.providers import cuda, missing_for, tensorrt
from dark2onnx.runtime.session import Session

IMAGES = {"images": noise(1, 3, 160, 192)}
IS_CUDA_13 = ort.onnxruntime().cuda_version.startswith("13")


def convert(size=None, resize=None, **options):
    return dark2onnx.convert(dark2onnx.load(SAMPLE, size=size, resize=resize), **{"tune": "cuda"} | options)


def echo(batch=1, length=100_000):
    """A model whose one kernel is a copy, so that its output is real."""
    text = f"""<ir_version: 8, opset_import: ["": 17]>
        echo (float[{batch}, {length}] x) => (float[{batch}, {length}, 1] y)
        <int64[1] axes = {{2}}> {{ y = Unsqueeze(x, axes) }}"""
    return onnx.parser.parse_model(text)


def echoes(session, value, batch=1):
    return bool((session.run({"x": np.full((batch, 100_000), value, np.float32)})["y"] == value).all())


@pytest.fixture
def opened(monkeypatch):
    """The options of each CUDA session, as ONNX Runtime reports them."""
    seen = []

    class Recorded(ort.OrtSession):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            if options := self.session.get_provider_options().get(driver.CUDA):
                seen.append(options)

    monkeypatch.setattr(ort, "OrtSession", Recorded)
    return seen


@pytest.fixture
def machine():
    """Forgets what the driver said, before and after."""
    driver.gpus.cache_clear()
    yield behaving
    driver.gpus.cache_clear()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "nms", "input": "uint8"},
        {"layout": "deepstream", "batch": 2},
        {"layout": "boxes-confs", "batch": "dynamic"},
        {"layout": "raw", "size": "dynamic"},
        {"layout": "nms", "input": "picture", "resize": "letterbox", "batch": "dynamic"},
    ],
    ids=str,
)
def test_a_run_is_one_replay_with_no_node_on_the_cpu(options, precision):
    lengths = {"batch": 2, "height": 224, "width": 256}
    session = Session(convert(precision=precision, **options), usual_dims=lengths)
    (fed,) = session.inputs
    images = np.zeros(fed.with_dims(lengths).shape, fed.dtype)
    counts = counted(lambda: session.run({"images": images}))
    assert (session.provider, session.cpu_nodes(), session.notes) == ("cuda", [], [])
    assert (counts["replays"], counts["launches"], counts["captures"]) == (1, 0, 0)
    assert counts["bytes_up"] == images.nbytes


def test_the_options_reach_the_provider(opened):
    Session(convert(), "cuda")
    assert [(options["prefer_nhwc"], options["fuse_conv_bias"]) for options in opened] == [("0", "0"), ("1", "1")]
    assert {(options["enable_cuda_graph"], options["use_tf32"]) for options in opened} == {("1", "1")}


@pytest.mark.parametrize(("precision", "use_tf32"), [("fp32", "0"), ("fp16", "1")])
@pytest.mark.parametrize("options", [{}, {"batch": "dynamic"}], ids=str)
def test_verify_runs_the_set_up_that_detect_ends_up_with(sample, opened, precision, use_tf32, options):
    model = convert(precision=precision, **options)
    with behaving(separate_bias_microseconds=500):
        dark2onnx.verify(model, sample, provider="cuda")
    surveyed, checked = opened[:2], opened[2:]
    assert [options["use_tf32"] for options in surveyed] == ["1", "1"]
    assert {(options["prefer_nhwc"], options["use_tf32"]) for options in checked} == {("1", use_tf32)}
    opened.clear()
    assert "channels-last" in Session(with_free_batch(model), usual_dims={"batch": 16}).features and len(opened) == 1


def test_nvidia_s_variable_turns_tf32_off(opened, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    Session(convert(), "cuda")
    assert {options["use_tf32"] for options in opened} == {"0"}


def test_the_first_result_comes_from_the_quick_set_up_and_long_work_moves_to_the_faster(opened, monkeypatch):
    monkeypatch.setattr(setups, "_USUAL_OPENING_SECONDS", 0.05)
    with behaving(separate_bias_microseconds=500):
        session = Session(convert(), "cuda", quick_start=True)
        session.run(IMAGES)
        assert session.features == ["CUDA graph"] and len(opened) == 1

        def run_until_moved():
            deadline = time.monotonic() + 30
            while "channels-last" not in session.features and time.monotonic() < deadline:
                session.run(IMAGES)

        assert counted(run_until_moved)["illegal_in_capture"] == 0
    assert "channels-last" in session.features and len(opened) == 2


@pytest.mark.parametrize("is_faster", [True, False])
def test_the_choice_is_remembered(opened, is_faster):
    with behaving(separate_bias_microseconds=500 if is_faster else -500, replay_microseconds=10_000):
        first = Session(convert(), "cuda")
    opened.clear()
    assert Session(convert(), "cuda").features == first.features and len(opened) == 1
    assert ("channels-last" in first.features) == is_faster


def test_fusions_that_cudnn_has_no_plan_for_print_nothing(capfd):
    with behaving(fusion_fails=1):
        session = Session(convert(), "cuda")
        assert capfd.readouterr() == ("", "") and session.notes == []
        fused = [(driver.CUDA, {"prefer_nhwc": "1", "fuse_conv_bias": "1"})]
        ort.onnxruntime().InferenceSession(convert().SerializeToString(), None, fused).run(None, IMAGES)
    assert "[E:onnxruntime" in capfd.readouterr().err  # the host's own sessions still log


def test_a_card_that_computes_wrongly_is_never_used(sample_file, monkeypatch):
    monkeypatch.delenv("DARK2ONNX_SKIP_CPU_CHECK")
    for model in (sample_file, convert(layout="nms", precision="fp16", batch="dynamic")):
        with pytest.raises(ProviderError, match="its results are wrong"):
            Session(model, "cuda")
    session = Session(sample_file)
    assert session.provider == "cpu" and "its results are wrong" in session.notes[0]
    assert echoes(Session(echo(), "cuda"), 1)


def test_a_graph_that_folds_to_a_constant_runs():
    model = dark2onnx.convert(dark2onnx.load(DATA / "layers" / "implicit" / "model.cfg"))
    session = Session(model, "cuda")
    feeds = {"images": np.zeros(session.inputs[0].shape)}
    np.testing.assert_equal(session.run(feeds), Session(model, "cpu").run(feeds))
    assert session.notes == []


def test_a_concat_of_more_than_32_inputs_is_captured():
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        long (float[1, 5] x) => (float[1, 200] y) {{ y = Concat<axis = 1>({", ".join("x" * 40)}) }}""")
    session = Session(model, "cuda")
    assert "CUDA graph" in session.features and session.notes == []


def test_channels_last_gives_cudnn_no_transposed_convolution():
    model = dark2onnx.convert(dark2onnx.load(DATA / "layers" / "pj_deconvolutional" / "model.cfg"), tune="cuda")
    with behaving(separate_bias_microseconds=500):
        assert counted(lambda: Session(model, "cuda"))["transposed_convolutions"]
    sessions = []
    assert not counted(lambda: sessions.append(Session(model, "cuda")))["transposed_convolutions"]
    assert "channels-last" in sessions[0].features and sessions[0].cpu_nodes() == []


def test_a_borrowed_batch_is_pinned_whole_or_in_part():
    session = Session(echo("batch"), "cuda", usual_dims={"batch": 4})
    batch = session.empty_batch((4, 100_000))
    for rows in (4, 3):
        assert counted(lambda rows=rows: session.run({"x": batch[:rows]}))["bytes_up_pinned"] == rows * 400_000


def test_one_batch_s_copies_overlap_another_s_run():
    session = Session(echo(), "cuda")
    with ThreadPoolExecutor(session.concurrent_runs) as pool, behaving(replay_microseconds=5000):
        results = []
        counts = counted(lambda: results.extend(pool.map(lambda value: echoes(session, value), range(30))))
    assert all(results) and counts["copies_during_replay"] >= 10


def test_part_batches_share_the_graph_of_the_whole_and_a_lone_caller_gets_one():
    session = Session(convert(batch="dynamic"), "cuda", usual_dims={"batch": 8})

    def run(*batches):
        for batch in batches:
            assert len(session.run({"images": noise(batch, 3, 160, 192)})["output0"]) == batch

    counts = counted(lambda: run(8, 3, 3, 3, 3, 3, 1, 5))
    assert (counts["replays"], counts["launches"], counts["captures"]) == (8, 0, 0)
    assert counted(lambda: run(1, 1, 1, 1))["captures"] == 1
    assert counted(lambda: run(8, 1, 2))["replays"] == 3


def test_channels_last_has_no_launch_for_a_bias(monkeypatch):
    setups = cuda.Cuda.setups
    monkeypatch.setattr(cuda.Cuda, "setups", lambda *arguments: setups(*arguments)[1:])
    fused = Session(convert(), "cuda", profile=True)  # with no graph, so that launches show
    unfused = ort.onnxruntime().InferenceSession(
        convert().SerializeToString(), None, [(driver.CUDA, {"prefer_nhwc": "1"})]
    )
    unfused.run(None, IMAGES)
    ours, plain = counted(lambda: fused.run(IMAGES)), counted(lambda: unfused.run(None, IMAGES))
    assert ours["launches"] == plain["launches"] - plain["convolutions"] and plain["convolutions"]


def test_threads_get_their_own_results_from_one_captured_graph():
    session = Session(echo(), "cuda")
    with ThreadPoolExecutor(4) as pool:
        results = []
        counts = counted(lambda: results.extend(pool.map(lambda value: echoes(session, value), range(200))))
    assert all(results) and (counts["replays"], counts["captures"]) == (200, 0)


def test_threads_share_a_detector(sample_file):
    detector, picture = dark2onnx.Detector(sample_file, provider="cuda"), np.zeros((90, 120, 3), np.uint8)
    with ThreadPoolExecutor(4) as pool:
        counts = counted(lambda: list(pool.map(detector.detect, [picture] * 20)))
    assert (counts["replays"], counts["captures"], counts["illegal_in_capture"]) == (20, 0, 0)
    assert counts["bytes_up_pinned"] == counts["bytes_up"] > 0


def test_one_session_pauses_while_another_captures():
    busy, stop = Session(echo(), "cuda"), threading.Event()

    def keep_running():
        while not stop.is_set():
            assert echoes(busy, 1)

    with ThreadPoolExecutor(1) as pool, behaving(capture_microseconds=50_000):
        running = pool.submit(keep_running)
        counts = counted(lambda: Session(convert(), "cuda"))
        stop.set()
        running.result()
    assert counts["captures"] == 2 and counts["illegal_in_capture"] == 0


def test_a_server_s_threads_outlive_the_main_thread(sample_file):
    program = f"""
import threading, numpy, dark2onnx.runtime.session as s
session = s.Session({str(sample_file)!r}, "cuda")
def serve():
    threading.main_thread().join()
    print(*session.run({{"images": numpy.zeros((1, 3, 160, 192))}}))
threading.Thread(target=serve).start()"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "output0\n"), done.stderr


def test_a_closed_session_ends_its_thread():
    gc.collect()
    before = set(threading.enumerate())
    session = Session(echo(), "cuda")
    workers = set(threading.enumerate()) - before
    del session
    gc.collect()
    for worker in workers:
        worker.join(5)
    assert workers and not any(worker.is_alive() for worker in workers)


def test_a_forked_process_is_told_and_does_not_hang(monkeypatch):
    session = Session(echo(), "cuda")
    monkeypatch.setattr(os, "getpid", lambda: 0)
    with pytest.raises(ProviderError, match="fork"):
        echoes(session, 1)


def test_results_are_pinned_and_survive_later_runs(monkeypatch):
    monkeypatch.setattr(pinned, "POOL", pinned.PinnedPool(limit=2 << 19))
    session, kept = Session(echo(), "cuda"), []

    def keep_a_view():
        kept.append(session.run({"x": np.full((1, 100_000), len(kept), np.float32)})["y"][0, 5:])

    assert [counted(keep_a_view)["bytes_down_pinned"] for _ in range(3)] == [400_000, 400_000, 0]
    assert [set(view.ravel()) for view in kept] == [{0}, {1}, {2}]
    kept.clear()
    assert counted(keep_a_view)["bytes_down_pinned"] == 400_000


def test_a_shape_that_repeats_gets_a_graph_and_others_still_run():
    session = Session(echo("batch"), "cuda", usual_dims={"batch": 8})

    def replays(*batches):
        def run():
            assert all(echoes(session, value, batch) for value, batch in enumerate(batches))

        return counted(run)["replays"]

    assert replays(8, 3, 8, 2) == 2
    replays(1, 1, 1, 1)
    assert replays(1, 8, 1, 3) == 3


@pytest.mark.parametrize("options", [{"batch": "dynamic"}, {"input": "picture"}, {"size": "dynamic"}], ids=str)
def test_a_detector_on_a_video_replays(options):
    detector, frame = dark2onnx.Detector(convert(**options), provider="cuda"), np.zeros((90, 120, 3), np.uint8)
    for _ in range(4):
        detector.detect(frame)
    counts = counted(lambda: detector.detect(frame))
    assert (counts["replays"], counts["launches"]) == (1, 0)


def test_a_wrong_shape_is_refused():
    with pytest.raises(ModelError, match=r"x must be float32 \[1, 100000\], not \[2, 100000\]"):
        echoes(Session(echo(), "cuda"), 1, batch=2)


def test_a_failed_capture_steps_down_and_says_why():
    with behaving(capture_fails=1):
        session = Session(convert(), "cuda")
    assert "CUDA graph" not in session.features and counted(lambda: session.run(IMAGES))["convolutions"]
    (note,) = session.notes
    assert note.startswith("no CUDA graph") and "cudaStreamEndCapture" in note


def test_a_loop_is_never_captured(monkeypatch):
    monkeypatch.setattr(
        ort.onnxruntime().InferenceSession, "run_with_iobinding", lambda *arguments: None
    )  # it would see garbage
    session = Session(convert(layout="nms", tune="portable"), "cuda")
    assert "CUDA graph" not in session.features and 'tune="cuda"' in session.notes[0]


def test_a_broken_cudnn_shows_while_opening(sample_file):
    with behaving(cudnn_fails=1):
        with pytest.raises(ProviderError, match=r"could not load the model on cuda: .*cudnnCreate"):
            Session(sample_file, "cuda")
        session = Session(sample_file)
    assert session.provider == "cpu" and "cudnnCreate" in session.notes[-1]


def test_device_chooses_the_gpu(sample_file, opened, capsys):
    with behaving(devices_used=0):
        status, _, errors = cli(capsys, "detect", sample_file, PICTURES, "--device", 1, "--json")
        assert (status, variable("devices_used").value) == (0, 0b10), errors
    assert {options["device_id"] for options in opened} == {"1"}
    with pytest.raises(ProviderError, match=r"numbered 2 \(0 is stand-in, 1 is stand-in\)"):
        Session(sample_file, "cuda", device=2)


def test_a_card_that_is_passed_over_is_noted(machine, sample_file):
    with machine(driver=11080):
        session = Session(sample_file)
    assert session.provider == "cpu" and "cuda cannot run here. Missing: a driver" in session.notes[0]


def test_missing_bindings_are_named(sample_file, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: None if name == "cuda-bindings" else version(name))
    assert "pip install cuda-bindings" in Session(sample_file).notes[0]


def test_int8_for_a_cpu_stays_there():
    assert Session(convert(tune="portable", precision="int8", calibration=PICTURES)).provider == "cpu"


def test_external_weights_reach_a_session_that_opens_later(tmp_path):
    onnx.save(convert(batch="dynamic"), tmp_path / "m.onnx", save_as_external_data=True)
    session = Session(tmp_path / "m.onnx", "cuda", usual_dims={"batch": 2})
    assert len(session.run(IMAGES)["output0"]) == 1


def test_an_old_driver_or_card_names_the_remedy(machine):
    with machine(major=6, minor=1):
        assert [("gpu-cuda12" in text) for text in missing_for("cuda")] == ([True] if IS_CUDA_13 else [])
    driver.gpus.cache_clear()
    with machine(driver=12040):
        assert [("580" in text and "gpu-cuda12" in text) for text in missing_for("cuda")] == (
            [True] if IS_CUDA_13 else []
        )


@pytest.mark.parametrize(
    ("major", "minor", "is_rtx"), [(7, 5, False), (8, 0, False), (9, 0, False), (8, 9, True), (12, 0, True)]
)
def test_tensorrt_for_rtx_names_a_card_that_it_cannot_use(machine, major, minor, is_rtx):
    with machine(major=major, minor=minor):
        (missing,) = missing_for("tensorrt-rtx")
    assert ("plug-in" if is_rtx else f'stand-in has {major}.{minor}. Use provider="tensorrt"') in missing


def test_bench_has_the_time_on_the_device(tmp_path):
    dark2onnx.save(convert(batch="dynamic"), tmp_path / "m.onnx")
    (timing,) = bench([tmp_path / "m.onnx"], provider="cuda", batch=2, rounds=2, profile=True)
    assert timing.device_milliseconds and not timing.cpu_nodes and "CUDA graph" in timing.features
    assert "Conv" in timing.by_operator


def test_onnx_runtime_hands_our_engine_to_tensorrt_and_each_batch_has_its_own(tmp_path, monkeypatch):
    """tests/engines builds real engines. This one is a label, which the stand-in records and then refuses."""
    built = []

    def build_engine(request, profile, timings):
        built.append(profile.max["images"][0])
        ends = [
            SimpleNamespace(name=name, dtype=SimpleNamespace(name="FLOAT"), shape=(-1,))
            for name in ("images", "output0")
        ]
        return tensorrt._as_model(f"engine for {built[-1]}".encode().ljust(2000), ends[:1], ends[1:])

    monkeypatch.setenv("DARK2ONNX_CACHE", str(tmp_path))
    monkeypatch.setattr(tensorrt, "tensorrt", lambda: SimpleNamespace(__version__="10.14.1.48"))
    monkeypatch.setattr(tensorrt, "build_engine", build_engine)
    model = convert(tune="tensorrt", batch="dynamic", precision="fp16")
    for batch in (1, 4, 1):
        with pytest.raises(ProviderError, match="could not deserialize engine"):
            Session(model, "tensorrt", dims={"batch": batch})
        assert ctypes.string_at(ctypes.c_void_p.in_dll(library(), "dry_engine"), 12) == f"engine for {batch}".encode()
    assert built == [1, 4]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_this_runtime_can_calibrate(sample, precision):
    model = dark2onnx.convert(sample, precision=precision, calibration=PICTURES)
    assert dark2onnx.verify(model, sample, provider="cpu", image=PICTURES).passed


@pytest.mark.parametrize(
    "options",
    [
        {"input": "uint8", "opset": 11},
        {"opset": 18, "precision": "fp16"},
        {"tune": "cpu", "cpu_block": 8},
        {"precision": "int8", "calibration": PICTURES, "tune": "tensorrt"},
        {"precision": "int8", "calibration": PICTURES},
    ],
    ids=str,
)
def test_a_frigate_bundle_loads_with_a_cuda_graph_or_asks_for_the_cpu(options, tmp_path):
    dark2onnx.bundle(convert(**{"tune": "portable"} | options), target="frigate", output=tmp_path)
    asks_for_the_cpu = "device: CPU" in (tmp_path / "frigate-model.yml").read_text()
    as_frigate = [(driver.CUDA, {"enable_cuda_graph": "1"})]
    with pytest.raises(Exception, match="graph capture") if asks_for_the_cpu else nullcontext():
        ort.onnxruntime().InferenceSession(tmp_path / "model.onnx", None, as_frigate, enable_fallback=0)
