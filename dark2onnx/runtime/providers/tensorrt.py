"""TensorRT 10. The engine is built here, and ONNX Runtime's TensorRT provider only runs it.

Left to itself, ONNX Runtime from 1.27 on builds a weakly typed network. That computes a float16 model in float32, or
with `trt_fp16_enable` decodes its boxes in float16 too. A strongly typed one obeys each Cast and each Q/DQ pair.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import onnx

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.files import writing
from dark2onnx.model.shape_profile import ShapeProfile
from dark2onnx.runtime import ort
from dark2onnx.runtime.extras import WITHOUT_EXTRA, has_extra, lack_of
from dark2onnx.runtime.interface import OpenRequest
from dark2onnx.runtime.nvidia import driver, engines
from dark2onnx.runtime.nvidia.executor import NvidiaProvider
from dark2onnx.runtime.nvidia.setups import SessionPlan, Setup

_TENSORRT = "TensorrtExecutionProvider"
_VERSIONS = ((10, 14, 1), (11,))  # from the one that ONNX Runtime was built against, to the first that it cannot load


@cache
def tensorrt() -> Any:
    """The module. Importing it loads the libraries that ONNX Runtime links against but does not look for."""
    return import_module("tensorrt")


class TensorRt(NvidiaProvider):
    name = "tensorrt"
    tune = "tensorrt"
    rewrites = ("merge_linear_convs",)  # it merges sibling convolutions by itself
    precision_forms = {"fp16": "to_float16", "int8": "to_int8_tensorrt"}
    largest_top_k = 3840
    needs_shape_profile = True

    def missing(self, device: int = 0) -> list[str]:
        # Found now, because an engine takes minutes to build.
        offered = [] if ort.missing_runtime() else ort.onnxruntime().get_available_providers()
        if _TENSORRT not in offered and (driver.CUDA in offered or not has_extra("tensorrt")):
            remedy = "install dark2onnx[tensorrt]" if has_extra("tensorrt") else WITHOUT_EXTRA
            return [f"a build of ONNX Runtime with the TensorRT provider ({remedy})"]
        missing = driver.missing(device, "tensorrt")
        try:
            version = tensorrt().__version__
        except (ImportError, OSError):
            return [*missing, lack_of("TensorRT 10", "tensorrt")]
        if not _VERSIONS[0] <= tuple(map(int, version.split(".")[:3])) < _VERSIONS[1]:
            missing.append(lack_of(f"TensorRT 10.14.1 or a later 10, in place of {version}", "tensorrt"))
        return missing

    def version(self) -> object:
        return tensorrt().__version__

    def setups(self, request: OpenRequest, plan: SessionPlan) -> Sequence[Setup]:
        return [Setup(("strongly typed engine",), partial(_open, request, plan))]


def _open(request: OpenRequest, plan: SessionPlan) -> ort.OrtSession:
    cached = engines.engine_folder(request, plan.profile, tensorrt().__version__) / "engine.onnx"
    if not cached.is_file():
        timings = engines.card_folder(request, tensorrt().__version__) / "timings"  # they serve every model
        wrapped = build_engine(request, plan.profile, timings)
        with writing(cached) as file:
            file.write(wrapped.SerializeToString())
    device = {"device_id": str(request.device)}
    options = device | {"trt_cuda_graph_enable": str(plan.cuda_graph)}
    chain = [(_TENSORRT, options), (driver.CUDA, device)]
    return ort.OrtSession(replace(request, source=cached.read_bytes(), dims={}), chain)


def build_engine(request: OpenRequest, profile: ShapeProfile, timings: Path) -> onnx.ModelProto:
    """A strongly typed engine, as the one node of a model. `timings` keeps what TensorRT has measured."""
    trt = tensorrt()
    builder = trt.Builder(_logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger())
    model = _with_typed_outputs(request.model_bytes())
    if not parser.parse(model):
        raise ProviderError(f"TensorRT cannot read it: {parser.get_error(0)}")

    config = builder.create_builder_config()
    if not request.allows_tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    if free := [tensor.name for tensor in inputs if -1 in tuple(tensor.shape)]:
        shapes = builder.create_optimization_profile()
        for name in free:
            shapes.set_shape(name, profile.min[name], profile.opt[name], profile.max[name])
        config.add_optimization_profile(shapes)
    measured = config.create_timing_cache(timings.read_bytes() if timings.is_file() else b"")
    config.set_timing_cache(measured, ignore_mismatch=False)

    _logger().errors.clear()
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise ProviderError(f"TensorRT could not build an engine: {' '.join(_logger().errors)}")
    with writing(timings) as file:
        file.write(bytes(measured.serialize()))
    outputs = {tensor.name: tensor for tensor in map(network.get_output, range(network.num_outputs))}
    return _as_model(bytes(engine), inputs, [outputs[name] for name in request.all_outputs])


@cache
def _logger() -> Any:
    """Keeps the errors that TensorRT would print. There is one, as TensorRT holds on to the first that it is given."""
    base = tensorrt().ILogger

    class ErrorLog(base):  # type: ignore[misc,valid-type]
        errors: ClassVar[list[str]] = []

        def log(self, severity: Any, message: str) -> None:
            if severity in (base.ERROR, base.INTERNAL_ERROR):
                self.errors.append(message)

    return ErrorLog()


def _with_typed_outputs(data: bytes) -> bytes:
    """An exposed tensor is declared by its name alone, and TensorRT's parser needs its element type."""
    model = onnx.load_model_from_string(data)
    exposed = {output.name for output in model.graph.output if not output.HasField("type")}
    if not exposed:
        return data
    del model.graph.output[-len(exposed) :]
    model.graph.output.extend(
        value for value in onnx.shape_inference.infer_shapes(model).graph.value_info if value.name in exposed
    )
    return bytes(model.SerializeToString())


def _as_model(engine: bytes, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.ModelProto:
    """ONNX Runtime takes a ready engine as an EPContext node."""

    def declared(tensor: Any) -> onnx.ValueInfoProto:
        kind = {"HALF": "FLOAT16", "BF16": "BFLOAT16"}.get(tensor.dtype.name, tensor.dtype.name)
        shape = [None if length < 0 else length for length in tensor.shape]
        return onnx.helper.make_tensor_value_info(tensor.name, onnx.TensorProto.DataType.Value(kind), shape)

    reads = [tensor.name for tensor in inputs]
    writes = [tensor.name for tensor in outputs]
    node = onnx.helper.make_node(
        "EPContext", reads, writes, "engine", domain="com.microsoft", embed_mode=1, ep_cache_context=engine
    )
    graph = onnx.helper.make_graph([node], "engine", list(map(declared, inputs)), list(map(declared, outputs)))
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets)


PROVIDER = TensorRt()
