"""A script that builds a strongly typed TensorRT engine, on the machine that will run it.

Only such an engine obeys a model's Casts and Q/DQ pairs. A weakly typed one either computes everything in float32, or
is free to decode boxes in float16 too.
"""

import shlex
from collections.abc import Sequence

from dark2onnx.base.errors import ModelError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.model.shape_profile import BOUNDS, ShapeProfile, usual_shapes
from dark2onnx.targets.job import Job, text_file

SCRIPT = "build_engine.sh"


def shape_profile(job: Job, batch: int, size: Size | None = None) -> dict[str, str]:
    """The shapes for each of TensorRT's bounds, or nothing if all are fixed. `size` is the largest."""
    if all(tensor.is_fixed for tensor in job.inputs):
        return {}
    if set(job.inputs[0].name) & set(",:'"):
        raise ModelError(
            f"TensorRT's shape profile cannot hold the input name {job.inputs[0].name!r}. "
            f"Convert it again with `{named('input_name', 'images')}`, keeping your other options"
        )
    sides = {"width": size[0], "height": size[1]} if size else {}
    usual = usual_shapes(job.inputs, job.info, {"batch": batch, **sides})
    assert usual  # our own models name every free dimension
    profile = ShapeProfile.around(job.inputs, job.info, usual)
    return {bound: profile.text(bound) for bound in BOUNDS}


def script(model: str, engine: str, profile: dict[str, str], more: Sequence[str] = ()) -> bytes:
    """`model` and `engine` are relative to the script."""
    shapes = [f"--{bound}Shapes={text}" for bound, text in profile.items()]
    arguments = [f"--onnx={model}", f"--saveEngine={engine}", "--stronglyTyped", "--skipInference", *shapes, *more]
    return text_file(
        [
            "#!/bin/sh",
            "# Run this where the model will run, and again for another GPU or TensorRT. Needs TensorRT 10 or later.",
            'cd "$(dirname "$0")" || exit',
            'PATH="$PATH:/usr/src/tensorrt/bin"  # where JetPack and the Debian packages keep it',
            f'exec "${{TRTEXEC:-trtexec}}" {shlex.join(arguments)}',
        ]
    )
