"""Stands in for Triton's ONNX Runtime backend, which no Python package holds. Triton's Python backend loads it."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        path = Path(arguments["model_repository"], arguments["model_version"], "model.onnx")
        self.session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        self.inputs, self.outputs = ([item["name"] for item in config[key]] for key in ("input", "output"))
        # The real backend refuses a config that differs from the file.
        batch = [-1] if config["max_batch_size"] else []
        types = {"tensor(float)": "TYPE_FP32", "tensor(uint8)": "TYPE_UINT8"}
        real = self.session.get_inputs() + self.session.get_outputs()
        for declared, tensor in zip(config["input"] + config["output"], real, strict=True):
            dims = [dim if isinstance(dim, int) else -1 for dim in tensor.shape]
            given = (declared["name"], declared["data_type"], batch + declared["dims"])
            assert given == (tensor.name, types[tensor.type], dims), given

    def execute(self, requests):
        """The requests that Triton has joined run as one batch."""
        parts = {
            name: [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in self.inputs
        }
        arrays = self.session.run(self.outputs, {name: np.concatenate(items) for name, items in parts.items()})
        ends = np.cumsum([len(item) for item in parts[self.inputs[0]]])[:-1]
        shares = zip(*(np.split(array, ends) for array in arrays), strict=True)
        return [triton.InferenceResponse(list(map(triton.Tensor, self.outputs, share))) for share in shares]
