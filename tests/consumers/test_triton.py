"""Triton's own config schema, and its server with a stand-in for the ONNX Runtime backend."""

import ast
import json
from dataclasses import replace

import numpy as np
import pytest
from environments import RUNNERS, python_of, run
from servers import triton
from subjects import SOURCES, VARIANTS, subject_of

import dark2onnx
from dark2onnx.targets import bundle

# Those tuned for a GPU ask Triton for one.
SERVED = {name: options for name, options in VARIANTS.items() if options.get("tune") != "cuda"}
SERVED["batch-dynamic-uint8-nms"] = {"batch": "dynamic", "input": "uint8", "layout": "nms"}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    for source in SOURCES:
        for variant, options in SERVED.items():
            model = subject_of(source).write(folder / f"{source}-{variant}.onnx", **options)
            bundle(model, target="triton", output=folder / "repository", overwrite=True)
    with triton(folder / "repository", folder) as served_at:
        yield served_at


def infer(address, name, feeds, folder):
    np.save(folder / "feeds.npy", feeds)
    done = run(python_of("triton"), RUNNERS / "triton_client.py", address, name, "feeds.npy", "output.npy", cwd=folder)
    return np.load(folder / "output.npy"), json.loads(done.stdout)


def parsed(model, folder, **options):
    bundle(model, target="triton", output=folder / "repository", **options)
    config = folder / "repository/model/config.pbtxt"
    return json.loads(run(python_of("triton"), RUNNERS / "triton_schema.py", config, cwd=folder).stdout)


@pytest.mark.parametrize("variant", SERVED)
@pytest.mark.parametrize("source", SOURCES)
def test_served_bundle_agrees_with_the_oracle(source, variant, address, tmp_path):
    subject, options = subject_of(source), SERVED[variant]
    feeds = subject.feeds(**options)
    output, statistics = infer(address, f"{source}-{variant}", feeds, tmp_path)
    subject.check(output, **options)
    assert feeds.shape[1] in [item["batch_size"] for item in statistics["batch_stats"]]


def test_requests_at_once_each_get_their_own_answer(shapes, address, tmp_path):
    output, _ = infer(address, "shapes-batch-dynamic", np.tile(shapes.feeds(), (8, 1, 1, 1, 1)), tmp_path)
    for part in np.split(output, 8):
        shapes.check(part)


def test_tensorrt_config_fits_the_schema(shapes, tmp_path):
    model = dark2onnx.convert(shapes.network, tune="tensorrt", batch="dynamic")
    config = parsed(model, tmp_path, batch=16, engine_cache='/engines/"é" \\')
    assert (config["max_batch_size"], config["instance_group"]) == (16, [{"kind": "KIND_GPU"}])
    assert "dynamic_batching" in config
    (accelerator,) = config["optimization"]["execution_accelerators"]["gpu_execution_accelerator"]
    assert accelerator["name"] == "tensorrt"
    assert accelerator["parameters"].pop("trt_engine_cache_path").startswith('/engines/"é" \\/dark2onnx-')
    assert accelerator["parameters"] == {
        "precision_mode": "FP32",
        "trt_engine_cache_enable": "true",
        "trt_profile_min_shapes": "images:1x3x160x192",
        "trt_profile_opt_shapes": "images:16x3x160x192",
        "trt_profile_max_shapes": "images:16x3x160x192",
    }


def test_odd_names_survive_the_schema(shapes, tmp_path):
    names, fed, given = ('a "b"', "c\\n'd", "猫 } #"), 'in" } \\', "出力\\x41"
    model = dark2onnx.convert(replace(shapes.network, names=names), input_name=fed, output_names=[given])
    config = parsed(model, tmp_path)
    assert (config["input"][0]["name"], config["output"][0]["name"]) == (fed, given)
    metadata = ast.literal_eval(config["parameters"]["metadata"]["string_value"])
    assert ast.literal_eval(metadata["names"]) == dict(enumerate(names))
