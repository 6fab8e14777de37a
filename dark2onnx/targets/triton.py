"""A model repository for Triton Inference Server."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import PurePosixPath

from google.protobuf.text_encoding import CEscape

from dark2onnx.base import shell
from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.base.values import parse_size
from dark2onnx.model.layouts import TRUNCATED
from dark2onnx.model.metadata import ultralytics_keys
from dark2onnx.model.tensors import TensorSpec
from dark2onnx.runtime.providers import made_for, provider_named
from dark2onnx.targets import trtexec
from dark2onnx.targets.job import Contents, Job, text_file
from dark2onnx.targets.options import BundleOptions, triton_name

OPTIONS = ("batch", "name", "size", "engine_cache")

_USUAL_BATCH = 8
_TYPES = {"float32": "TYPE_FP32", "uint8": "TYPE_UINT8"}


def contents(job: Job, options: BundleOptions) -> Contents:
    converted = job.info.plan
    name = options.name or triton_name(named("name"), job.stem)
    providers = list(map(provider_named, made_for(job.info)))
    on_tensorrt = any(provider.tune == "tensorrt" for provider in providers)
    if not on_tensorrt and (unused := options.given() & {"engine_cache", "size"}):
        raise OptionError(f"{named(min(unused))} is for a model converted with `{named('tune', 'tensorrt')}`")
    model_file = f"{name}/1/model.onnx"
    largest = converted.checked_batch(options.batch, _USUAL_BATCH)
    files = {model_file: job.model.SerializeToString()}
    next_step = shell.join(["tritonserver", f"--model-repository={job.folder.absolute()}"])

    backend = ['backend: "onnxruntime"']
    if on_tensorrt:
        profile = trtexec.shape_profile(job, largest, _largest_size(job, options))
        cache = PurePosixPath(options.engine_cache or "/var/tmp")
        # Triton never compares an engine with the weights, so a retrained model must not meet an old one.
        key = hashlib.sha256(hashlib.sha256(files[model_file]).digest() + repr(profile).encode()).hexdigest()[:24]
        if converted.number_format.is_reduced:
            # ONNX Runtime's backend has no setting that gives a strongly typed engine in every version.
            engine = f"model-{key}.plan"
            script = f"{name}/{trtexec.SCRIPT}"
            timings = f"--timingCacheFile={cache / 'dark2onnx.timings'}"
            files[script] = trtexec.script("1/model.onnx", f"1/{engine}", profile, [timings])
            backend = ['backend: "tensorrt"', f"default_model_filename: {_quoted(engine)}"]
            next_step = f"{shell.join(['sh', job.folder.absolute() / script])} && {next_step}"
        else:
            backend += _accelerator(profile, cache / f"dark2onnx-{key}")

    is_batched = converted.batch == "dynamic"
    config = [f"name: {_quoted(name)}", *backend, f"max_batch_size: {largest if is_batched else 0}"]
    config += _tensors(job, is_batched)
    if is_batched:
        config.append("dynamic_batching { max_queue_delay_microseconds: 100 }")
    if any(provider.is_gpu for provider in providers):
        config.append("instance_group { kind: KIND_GPU }")
    elif providers or converted.provider == "cpu" or job.is_unsigned_int8:
        config.append("instance_group { kind: KIND_CPU }")
    for fact, value in _client_facts(job).items():
        config.append(f"parameters {{ key: {_quoted(fact)} value {{ string_value: {_quoted(value)} }} }}")
    files[f"{name}/config.pbtxt"] = text_file(config)
    if job.info.names:
        files[f"{name}/labels.txt"] = text_file(job.labels("Triton"))
    # Triton serves the highest version.
    return Contents(files, model_file, list(_notes(job)), next_step, overriding=f"{name}/[1-9]*/model.onnx")


def _largest_size(job: Job, options: BundleOptions) -> Size | None:
    size = parse_size(options.size)
    if size == "dynamic":
        raise OptionError(f"{named('size')} is the largest size to serve, as WxH")
    return size if size is None or job.info.plan.input == "picture" else job.info.checked_size(size)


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


def _accelerator(profile: dict[str, str], cache: PurePosixPath) -> list[str]:
    """For float32. Without a profile, each new batch size stops the server to build another engine."""
    settings = {
        "precision_mode": "FP32",
        **{f"trt_profile_{bound}_shapes": shapes for bound, shapes in profile.items()},
        "trt_engine_cache_enable": "true",
        "trt_engine_cache_path": str(cache),
    }
    return [
        "optimization { execution_accelerators { gpu_execution_accelerator {",
        '  name: "tensorrt"',
        *(f"  parameters {{ key: {_quoted(key)} value: {_quoted(value)} }}" for key, value in settings.items()),
        "} } }",
    ]


def _client_facts(job: Job) -> dict[str, str]:
    """Triton neither resizes nor suppresses, so a client reads from the config how to."""
    info = job.info
    plan = job.info.plan
    facts = {}
    if len(info.input_shape) == 3:
        resize = asdict(info.resize) | {"size": info.size, "input": plan.input}
        facts["dark2onnx.resize"] = json.dumps(resize)
    if info.task == "detect":
        thresholds = {"score_threshold": plan.score_threshold, "iou_threshold": plan.iou_threshold}
        facts["dark2onnx.nms"] = json.dumps(asdict(info.nms) | thresholds | {"layout": plan.layout})
    stored = ultralytics_keys(info)
    if stored and plan.input == "float" and info.layout.suits_ultralytics:
        facts["metadata"] = repr(stored)  # Ultralytics reads this in place of the file's own
    return facts


def _notes(job: Job) -> Iterator[str]:
    if job.info.plan.batch != "dynamic":
        yield (
            "this model's batch is fixed, so Triton cannot join requests. "
            f"For that, convert with `{named('batch', 'dynamic')}`"
        )
    if len(job.inputs) > 1:
        yield "this model is recurrent: the client sends zeros as each state_<k>, and from then on state_<k>_out"
    if TRUNCATED in job.info.outputs:
        yield f"a client should also read `{TRUNCATED}`, which is 0 unless the model's NMS ran out of room"
    yield from job.nms_notes()
