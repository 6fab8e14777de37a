"""ONNX Runtime's CUDA provider."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import OpenRequest, installed_version
from dark2onnx.runtime.nvidia import driver
from dark2onnx.runtime.nvidia.runner import NvidiaProvider, SessionPlan, Setup

# cuDNN adds the bias inside the convolution only with both of these.
CHANNELS_LAST = {"prefer_nhwc": "1", "fuse_conv_bias": "1"}


class Cuda(NvidiaProvider):
    name = "cuda"
    tune = "cuda"
    rewrites = ("merge_linear_convs", "merge_sibling_convs")
    precision_forms = {"fp16": "to_float16"}
    needs_shape_profile = False

    def missing(self, device: int = 0) -> list[str]:
        return driver.missing(device, "gpu")

    def is_expected(self) -> bool:
        return bool(driver.gpus() and installed_version("onnxruntime-gpu"))

    def setups(self, request: OpenRequest, plan: SessionPlan) -> Sequence[Setup]:
        options = {
            "device_id": str(request.device),
            "use_tf32": str(int(not request.exact)),
            "enable_cuda_graph": str(int(plan.cuda_graph)),
            # The search is repeated for each new shape, and pays only over many runs.
            "cudnn_conv_algo_search": "EXHAUSTIVE" if plan.fixed and not request.exact else "HEURISTIC",
        }
        variants: dict[tuple[str, ...], dict[str, str]] = {(): {}}
        if plan.fixed:
            # With every length known, the arithmetic on shapes folds away, and leaves nothing to the CPU.
            lengths = {
                dim: length
                for tensor in request.inputs
                for dim, length in zip(tensor.shape, plan.fixed[tensor.name], strict=False)
                if isinstance(dim, str)
            }
            request = replace(request, dims={**request.dims, **lengths})
            variants["channels-last", "fused bias"] = CHANNELS_LAST
        return [
            Setup(features, partial(ort.OrtSession, request, [(driver.CUDA, options | more)]))
            for features, more in variants.items()
        ]


PROVIDER = Cuda()
