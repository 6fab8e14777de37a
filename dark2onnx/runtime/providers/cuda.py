"""ONNX Runtime's CUDA provider."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import OpenRequest, installed_version
from dark2onnx.runtime.nvidia import driver
from dark2onnx.runtime.nvidia.executor import NvidiaProvider
from dark2onnx.runtime.nvidia.setups import SessionPlan, Setup
from dark2onnx.runtime.workarounds import AVOID_CONV_TRANSPOSE, SPLIT_LONG_CONCATS, Workaround, worked_around

# cuDNN adds the bias inside the convolution only with both of these.
_CHANNELS_LAST = {"prefer_nhwc": "1", "fuse_conv_bias": "1"}


class Cuda(NvidiaProvider):
    name = "cuda"
    tune = "cuda"
    rewrites = ("merge_linear_convs", "merge_sibling_convs")
    precision_forms = {"fp16": "to_float16"}
    needs_shape_profile = False

    def missing(self, device: int = 0) -> list[str]:
        return driver.missing(device, "gpu")

    def is_expected(self) -> bool:
        has_card = driver.gpus() if installed_version("cuda-bindings") else driver.has_driver()
        return bool(has_card and installed_version("onnxruntime-gpu"))

    def version(self) -> object:
        return [installed_version(f"nvidia-cudnn-cu{cuda}") for cuda in (12, 13)]

    def setups(self, request: OpenRequest, plan: SessionPlan) -> Sequence[Setup]:
        options = {
            "device_id": str(request.device),
            "use_tf32": str(int(request.allows_tf32)),
            "enable_cuda_graph": str(int(plan.cuda_graph)),
            # The search is repeated for each new shape, and pays only over many runs.
            "cudnn_conv_algo_search": "EXHAUSTIVE" if plan.fixed else "HEURISTIC",
        }
        if not plan.fixed:
            return [Setup((), partial(_open, request, options))]
        # With every length known, the arithmetic on shapes folds away, and leaves nothing to the CPU.
        lengths = {
            dim: length
            for tensor in request.inputs
            for dim, length in zip(tensor.shape, plan.fixed[tensor.name], strict=False)
            if isinstance(dim, str)
        }
        open_fixed = partial(_open, replace(request, dims={**request.dims, **lengths}))
        open_tuned = partial(open_fixed, options | _CHANNELS_LAST, SPLIT_LONG_CONCATS, AVOID_CONV_TRANSPOSE)
        return [
            Setup((), partial(open_fixed, options, SPLIT_LONG_CONCATS)),
            Setup(("channels-last", "fused bias"), open_tuned),
        ]


def _open(request: OpenRequest, options: ort.Options, *workarounds: Workaround) -> ort.OrtSession:
    return ort.OrtSession(worked_around(request, *workarounds), [(driver.CUDA, options)])


PROVIDER = Cuda()
