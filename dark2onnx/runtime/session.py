"""A model loaded into ONNX Runtime, on the provider that was asked for or not at all."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dark2onnx.base.errors import ModelError, ProviderError
from dark2onnx.base.types import Array
from dark2onnx.base.values import whole_number
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.tensors import TensorSpec, inputs_of, outputs_of
from dark2onnx.runtime import gpu, providers
from dark2onnx.runtime.providers import RUNTIME_NAMES


class Session:
    """`exact` turns TF32 off. `dims` fixes named dimensions. `expose` adds inner tensors to the outputs."""

    def __init__(
        self,
        model: Model,
        provider: ProviderName | None = None,
        *,
        threads: int | None = None,
        exact: bool = False,
        dims: Mapping[str, int] | None = None,
        expose: Sequence[str] = (),
        profile_prefix: Path | None = None,
    ) -> None:
        proto = read_model(model)
        self.info = info_of(proto) if is_ours(proto) else None
        self._threads = None if threads is None else whole_number("threads", threads, 1, 1024)
        self._exact, self._dims, self._profile_prefix = exact, dims or {}, profile_prefix
        self.inputs = [tensor.with_dims(self._dims) for tensor in inputs_of(proto)]
        # Protobuf merges messages that are joined end to end, so this adds outputs without copying the model.
        extra = onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in expose]))
        data = proto.SerializeToString() + extra.SerializeToString()
        self._declared_outputs = outputs_of(proto) + outputs_of(extra)
        self._buffers: gpu.DeviceBuffers | None = None
        self.features: list[str] = []  # how a GPU session is set up
        *preferred, last = providers.providers_to_try(provider, self.info.options.tune if self.info else None)
        for candidate in preferred:
            with suppress(ProviderError):
                self._open(candidate, proto, data)
                break
        else:
            self._open(last, proto, data)
        self.output_names = [output.name for output in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        arrays = {tensor.name: np.ascontiguousarray(feeds[tensor.name], tensor.dtype) for tensor in self.inputs}
        try:
            if self._buffers is None:
                results = self._session.run(None, arrays)
            else:
                self._buffers.upload(arrays)
                self._buffers.execute()
                results = self._buffers.download()
        except Exception as error:  # the runtime's exceptions have no common base
            raise ModelError(f"ONNX Runtime could not run the model: {_gist(error)}") from error
        return dict(zip(self.output_names, results, strict=True))

    def rerun_on_device(self) -> None:
        """Repeat the last run without copying anything to or from the GPU."""
        if self._buffers is None:
            raise ProviderError("this session is not on a GPU")
        self._buffers.execute()

    def cpu_nodes(self) -> list[str]:
        """The nodes of a GPU session that ONNX Runtime placed on the CPU."""
        parts = self._session.get_provider_graph_assignment_info() if self.provider != "cpu" else []
        on_cpu = [node for part in parts if part.ep_name == RUNTIME_NAMES["cpu"] for node in part.get_nodes()]
        return [f"{node.name} ({node.op_type})" for node in on_cpu]

    def end_profiling(self) -> Path:
        return Path(self._session.end_profiling())

    def _open(self, provider: ProviderName, proto: onnx.ModelProto, data: bytes) -> None:
        self.provider = provider
        if provider == "cpu":
            self._session, self._buffers, self.features = self._create(data, {}), None, []
            return
        providers.preload_cuda()
        if self._exact and provider != "cuda":
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the TensorRT providers have no option for it
        # The outputs of a model with a dynamic batch leave their first dimension unnamed.
        batch = {"?": self._dims["batch"]} if "batch" in self._dims and self.info and not self.info.dynamic_size else {}
        outputs = [tensor.with_dims({**self._dims, **batch}) for tensor in self._declared_outputs]
        if gpu.allows_cuda_graph(proto, [*self.inputs, *outputs]) and not self._profile_prefix:
            with suppress(ProviderError):  # refused where any node falls to the CPU
                self._open_on_gpu(data, outputs, cuda_graph=True)
                return
        self._open_on_gpu(data, outputs, cuda_graph=False)

    def _open_on_gpu(self, data: bytes, outputs: list[TensorSpec], cuda_graph: bool) -> None:
        profile = gpu.shape_profile(self.inputs, self.info)
        if self.provider == "cuda":
            options = gpu.cuda_options(self._exact, cuda_graph, channels_last=False)
        elif self.provider == "tensorrt":
            options = gpu.tensorrt_options(data, profile, cuda_graph)
        else:
            options = gpu.tensorrt_rtx_options(data, profile, cuda_graph)
        self._session = self._create(data, options)
        self._buffers = gpu.DeviceBuffers(self._session, outputs)
        self.features = ["I/O binding", *(["CUDA graph"] if cuda_graph else [])]
        if self.provider == "cuda" and all(tensor.is_fixed for tensor in self.inputs) and not self._profile_prefix:
            with suppress(ProviderError):
                rival = self._create(data, gpu.cuda_options(self._exact, cuda_graph, channels_last=True))
                buffers = gpu.DeviceBuffers(rival, outputs)
                if self._seconds_on_device(buffers) < self._seconds_on_device(self._buffers):
                    self._session, self._buffers = rival, buffers
                    self.features.append("channels-last")

    def _seconds_on_device(self, buffers: gpu.DeviceBuffers) -> float:
        buffers.upload({tensor.name: np.zeros(np.array(tensor.shape), tensor.dtype) for tensor in self.inputs})
        times = []
        for _ in range(12):
            start = time.perf_counter()
            try:
                buffers.execute()
            except Exception as error:
                raise ProviderError(f"--provider {self.provider} could not run the model: {_gist(error)}") from error
            times.append(time.perf_counter() - start)
        return min(times)

    def _settings(self) -> Any:
        settings = providers.onnxruntime().SessionOptions()
        settings.log_severity_level = 4
        settings.intra_op_num_threads = self._threads or 0
        # Otherwise idle threads spin on, and take cores from whatever runs next.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", str(int(self.provider != "cpu")))
        for name, length in self._dims.items():
            settings.add_free_dimension_override_by_name(name, length)
        if self._profile_prefix:
            settings.enable_profiling, settings.profile_file_prefix = True, str(self._profile_prefix)
        return settings

    def _create(self, data: bytes, options: dict[str, str]) -> Any:
        settings, name = self._settings(), RUNTIME_NAMES[self.provider]
        chain: list[Any] | None = [(name, options)]
        try:
            if self.provider == "tensorrt":
                chain = [(name, options), (RUNTIME_NAMES["cuda"], {"use_tf32": str(int(not self._exact))})]
            elif self.provider == "tensorrt-rtx":
                settings.add_provider_for_devices(providers.tensorrt_rtx_devices()[:1], options)
                chain = None
            session = providers.onnxruntime().InferenceSession(data, settings, chain, enable_fallback=0)
        except Exception as error:
            kind = ModelError if self.provider == "cpu" else ProviderError
            raise kind(f"ONNX Runtime could not load the model on {self.provider}: {_gist(error)}") from error
        # Even with enable_fallback=0, a provider whose libraries are missing is dropped with a mere warning.
        if session.get_providers()[0] != name:
            raise ProviderError(
                f"--provider {self.provider} did not start: its CUDA or cuDNN libraries are missing, or the driver is "
                "too old for them. The extra dark2onnx[gpu] installs the libraries"
            )
        if self.provider != "cpu" and all(
            part.ep_name != name for part in session.get_provider_graph_assignment_info()
        ):
            raise ProviderError(f"--provider {self.provider} could not take any node of this model")
        return session


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[-400:]
