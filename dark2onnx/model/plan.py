"""What a model is built from: a request with every default filled in."""

from dark2onnx.ir.network import Network
from dark2onnx.model.options import Options

BuildRequest = Options
BuildPlan = Options


def resolve(network: Network, request: BuildRequest) -> BuildPlan:
    return request
