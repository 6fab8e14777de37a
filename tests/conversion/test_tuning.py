"""The search of --tune auto and --tune cpu. Times come from a script here, so that no test depends on the machine."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from helpers import PICTURES, SAMPLE, cli, conv, head, network_of, operators

import dark2onnx
from dark2onnx.base.errors import OptionError, ProviderError
from dark2onnx.compiler.passes.winograd import ConvShape
from dark2onnx.conversion.converter import build
from dark2onnx.conversion.tuning import contest
from dark2onnx.conversion.tuning.layers import choose_forms
from dark2onnx.model.metadata import stamp
from dark2onnx.model.tuning import Winograd
from dark2onnx.runtime import timing
from dark2onnx.runtime.providers.cpu import Cpu
from dark2onnx.runtime.providers.cuda import Cuda
from dark2onnx.runtime.providers.openvino import OpenVino
from dark2onnx.runtime.session import Session

LAYERS = conv(6) + conv(64, 1, "mish") + conv(64, 3) + head()


@pytest.fixture
def network(tmp_path):
    return network_of(tmp_path, LAYERS, width=32, height=32)


def saved(conversion, path):
    dark2onnx.save(conversion.model, path)
    return path


def test_the_fastest_is_kept_followed_and_replayed(script, network, tmp_path):
    script(openvino=0.8, MatMul=0.5, Softplus=0.7)
    conversion = build(network, tune="auto", threads=1)
    tuning, path = conversion.info.tuning, saved(conversion, tmp_path / "tuned.onnx")
    assert (tuning.provider, tuning.threads, list(tuning.rewrites["winograd"])) == (
        "openvino",
        1,
        ["2_convolutional/Conv"],
    )
    assert "mish_without_softplus" not in tuning.rewrites
    assert [item.chosen for item in conversion.candidates] == [True] + [False] * (len(conversion.candidates) - 1)
    assert conversion.candidates[0].milliseconds == pytest.approx(10 * 0.8 * 0.5 * 0.7)
    assert conversion.candidates[0].megabytes == pytest.approx(path.stat().st_size / 1e6, rel=0.05)
    session = Session(path)
    assert (session.provider, session.threads, session.notes) == ("openvino", 1, [])
    assert dark2onnx.verify(path, network, provider="cpu").passed
    script(cpu=0.1)
    for options in ({}, {"tune": "auto", "threads": 1}):
        replayed = build(network, replay=path, **options)
        assert (replayed.model.SerializeToString(), replayed.candidates) == (path.read_bytes(), [])


def test_tune_cpu_keeps_portable_where_every_rewrite_loses(script, network):
    script(openvino=0.1, MatMul=1.2, Softplus=0.9)
    conversion = build(network, tune="cpu")
    assert (conversion.info.tuning.provider, conversion.info.tuning.rewrites) == (None, {})
    assert {item.provider for item in conversion.candidates} == {"cpu"}
    assert conversion.model.graph == dark2onnx.convert(network).graph


def test_close_times_go_to_the_smaller_file_and_then_to_onnx_runtime():
    def entry(seconds, size):
        return contest.Contestant(None, None, "cpu", seconds=seconds, size=size)

    for rivals, winner in (
        ([entry(0.98, 300), entry(1, 100)], 1),
        ([entry(1, 100), entry(0.95, 300)], 1),
        ([entry(1, 100), entry(0.99, 99)], 0),
        ([entry(1, 100), entry(0.98, 100)], 1),
        ([entry(30e-6, 100), entry(20e-6, 100)], 0),
    ):
        assert contest.preferred(rivals) is rivals[winner]


def test_layers_share_the_room_by_what_they_save():
    deep, wide = ConvShape(512, 512, 13, 13), ConvShape(64, 64, 104, 104)
    small, large = Winograd(tile=2), Winograd(tile=5)
    layers, savings = {"deep": deep, "wide": wide}, {deep: {small: 1.0, large: 1.5}, wide: {large: 1.0}}
    assert choose_forms(layers, savings, 1e-12, 10**9) == {"deep": large, "wide": large}
    assert choose_forms(layers, savings, 1e-12, 10**7) == {"deep": small, "wide": large}
    assert choose_forms(layers, savings, 1e-12, 10**6) == {"wide": large}
    assert choose_forms(layers, savings, 1e-12, -1) == {}


def test_a_faster_candidate_that_fails_verify_is_passed_over(script, network, monkeypatch):
    def failing_with_winograd(model, *arguments, **options):
        report = dark2onnx.verify(model, *arguments, **options)
        return replace(report, passed="MatMul" not in operators(model))

    script(MatMul=0.5, Softplus=0.9)
    monkeypatch.setattr(contest, "verify", failing_with_winograd)
    conversion = build(network, tune="auto", provider="cpu")
    assert "MatMul" not in operators(conversion.model)
    assert (conversion.candidates[0].problem, conversion.candidates[0].chosen) == ("fails verify", False)


def test_a_provider_that_cannot_load_the_model_is_listed(network, monkeypatch):
    monkeypatch.setattr(OpenVino, "open", lambda *_: 1 // 0)
    conversion = build(network, tune="auto", threads=1)
    assert conversion.info.tuning.provider == "cpu"
    assert (conversion.candidates[-1].provider, conversion.candidates[-1].milliseconds) == ("openvino", None)
    assert "by zero" in conversion.candidates[-1].problem
    with pytest.raises(dark2onnx.Dark2OnnxError, match="by zero"):
        build(network, tune="auto", provider="openvino")


def test_a_gpu_competes_with_its_own_tuning(script, network, tmp_path, monkeypatch):
    """The CPU stands in for the GPU."""
    devices = []
    monkeypatch.setattr(Cuda, "missing", lambda *_: [])
    monkeypatch.setattr(Cuda, "device_name", lambda *_: "a stand-in")
    monkeypatch.setattr(Cuda, "open", lambda _, request: devices.append(request.device) or Cpu().open(request))
    script(cuda=0.01)
    assert not any("Winograd" in item.rewrites for item in build(network, tune="auto").candidates)
    conversion = build(network, tune="auto", layout="nms", device=1)
    assert [item.provider for item in conversion.candidates] == ["cuda"]
    assert (conversion.info.tuning.provider, conversion.info.plan.provider) == ("cuda", "cuda")
    assert conversion.model.graph == dark2onnx.convert(network, tune="cuda", layout="nms").graph
    path = saved(conversion, tmp_path / "tuned.onnx")
    assert dark2onnx.convert(network, layout="nms", replay=path).SerializeToString() == path.read_bytes()
    assert devices[-1] == 1


def test_fewer_threads_are_recorded_where_they_are_faster(network, tmp_path, monkeypatch):
    def turn(self, threads):
        self.make()
        return lambda: {8: 0.5, 4: 0.4}.get(self.threads, 1)

    monkeypatch.setattr(timing.Runnable, "turn", turn)
    for module in (timing, contest):
        monkeypatch.setattr(module, "usable_cores", lambda: 16)
    monkeypatch.setattr(timing, "cores_are_free", lambda _: True)
    path = saved(build(network, tune="auto", provider="cpu"), tmp_path / "tuned.onnx")
    assert Session(path).threads == 4
    assert dark2onnx.convert(network, replay=path).SerializeToString() == path.read_bytes()


def test_bad_calibration_pictures_end_the_search(script, sample, tmp_path):
    script()
    (tmp_path / "empty").mkdir()
    for folder in ("empty", "absent"):
        with pytest.raises(dark2onnx.Dark2OnnxError, match=folder):
            build(sample, tune="auto", precision="auto", calibration=tmp_path / folder)


def test_where_the_recorded_provider_is_missing(script, network, tmp_path, monkeypatch, capsys):
    script(openvino=0.5)
    path = saved(build(network, tune="auto"), tmp_path / "tuned.onnx")
    monkeypatch.setattr(OpenVino, "missing", lambda *_: ["the openvino package"])
    for command in (["verify", path, tmp_path / "model.cfg"], ["detect", path, PICTURES / "scene-1.jpg"]):
        status, _, errors = cli(capsys, *command)
        assert (status, "tuned for openvino" in errors) == (0, True)
    assert "OpenVINO" in build(network, tune="auto").notes[-1]
    with pytest.raises(ProviderError, match="the openvino package"):
        build(network, tune="auto", provider="openvino")


@pytest.mark.parametrize(("factor", "precision"), [(0.3, "int8"), (1.5, "fp32")])
def test_precisions_compete(script, sample, tmp_path, factor, precision):
    script(QuantizeLinear=factor, Cast=2)
    options = {"tune": "auto", "precision": "auto", "calibration": PICTURES, "provider": "cpu", "max_loss": 0.2}
    conversion = build(sample, **options)
    assert conversion.info.plan.precision == precision
    losses = {item.precision: item.loss for item in conversion.candidates}
    assert (losses["fp32"], losses["fp16"]) == (0, None)
    assert 0 <= losses["int8"] <= 0.2 if precision == "int8" else losses["int8"] is None
    path = saved(conversion, tmp_path / "tuned.onnx")
    assert dark2onnx.convert(sample, replay=path, **options).SerializeToString() == path.read_bytes()


def test_a_precision_that_fails_verify_is_not_checked_on_the_next_provider(script, sample, monkeypatch):
    def failing_with_int8(model, *_, **__):
        return SimpleNamespace(passed="QuantizeLinear" not in operators(model))

    script(QuantizeLinear=0.3, Cast=2, openvino=0.9)
    monkeypatch.setattr(contest, "verify", failing_with_int8)
    conversion = build(sample, tune="auto", precision="auto", calibration=PICTURES, max_loss=0.2)
    outcomes = [(item.provider, item.problem, item.loss is None) for item in conversion.candidates[:2]]
    assert outcomes == [("openvino", "fails verify", False), ("cpu", None, True)]
    assert conversion.info.plan.precision != "int8"


@pytest.mark.parametrize(
    "options",
    [
        {"provider": "openvino"},
        {"threads": 2},
        {"device": 0},
        {"tune": "cpu", "provider": "openvino"},
        {"tune": "cpu", "cpu_block": 8, "threads": 2},
        {"tune": "auto", "cpu_block": 8},
        {"tune": "auto", "provider": "cpu", "device": 0},
        {"precision": "fp16", "provider": "cpu"},
    ],
)
def test_options_without_an_effect_are_refused(sample, options):
    with pytest.raises(OptionError, match=r"no effect|chooses a GPU"):
        dark2onnx.convert(sample, **options)


def test_what_cannot_be_replayed(network, sample, sample_file, tmp_path):
    path = saved(build(network, tune="cpu", cpu_block=8), tmp_path / "tuned.onnx")
    assert dark2onnx.convert(network, replay=path).SerializeToString() == path.read_bytes()
    half = saved(build(network, tune="cpu", precision="fp16"), tmp_path / "half.onnx")
    for source, options, message in (
        (sample, {"replay": sample_file}, "records no choices"),
        (network, {"replay": path, "size": "dynamic"}, "fixed size"),
        (network, {"replay": half, "precision": "fp32"}, 'not made with precision="fp32"'),
        (network, {"replay": path, "tune": "portable"}, 'not made with tune="portable"'),
        (network, {"replay": path, "tune": "cuda"}, 'not made with tune="cuda"'),
        (network, {"replay": path, "precision": "fp16"}, 'not made with precision="fp16"'),
    ):
        with pytest.raises(OptionError, match=message):
            dark2onnx.convert(source, **options)


@pytest.mark.parametrize(
    "rewrites", [{"novel": True}, {"winograd": {"a": {"tile": 99}}}, {"pad_channels": "x"}, {"pad_channels": 0}]
)
def test_a_record_that_cannot_be_followed_is_refused(network, tmp_path, rewrites):
    conversion = build(network, tune="cpu", cpu_block=8)
    stamp(conversion.model, replace(conversion.info, tuning=dark2onnx.Tuning(rewrites=rewrites)))
    with pytest.raises(dark2onnx.ModelError, match=r"(?i)tune the model again"):
        build(network, replay=saved(conversion, tmp_path / "tuned.onnx"))


def test_the_command(capsys, tmp_path):
    """With real timing."""
    path = tmp_path / "tuned.onnx"
    status, out, errors = cli(capsys, "convert", SAMPLE, "--tune", "auto", "--threads", 1, "-o", path)
    assert (status, "Tuning, " in errors) == (0, True)
    assert all(
        text in out for text in ("openvino", "kept", "picture to its results", "CPU time on one thread", "runs on")
    )
    onnx.checker.check_model(path, full_check=True)
    status, out, _ = cli(capsys, "convert", SAMPLE, "--replay", path, "-o", tmp_path / "again.onnx", "--json")
    assert (status, json.loads(out)["tuning"]["threads"]) == (0, 1)
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()
    assert "--tune auto" in cli(capsys, "convert", SAMPLE, "-o", path)[1]
    assert cli(capsys, "convert", SAMPLE, "-o", path, "--threads", 1)[0] == 2
    assert cli(capsys, "convert", SAMPLE, "-o", path, "--threads", 1, "--verify")[0] == 0


def test_the_ratio_holds_through_drift_and_stalls():
    rng, calls = np.random.default_rng(0), []

    def turn(seconds):
        calls.append(seconds)
        return seconds * (1 + len(calls) / 100) * rng.uniform(1, 1.03) * (5 if rng.random() < 0.2 else 1)

    for _ in range(20):
        calls.clear()
        first, second = timing.take_turns([lambda: turn(0.01), lambda: turn(0.0058)], 2.0, to_the_end=True)
        assert second / first == pytest.approx(0.58, abs=0.02)


def test_a_race_is_run_again_on_one_thread_once_the_machine_is_busy(monkeypatch):
    class Model:
        def turn(self, threads):
            return lambda: 1.0 if threads == 1 else 0.3

    answers = iter([True, True, True, False])
    monkeypatch.setattr(timing, "usable_cores", lambda: 4)
    monkeypatch.setattr(timing, "_SPIN_INTERVAL", 0)
    monkeypatch.setattr(timing, "cores_are_free", lambda _: next(answers))
    watch = timing.Stopwatch(None)
    assert (watch.race([Model()], 0), watch.method()) == ([0.3], "time on all cores")
    assert (watch.race([Model()], 0), watch.method()) == ([1.0], "CPU time on one thread, as the machine was busy")


def test_more_threads_than_cores_are_never_free():
    assert not timing.cores_are_free(4 * timing.usable_cores())


def test_tune_cpu_without_a_runtime_estimates_and_says_so(tmp_path):
    program = "import sys; sys.modules['onnxruntime'] = None; from dark2onnx.cli import main; main(sys.argv[1:])"
    arguments = ["convert", SAMPLE, "--tune", "cpu", "-o", tmp_path / "m.onnx"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
    assert "estimated" in done.stderr
    assert "Softplus" not in operators(onnx.load(tmp_path / "m.onnx"))
