"""ONNX Runtime's CUDA provider."""

from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import Provider, Request, Runner
from dark2onnx.runtime.nvidia import driver


class Cuda(Provider):
    name = "cuda"
    is_gpu = True
    tune = "cuda"

    def missing(self, device: int = 0) -> list[str]:
        return driver.missing_cuda_runtime("gpu") + driver.missing_gpu(device)

    def device_name(self, device: int = 0) -> str:
        return driver.gpus()[device].name

    def open(self, request: Request) -> Runner:
        driver.load_libraries()
        options = {"device_id": str(request.device), "use_tf32": str(int(not request.exact))}
        return ort.OrtSession(request, [(driver.CUDA, options)])


PROVIDER = Cuda()
