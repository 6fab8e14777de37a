"""Holds a model's metadata against its graph. Other tools copy the metadata unchanged when they edit a graph."""

from collections.abc import Sequence
from math import prod

import onnx

from dark2onnx.base.errors import ModelError
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.tensors import TensorSpec, inputs_of, outputs_of


def check_against_graph(model: onnx.ModelProto, info: ModelInfo) -> None:
    """A free dimension agrees with any length, and outputs are found by name."""
    plan = info.plan
    declared = {tensor.name: tensor for tensor in (*inputs_of(model), *outputs_of(model))}
    if missing := {plan.input_name, *info.outputs.values()} - declared.keys():
        raise ModelError(
            f"this model no longer has {', '.join(sorted(missing))}: another tool changed it after convert"
        )
    channels, *sides = info.input_shape
    free_sides = [None] * len(sides) if _has_free_size(info) else sides
    fed_shape = [channels, *free_sides] if plan.input == "float" else [*free_sides, channels]
    fed = declared[plan.input_name]
    if (fed.dtype.kind == "f") != (plan.input == "float") or not _ends_with(fed, [plan.batch, *fed_shape]):
        raise _changed(f"the input {fed}")
    classes = len(info.names)
    if info.task == "classify":
        scores = declared[info.outputs["output0"]]
        fixed = [length for length in scores.shape[1:] if isinstance(length, int)]
        if fixed and len(fixed) == len(scores.shape[1:]) and prod(fixed) != classes:
            raise _changed(f"the output {scores}, with {classes} class names")
    lengths = {"1": 1, "4": 4, "6": 6, "C": classes, "4+C": 4 + classes, "5+C": 5 + classes}
    for role, output in info.layout.by_role(len(info.heads)).items():
        expected = [lengths.get(dim) for dim in output.shape.strip("[]").split(", ")]
        if role in info.outputs and not _ends_with(declared[info.outputs[role]], expected):
            found = declared[info.outputs[role]]
            raise _changed(f"the output {found}, as the layout {info.layout.name} with {classes} class names")


def check_unchanged_interface(model: onnx.ModelProto, info: ModelInfo) -> None:
    """What a server's config also depends on: which dimensions are free, and the order of the outputs."""
    fed = inputs_of(model)[0]
    batch_is_free, *others_are_free = (isinstance(dim, str) for dim in fed.shape)
    if batch_is_free != (info.plan.batch == "dynamic") or any(others_are_free) != _has_free_size(info):
        raise _changed(f"the input {fed}")
    if [value.name for value in model.graph.output] != list(info.outputs.values()):
        raise _changed("its outputs")


def _has_free_size(info: ModelInfo) -> bool:
    return info.dynamic_size or info.plan.input == "picture"


def _ends_with(tensor: TensorSpec, expected: Sequence[object]) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(expected), strict=False)
    return all(got == want for got, want in pairs if isinstance(got, int) and isinstance(want, int))


def _changed(what: str) -> ModelError:
    return ModelError(
        f"this model's metadata does not describe {what}: its inputs, outputs or metadata were changed after convert "
        "wrote it. Convert it again"
    )
