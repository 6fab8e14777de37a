"""Provider options and device buffers for NVIDIA GPUs."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from dark2onnx.base.errors import FileError
from dark2onnx.base.types import Array
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.tensors import TensorSpec
from dark2onnx.runtime import providers

LARGEST_BATCH = 32
_LARGEST_PICTURE_SIDE = 4096


def allows_cuda_graph(model: onnx.ModelProto, tensors: Sequence[TensorSpec]) -> bool:
    """A replayed graph repeats the same kernels on the same addresses: no control flow, and no shape may change."""
    constants = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("Loop", "If", "Scan", "NonZero", "NonMaxSuppression"):
            return False
        if node.op_type == "TopK" and not constants.issuperset(node.input[1:]):
            return False
    return all(tensor.is_fixed for tensor in tensors)


def cuda_options(exact: bool, cuda_graph: bool, channels_last: bool) -> dict[str, str]:
    return {
        "use_tf32": str(int(not exact)),
        "enable_cuda_graph": str(int(cuda_graph)),
        "prefer_nhwc": str(int(channels_last)),
        "cudnn_conv_algo_search": "HEURISTIC" if exact else "EXHAUSTIVE",
    }


def shape_profile(inputs: Sequence[TensorSpec], info: ModelInfo | None) -> dict[str, str]:
    """The smallest, usual and largest input shapes, in TensorRT's notation, so that one engine serves them all."""
    if info is None or all(tensor.is_fixed for tensor in inputs):
        return {}
    ranges = {"batch": (1, 8, LARGEST_BATCH)}
    for name, side in zip(("height", "width"), info.input_shape[1:], strict=False):
        smallest = side % info.stride or info.stride
        ranges[name] = (
            (1, side, _LARGEST_PICTURE_SIDE) if info.options.input == "picture" else (smallest, side, 4 * side)
        )
    return {
        f"profile_{bound}_shapes": ",".join(
            f"{tensor.name}:" + "x".join(str(ranges[d][index] if isinstance(d, str) else d) for d in tensor.shape)
            for tensor in inputs
        )
        for index, bound in enumerate(("min", "opt", "max"))
    }


def engine_folder(data: bytes, *conditions: object) -> Path:
    """An engine is only valid for one model, runtime, GPU and set of build options, so each has its own folder."""
    facts = (providers.onnxruntime().__version__, providers.gpu_identity(), *conditions)
    key = hashlib.sha256(hashlib.sha256(data).digest() + repr(facts).encode()).hexdigest()[:24]
    folder = Path(os.environ.get("DARK2ONNX_CACHE") or Path.home() / ".cache" / "dark2onnx") / key
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"{folder}: cannot be created: {error.strerror}. Set DARK2ONNX_CACHE to another place"
        ) from error
    return folder


def tensorrt_options(data: bytes, profile: Mapping[str, str], cuda_graph: bool) -> dict[str, str]:
    """With no precision flag, the provider builds a strongly typed network, which obeys the graph's Casts and Q/DQ.

    `trt_fp16_enable` would let TensorRT decode boxes in float16 too.
    """
    build = {f"trt_{key}": value for key, value in profile.items()}
    conditions = (providers.tensorrt_version(), os.environ.get("NVIDIA_TF32_OVERRIDE"))
    return build | {
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(engine_folder(data, build, *conditions)),
        "trt_timing_cache_enable": "True",
        "trt_timing_cache_path": str(engine_folder(b"", *conditions)),  # layer timings carry over between models
        "trt_cuda_graph_enable": str(cuda_graph),
    }


def tensorrt_rtx_options(data: bytes, profile: Mapping[str, str], cuda_graph: bool) -> dict[str, str]:
    build = {f"nv_{key}": value for key, value in profile.items()}
    plugin = providers.installed_version("onnxruntime-ep-nv-tensorrt-rtx-cu13")
    folder = engine_folder(data, build, plugin, os.environ.get("NVIDIA_TF32_OVERRIDE"))
    return build | {"nv_runtime_cache_path": str(folder), "enable_cuda_graph": str(int(cuda_graph))}


class DeviceBuffers:
    """Inputs and outputs that stay on the device between runs, which saves allocations and lets CUDA graphs replay."""

    def __init__(self, session: Any, outputs: Sequence[TensorSpec], device: str = "cuda") -> None:
        self._session, self._device, self._outputs = session, device, outputs
        self._binding = session.io_binding()
        self._inputs: dict[str, Any] = {}
        self._values = providers.onnxruntime().OrtValue
        self._outputs_are_fixed = all(tensor.is_fixed for tensor in outputs)
        self._fixed_outputs = [
            self._values.ortvalue_from_shape_and_type(list(tensor.shape), tensor.dtype.type, device, 0)
            for tensor in (outputs if self._outputs_are_fixed else ())
        ]
        for tensor, value in zip(outputs, self._fixed_outputs, strict=False):
            self._binding.bind_ortvalue_output(tensor.name, value)

    def upload(self, feeds: Mapping[str, Array]) -> None:
        for name, array in feeds.items():
            if name in self._inputs and tuple(self._inputs[name].shape()) == array.shape:
                self._inputs[name].update_inplace(array)
            else:
                self._inputs[name] = self._values.ortvalue_from_numpy(array.copy(), self._device, 0)
                self._binding.bind_ortvalue_input(name, self._inputs[name])

    def execute(self) -> None:
        if not self._outputs_are_fixed:
            for tensor in self._outputs:  # a buffer from the last run may have another shape
                self._binding.bind_output(tensor.name, self._device)
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()

    def download(self) -> list[Array]:
        return [array.copy() if self._device == "cpu" else array for array in self._binding.copy_outputs_to_cpu()]
