"""Sessions and the choice of provider, where no GPU is needed. tests/gpu runs the GPU providers."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata
from types import SimpleNamespace

import pytest
from helpers import SAMPLE, assert_close, noise, run

import dark2onnx
from dark2onnx.base.errors import OptionError, ProviderError
from dark2onnx.model.metadata import info_of, stamp
from dark2onnx.model.tuning import Tuning
from dark2onnx.runtime import extras, ort, providers, source
from dark2onnx.runtime.nvidia import driver
from dark2onnx.runtime.session import Session

NVIDIA_PROVIDERS = ["cuda", "tensorrt", "tensorrt-rtx"]
NOT_UTF_8 = pytest.param("\udcff.onnx", marks=pytest.mark.skipif(sys.platform != "linux", reason="names are Unicode"))
CPU_PROVIDERS = [
    pytest.param(provider.name, marks=pytest.mark.skipif(bool(provider.missing()), reason="it is not installed"))
    for provider in providers.all_providers()
    if not provider.is_gpu
]


@pytest.mark.parametrize("provider", NVIDIA_PROVIDERS)
def test_a_named_provider_says_what_is_missing(sample_file, provider, monkeypatch):
    monkeypatch.setattr(driver, "gpus", list)
    monkeypatch.setattr(driver, "has_driver", bool)
    with pytest.raises(ProviderError, match=r"an NVIDIA GPU|the TensorRT provider"):
        Session(sample_file, provider)


@pytest.mark.parametrize("provider", CPU_PROVIDERS)
def test_a_cpu_provider_refuses_a_device(sample_file, provider):
    with pytest.raises(OptionError, match="device chooses a GPU"):
        Session(sample_file, provider, device=0)


def test_a_device_that_is_not_there_never_becomes_the_cpu(sample_file):
    with pytest.raises(ProviderError, match="device=99 names no GPU"):
        Session(sample_file, device=99)


@pytest.mark.parametrize("provider", CPU_PROVIDERS)
def test_threads_get_their_own_results(sample, provider):
    model = dark2onnx.convert(sample, batch="dynamic")
    session, images = Session(model, provider, threads=1, dims={"batch": 1}), noise(12, 1, 3, 160, 192)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: session.run({"images": image})["output0"], images))
    for image, result in zip(images, results, strict=True):
        assert_close(result, run(model, image)["output0"], 1e-3)


@pytest.mark.parametrize("provider", CPU_PROVIDERS)
def test_a_borrowed_batch_runs_whole_or_in_part(sample, provider):
    model = dark2onnx.convert(sample, batch="dynamic")
    session = Session(model, provider)
    batch = session.empty_batch((3, 3, 160, 192))
    batch[:] = images = noise(3, 3, 160, 192)
    for count in (3, 2):
        assert_close(session.run({"images": batch[:count]})["output0"], run(model, images[:count])["output0"], 1e-3)


@pytest.mark.parametrize("provider", CPU_PROVIDERS)
def test_calls_that_overlap_share_out_the_cores_and_a_lone_call_has_them_all(sample_file, provider, monkeypatch):
    engine = providers.provider_named(provider)
    open_model = engine.open
    threads_of_runs = []

    def open_slow_model(request):
        executor = open_model(request)
        run_model = executor.run

        def run_slowly(feeds):
            threads_of_runs.append(request.threads)
            time.sleep(0.01)
            return run_model(feeds)

        executor.run = run_slowly
        return executor

    images = noise(4, 1, 3, 160, 192)
    expected = [run(sample_file, image)["output0"] for image in images]
    monkeypatch.setattr(engine, "open", open_slow_model)
    session = Session(sample_file, provider, threads=2, quick_start=True)
    assert session.concurrent_runs == 2
    with ThreadPoolExecutor(4) as pool:
        while threads_of_runs.count(1) < 8:
            results = pool.map(lambda image: session.run({"images": image})["output0"], images)
            for result, wanted in zip(results, expected, strict=True):
                assert_close(result, wanted, 1e-3)
            assert len(threads_of_runs) < 4000
    time.sleep(0.1)
    session.run({"images": images[0]})
    assert threads_of_runs[0] == threads_of_runs[-1] == 2


@pytest.mark.parametrize("provider", CPU_PROVIDERS)
@pytest.mark.parametrize("is_large", [False, True])
def test_inner_tensors_can_be_exposed(sample, provider, is_large, monkeypatch):
    monkeypatch.setattr(source, "_LARGE_MODEL_VALUES", 0 if is_large else 1 << 30)
    model = dark2onnx.convert(sample)
    inner = next(node.output[0] for node in model.graph.node if node.op_type == "Conv")
    outputs = Session(model, provider, expose=[inner, "output0"]).run({"images": noise(1, 3, 160, 192)})
    assert list(outputs) == ["output0", inner] and outputs[inner].ndim == 4
    assert dark2onnx.verify(model, sample, provider=provider).passed


@pytest.mark.parametrize("provider", CPU_PROVIDERS)
@pytest.mark.parametrize("name", ["model.onnx", "model.ort", "model.xml", "модель 1.onnx", NOT_UTF_8])
def test_a_file_opens_whatever_its_name(sample_file, tmp_path, provider, name):
    (tmp_path / name).write_bytes(sample_file.read_bytes())
    images = noise(1, 3, 160, 192)
    got = Session(tmp_path / name, provider).run({"images": images})
    assert_close(got["output0"], run(sample_file, images)["output0"], 1e-3)


def test_a_model_runs_where_it_was_tuned_or_says_why_not(sample, monkeypatch):
    model = dark2onnx.convert(sample)
    stamp(model, replace(info_of(model), tuning=Tuning(provider="tensorrt", threads=3)))
    for provider in providers.all_providers():
        if provider.is_gpu:
            monkeypatch.setattr(provider, "missing", lambda device: ["a card"])
    session = Session(model)
    assert (session.provider, session.threads, Session(model, threads=1).threads) == ("cpu", 3, 1)
    assert session.notes == ["this model was tuned for tensorrt, and may be slower on cpu. Missing: a card"]

    def fail(request):
        raise RuntimeError(f"/src/call.cc:154 void onnxruntime::Call(int) [with T = {'x' * 900}] the cause {'y' * 900}")

    monkeypatch.setattr(providers.provider_named("tensorrt"), "missing", lambda device: [])
    monkeypatch.setattr(providers.provider_named("tensorrt"), "open", fail)
    (note,) = Session(model).notes
    assert note.startswith("could not load the model on tensorrt: the cause y") and len(note) < 700


@pytest.mark.parametrize(
    ("models", "options"), [("m.onnx", {}), ([], {}), ([1], {}), (None, {"size": "dynamic"}), (None, {"batch": 2})]
)
def test_bench_refuses_bad_arguments(sample_file, models, options):
    with pytest.raises(OptionError):
        dark2onnx.bench([sample_file] if models is None else models, **options)


def test_bench_takes_any_batch_for_a_gpu_tuning(sample, tmp_path):
    dark2onnx.save(dark2onnx.convert(sample, tune="cuda"), tmp_path / "m.onnx")
    (timing,) = dark2onnx.bench([tmp_path / "m.onnx"], provider="cpu", batch=3, rounds=1)
    assert timing.batch == 3


@pytest.mark.parametrize(
    ("platform", "driver_version", "has_gpu_build"),
    [(("linux", "aarch64"), 12060, False), (("linux", "aarch64"), 12060, True), (("linux", "aarch64"), 13000, True),
     (("darwin", "arm64"), None, False), (("darwin", "x86_64"), None, False), (("win32", "ARM64"), None, False)],
)  # fmt: skip
def test_advice_names_only_extras_that_the_platform_has(monkeypatch, platform, driver_version, has_gpu_build):
    offered = [ort.CPU, *[driver.CUDA] * has_gpu_build]
    runtime = SimpleNamespace(get_available_providers=lambda: offered, cuda_version="13.0", preload_dlls=lambda: None)
    monkeypatch.setattr(ort, "onnxruntime", lambda: runtime)
    monkeypatch.setattr(extras, "this_platform", lambda: platform)
    monkeypatch.setattr(driver, "gpus", lambda: [driver.Gpu("Orin", (8, 7), driver_version)] if driver_version else [])
    monkeypatch.setattr(metadata, "version", lambda name: "13" if name == "cuda-bindings" and driver_version else None)
    advice = {provider.name: "; ".join(provider.missing()) for provider in providers.all_providers()}
    for extra in re.findall(r"dark2onnx\[([\w-]+)]", str(advice)):
        assert platform in extras.PLATFORMS[extra]
    assert "TensorRT provider" in advice["tensorrt"]
    if driver_version == 12060:  # JetPack 6, where the extra gpu would install and not run
        assert "trtexec" in advice["cuda"] and "dark2onnx[" not in advice["cuda"]


def test_the_runtime_is_loaded_with_its_telemetry_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(ort, "import_module", lambda name: os.environ["ORT_DISABLE_TELEMETRY"])
    assert ort.onnxruntime.__wrapped__() == "1"
    assert "ORT_DISABLE_TELEMETRY" not in os.environ


def test_verify_on_tensorrt_for_rtx_leaves_tf32_as_it_found_it(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    with providers.provider_named("tensorrt-rtx").opening(SimpleNamespace(allows_tf32=False)):
        assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == "1"


def test_both_runtime_wheels_at_once(monkeypatch):
    monkeypatch.setattr(ort, "installed_version", lambda package: "1.32")
    with pytest.raises(ProviderError, match="pip uninstall"):
        ort.onnxruntime.__wrapped__()


def test_without_a_runtime_convert_works_and_verify_names_the_extra(tmp_path):
    program = [sys.executable, "-c", "import sys; sys.modules['onnxruntime'] = None; import dark2onnx.__main__"]
    subprocess.run([*program, "convert", SAMPLE, "--tune", "cpu", "-o", tmp_path / "m.onnx"], check=True)
    verify = [*program, "verify", tmp_path / "m.onnx", SAMPLE]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert done.returncode == 2 and "dark2onnx[cpu]" in done.stderr
    if not providers.missing_for("openvino"):
        subprocess.run([*verify, "--provider", "openvino"], check=True)
