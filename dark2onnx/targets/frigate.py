"""A model folder for Frigate's ONNX detector, and the lines to add to its config."""

from collections.abc import Iterator
from math import isqrt
from pathlib import PurePosixPath

from dark2onnx.base.shell import quote
from dark2onnx.base.spelling import named
from dark2onnx.ir.rules import OBJECTNESS
from dark2onnx.targets.job import Contents, Job, text_file, unsuited
from dark2onnx.targets.options import BundleOptions, absolute_remote_path

OPTIONS = ("container_path",)

_NAME = "Frigate"
_HIGHEST_OPSET = 18
# Not config.yml, so that a bundle written into Frigate's own folder cannot replace the user's.
_CONFIG = "frigate-model.yml"


def contents(job: Job, options: BundleOptions) -> Contents:
    info = job.info
    job.check_is_picture_detector(_NAME, [3])
    if info.output_kind != "candidates":
        raise unsuited(_NAME, "it has no decoder for a network that gives ranked detections")
    if OBJECTNESS in info.outputs:
        raise unsuited(_NAME, "a tree detector's scores mean nothing without its second output")
    job.demand(_NAME, dict(_changes(job)))
    usual = f"/config/model_cache/{job.folder.resolve().name}"
    home = PurePosixPath(options.container_path or absolute_remote_path(named("container_path"), usual))
    labels = job.labels(_NAME)
    is_float = info.plan.input == "float"
    config = [
        "detectors:",
        "  onnx:",
        "    type: onnx",
        # On NVIDIA, Frigate captures a CUDA graph, and fails to load a model that has any node on the CPU.
        *(["    device: CPU"] if job.is_unsigned_int8 else []),
        "model:",
        "  model_type: yolo-generic",
        f"  path: {_quoted(str(home / 'model.onnx'))}",
        f"  labelmap_path: {_quoted(str(home / 'labels.txt'))}",
        f"  width: {info.size[0]}",
        f"  height: {info.size[1]}",
        f"  input_tensor: {'nchw' if is_float else 'nhwc'}",
        f"  input_dtype: {'float' if is_float else 'int'}",
        "  input_pixel_format: rgb",
        "objects:",
        "  # Frigate reports only these. Its default is person alone.",
        "  track:",
        *(f"    - {_quoted(name)}" for name in dict.fromkeys(labels)),
    ]
    files = {
        "model.onnx": job.model.SerializeToString(),
        # Numbered, because Frigate takes a first name such as "30 zone" for a number and a name.
        "labels.txt": text_file(f"{index} {name}" for index, name in enumerate(labels)),
        _CONFIG: text_file(config),
    }
    next_step = f"put {quote(job.folder)} at {quote(home)} in Frigate's container, and merge {_CONFIG} into its config"
    return Contents(files, "model.onnx", list(_notes(job)), next_step)


def _changes(job: Job) -> Iterator[tuple[str, str]]:
    info = job.info
    plan = job.info.plan
    has_candidates = any(output.measure == "candidates" for output in info.layout.outputs)
    if not has_candidates:
        yield named("layout", "default"), "it reads centres, sizes and a score per class"
    if plan.input == "picture":
        yield named("input", "uint8"), "it resizes pictures itself"
    if plan.batch != 1:
        yield named("batch", 1), "it sends one picture at a time, and on CUDA needs fixed shapes"
    if plan.opset > _HIGHEST_OPSET:
        yield (
            named("opset", 17),
            f"its ONNX Runtime lacks CUDA kernels for opsets above {_HIGHEST_OPSET}, and then fails to load",
        )
    count = job.outputs[0].shape[-1]
    rows = 4 + len(info.names)
    if info.dynamic_size:
        yield named("size", info.size), "it needs a fixed size"
    elif has_candidates and isinstance(count, int) and count <= rows:
        factor = isqrt(rows // count) + 1  # candidates grow with the area
        reason = f"it takes the longer axis for the boxes, and there are {count} boxes of {rows} values"
        yield named("size", (info.size[0] * factor, info.size[1] * factor)), reason


def _quoted(text: str) -> str:
    """Always in quotes: bare, YAML reads names such as `null` and `007` as other things."""
    safe = (char if char.isprintable() and char not in '"\\' else f"\\U{ord(char):08x}" for char in text)
    return f'"{"".join(safe)}"'


def _notes(job: Job) -> Iterator[str]:
    if job.is_unsigned_int8:
        yield (
            "this INT8 model is for a CPU, so the config keeps it there. "
            f"For a GPU, convert with `{named('precision', 'fp16')}`"
        )
    width, height = job.info.size
    if width != height:
        side = max(width, height)
        yield (
            f"Frigate cuts square regions from a frame, and will stretch them to {width}×{height}. "
            f"To keep their proportions, convert with `{named('size', (side, side))}`"
        )
