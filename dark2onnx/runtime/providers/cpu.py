"""ONNX Runtime on the CPU."""

from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import Executor, OpenRequest, Provider


class Cpu(Provider):
    name = "cpu"
    is_gpu = False
    tune = "cpu"
    precision_forms = {"fp16": "to_float16", "int8": "to_int8_onnxruntime"}

    def missing(self, device: int = 0) -> list[str]:
        return ort.missing_runtime()

    def open(self, request: OpenRequest) -> Executor:
        return ort.OrtSession(request, [(ort.CPU, {})])


PROVIDER = Cpu()
