"""Recognises another converter's file by its inputs and outputs."""

from dataclasses import replace

import numpy as np
import onnx

from dark2onnx.base.errors import ModelError
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import LayoutName
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.tensors import TensorSpec, inputs_of, outputs_of


def recognise(model: onnx.ModelProto, network: Network) -> ModelInfo:
    """What the metadata would say, had dark2onnx written this model from this network."""
    fed, *others = inputs_of(model)
    if others or fed.dtype.kind != "f" or len(fed.shape) != len(network.input_shape) + 1:
        raise ModelError(f"this model has no dark2onnx metadata, and its input is not one batch of float images: {fed}")
    batch, (height, width) = fed.shape[0], fed.shape[-2:]
    if len(fed.shape) == 4 and isinstance(width, int) and isinstance(height, int):
        network = replace(network.resized((width, height)), dynamic_size=False)
    layout, outputs = _layout(outputs_of(model), network)
    has_halves = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
    plan = BuildPlan(
        layout=layout,
        batch=batch if isinstance(batch, int) else "dynamic",
        precision="fp16" if has_halves or fed.dtype == np.float16 else "fp32",
        input_name=fed.name,
    )
    return replace(ModelInfo.of(network, plan), outputs=outputs)


def _layout(outputs: list[TensorSpec], network: Network) -> tuple[LayoutName, dict[str, str]]:
    names = [output.name for output in outputs]
    if sorted(names) == ["boxes", "confs"] and network.task == "detect":
        return "boxes-confs", {name: name for name in names}
    if len(outputs) == 1 and network.task == "detect" and outputs[0].shape[2:] == (6,):
        return "deepstream", {"output": names[0]}
    if len(outputs) == 1 and (network.task != "detect" or outputs[0].shape[1:2] == (4 + network.classes,)):
        return "default", {"output0": names[0]}
    if len(outputs) == len(network.raw_outputs) and all(len(output.shape) == 4 for output in outputs):
        return "raw", dict(zip(network.raw_outputs, names, strict=True))
    found = "; ".join(f"{output.name} {output}" for output in outputs[:6])
    raise ModelError(f"this model has no dark2onnx metadata, and its outputs are in no known layout: {found}")
