import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, assert_close, noise, run

import dark2onnx
from dark2onnx.base.errors import ProviderError
from dark2onnx.model.tensors import inputs_of
from dark2onnx.runtime import gpu, providers
from dark2onnx.runtime.benchmark import bench
from dark2onnx.runtime.session import Session

GPU_PROVIDERS = ["cuda", "tensorrt", "tensorrt-rtx"]


@pytest.mark.parametrize("provider", GPU_PROVIDERS)
def test_a_named_provider_says_what_is_missing(sample_file, provider, monkeypatch):
    monkeypatch.setattr(providers, "gpu_identity", lambda: None)
    with pytest.raises(ProviderError, match="an NVIDIA GPU"):
        Session(sample_file, provider)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(not providers.missing_for("cuda"), reason="CUDA really works here")
def test_a_provider_that_the_runtime_drops_is_never_reported_as_running(sample_file, monkeypatch):
    monkeypatch.setattr(providers, "missing_for", lambda provider: [])
    with pytest.raises(ProviderError, match="did not start"):
        Session(sample_file, "cuda")
    assert Session(sample_file).provider == "cpu"


def test_the_runtime_is_loaded_with_its_telemetry_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(providers, "import_module", lambda name: os.environ["ORT_DISABLE_TELEMETRY"])
    assert providers.onnxruntime.__wrapped__() == "1"


def test_both_runtime_wheels_at_once(monkeypatch):
    monkeypatch.setattr(providers, "installed_version", lambda package: "1.32")
    with pytest.raises(ProviderError, match="pip uninstall"):
        providers.onnxruntime.__wrapped__()


def test_without_a_runtime_convert_works_and_verify_names_the_extra(tmp_path):
    program = [sys.executable, "-c", "import sys; sys.modules['onnxruntime'] = None; import dark2onnx.__main__"]
    subprocess.run([*program, "convert", SAMPLE, "--tune", "cpu", "-o", tmp_path / "m.onnx"], check=True)
    done = subprocess.run([*program, "verify", tmp_path / "m.onnx", SAMPLE], capture_output=True, text=True)
    assert done.returncode == 2 and "dark2onnx[cpu]" in done.stderr


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Takes the GPU code paths with the CPU provider and host buffers. Gives the options of each session."""
    asked, create = [], Session._create
    monkeypatch.setattr(providers, "missing_for", lambda provider: [])
    monkeypatch.setitem(providers.RUNTIME_NAMES, "cuda", "CPUExecutionProvider")
    monkeypatch.setattr(gpu, "DeviceBuffers", partial(gpu.DeviceBuffers, device="cpu"))
    monkeypatch.setattr(Session, "_create", lambda self, data, options: asked.append(options) or create(self, data, {}))
    return asked


@pytest.mark.parametrize(
    ("options", "graph"),
    [
        ({}, "1"),
        ({"layout": "nms", "max_candidates": 128}, "1"),
        ({"layout": "nms", "tune": "portable"}, "0"),
        ({"batch": "dynamic"}, "0"),
    ],
)
def test_verify_through_reused_buffers_has_tf32_off(sample, pretend_gpu, options, graph):
    assert dark2onnx.verify(dark2onnx.convert(sample, **{"tune": "cuda"} | options), sample, provider="cuda").passed
    assert pretend_gpu[0]["enable_cuda_graph"] == graph
    assert {session["use_tf32"] for session in pretend_gpu} == {"0"}


def test_results_survive_the_next_run(sample_file, pretend_gpu):
    session, x = Session(sample_file, "cuda"), noise(1, 3, 160, 192)
    first = session.run({"images": x})
    session.run({"images": x * 0})
    assert_close(first["output0"], run(sample_file, x)["output0"])
    assert [options["prefer_nhwc"] for options in pretend_gpu[:2]] == ["0", "1"]


def test_bench_on_a_gpu_has_device_time_and_cpu_nodes(sample, tmp_path, pretend_gpu):
    dark2onnx.save(dark2onnx.convert(sample, batch="dynamic"), tmp_path / "m.onnx")
    (timing,) = bench([tmp_path / "m.onnx"], provider="cuda", batch=2, rounds=2)
    assert timing.device_milliseconds and timing.cpu_nodes and "CUDA graph" in timing.features


def test_tensorrt_profiles_and_cache_keys(sample, tmp_path, monkeypatch):
    monkeypatch.setenv("DARK2ONNX_CACHE", str(tmp_path))
    model = dark2onnx.convert(sample, batch="dynamic")
    profile = gpu.shape_profile(inputs_of(model), Session(model, "cpu").info)
    assert list(profile.values()) == [f"images:{batch}x3x160x192" for batch in (1, 8, 32)]

    def folder(data=b"model", shapes=profile):
        return gpu.tensorrt_options(data, shapes, False)["trt_engine_cache_path"]

    folders = [folder(), folder(data=b"other"), folder(shapes={})]
    assert folder() == folders[0]
    monkeypatch.setattr(providers, "gpu_identity", lambda: "another card")
    assert len({*folders, folder()}) == 4
    assert not {"trt_fp16_enable", "trt_int8_enable"} & gpu.tensorrt_options(b"", {}, False).keys()


@pytest.mark.gpu
@pytest.mark.parametrize("provider", GPU_PROVIDERS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("options", [{}, {"layout": "nms", "input": "uint8"}, {"batch": "dynamic"}])
def test_on_a_real_gpu(sample, provider, precision, options):
    model = dark2onnx.convert(sample, tune=provider.removesuffix("-rtx"), precision=precision, **options)
    report = dark2onnx.verify(model, sample, provider=provider)
    assert report.passed and report.provider == provider
    assert Session(model, provider).cpu_nodes() == []
    counts = [
        [len(result) for result in dark2onnx.Detector(model, provider=name).detect(PICTURES)]
        for name in (provider, "cpu")
    ]
    assert np.array_equal(*counts)
