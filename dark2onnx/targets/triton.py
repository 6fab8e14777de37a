"""A model repository for Triton Inference Server's ONNX Runtime backend."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import PurePosixPath

from google.protobuf.text_encoding import CEscape

from dark2onnx.base.errors import ModelError, OptionError
from dark2onnx.model.metadata import ultralytics_keys
from dark2onnx.model.shape_profile import BOUNDS, ShapeProfile, usual_shapes
from dark2onnx.model.tensors import TensorSpec
from dark2onnx.targets.planning import Job, Plan, check_path, text_file

_USUAL_BATCH = 8
_TYPES = {"float32": "TYPE_FP32", "uint8": "TYPE_UINT8"}
_DEVICES = {"cpu": "KIND_CPU", "cuda": "KIND_GPU", "tensorrt": "KIND_GPU"}


def plan(job: Job, batch: int | None = None, name: str | None = None, engine_cache: str | None = None) -> Plan:
    options = job.info.options
    name = job.stem if name is None else name
    # It becomes a folder and part of every request's URL.
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII):
        raise OptionError(f"{name!r} cannot name a Triton model. Give a --name of ASCII letters, digits, _, - and .")
    if engine_cache is not None and options.tune != "tensorrt":
        raise OptionError("--engine-cache is for a model converted with `--tune tensorrt`")
    data, largest = job.model.SerializeToString(), job.batch(batch, _USUAL_BATCH)
    is_batched = options.batch == "dynamic"
    config = [f"name: {_quoted(name)}", 'backend: "onnxruntime"', f"max_batch_size: {largest if is_batched else 0}"]
    config += _tensors(job, is_batched)
    if is_batched:
        config.append("dynamic_batching { max_queue_delay_microseconds: 100 }")
    if options.tune in _DEVICES:
        config.append(f"instance_group {{ kind: {_DEVICES[options.tune]} }}")
    if options.tune == "tensorrt":
        cache = check_path("engine-cache", "/var/tmp" if engine_cache is None else engine_cache, absolute=True)
        config += _accelerator(job, data, largest, cache)
    for key, value in _client_facts(job).items():
        config.append(f"parameters {{ key: {_quoted(key)} value {{ string_value: {_quoted(value)} }} }}")
    model_file = f"{name}/1/model.onnx"
    files = {model_file: data, f"{name}/config.pbtxt": text_file(config)}
    if job.info.names:
        files[f"{name}/labels.txt"] = text_file(job.labels("Triton"))
    serve = shlex.join(["tritonserver", f"--model-repository={job.folder.absolute()}"])
    # Triton serves the highest version.
    return Plan(files, model_file, list(_notes(job)), serve, rivals=f"{name}/[1-9]*/model.onnx")


def _quoted(text: str) -> str:
    return f'"{CEscape(text.encode(), as_utf8=False)}"'


def _tensors(job: Job, is_batched: bool) -> Iterator[str]:
    def fields(tensor: TensorSpec) -> str:
        dims = [dim if isinstance(dim, int) else -1 for dim in tensor.shape[is_batched:]]
        return f"name: {_quoted(tensor.name)} data_type: {_TYPES[tensor.dtype.name]} dims: {dims}"

    for tensor in job.inputs:
        yield f"input {{ {fields(tensor)} }}"
    for role, tensor in zip(job.info.outputs, job.outputs, strict=True):
        # Triton labels an output by flat index, which means a class only in a classifier's.
        is_classes = job.info.task == "classify" and role == "output0" and job.info.names
        labels = ' label_filename: "labels.txt"' if is_classes else ""
        yield f"output {{ {fields(tensor)}{labels} }}"


def _accelerator(job: Job, data: bytes, batch: int, cache: str) -> list[str]:
    # FP32 sets no precision flag, so TensorRT obeys the graph. FP16 would let it decode boxes in float16 too.
    settings = {"precision_mode": "FP32", **_profile(job, batch)}
    # ONNX Runtime knows an engine by the graph's names, not its weights: a retrained model must not meet an old one.
    key = hashlib.sha256(hashlib.sha256(data).digest() + repr(settings).encode()).hexdigest()[:24]
    settings |= {
        "trt_engine_cache_enable": "true",
        "trt_engine_cache_path": str(PurePosixPath(cache, f"dark2onnx-{key}")),
    }
    return [
        "optimization { execution_accelerators { gpu_execution_accelerator {",
        '  name: "tensorrt"',
        *(f"  parameters {{ key: {_quoted(key)} value: {_quoted(value)} }}" for key, value in settings.items()),
        "} } }",
    ]


def _profile(job: Job, batch: int) -> dict[str, str]:
    """One engine for every shape. Without this, each new batch size stops the server to build another."""
    if all(tensor.is_fixed for tensor in job.inputs):
        return {}
    if set(job.inputs[0].name) & set(",:"):
        raise ModelError(
            f"TensorRT's shape profile cannot hold the input name {job.inputs[0].name!r}. "
            "Convert it again with `--input-name images`, keeping your other options"
        )
    usual = usual_shapes(job.inputs, job.info, {"batch": batch})
    assert usual
    profile = ShapeProfile.around(job.inputs, job.info, usual)
    return {f"trt_profile_{bound}_shapes": profile.text(bound) for bound in BOUNDS}


def _client_facts(job: Job) -> dict[str, str]:
    """Triton neither resizes nor suppresses, so a client reads from the config how to."""
    info, options = job.info, job.info.options
    facts = {}
    if len(info.input_shape) == 3:
        resize = asdict(info.resize) | {"size": info.size, "input": options.input}
        facts["dark2onnx.resize"] = json.dumps(resize)
    if info.task == "detect":
        thresholds = {"score_threshold": options.score_threshold, "iou_threshold": options.iou_threshold}
        facts["dark2onnx.nms"] = json.dumps(asdict(info.nms) | thresholds | {"layout": options.layout})
    stored = ultralytics_keys(info)
    if stored and options.input == "float" and info.layout.suits_ultralytics:
        facts["metadata"] = repr(stored)  # Ultralytics reads this in place of the file's own
    return facts


def _notes(job: Job) -> Iterator[str]:
    if job.info.options.batch != "dynamic":
        yield "this model's batch is fixed, so Triton cannot join requests. For that, convert with `--batch dynamic`"
    if len(job.inputs) > 1:
        yield "this model is recurrent: the client sends zeros as each state_<k>, and from then on state_<k>_out"
