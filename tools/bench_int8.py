"""What INT8 gains on this CPU, beside what the CPU can give and what ONNX Runtime's own quantiser gets.

python tools/bench_int8.py yolov4-tiny.cfg CALIBRATION_FOLDER
"""

import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

import dark2onnx
from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import IR_VERSION, OPSET, Emitter
from dark2onnx.compiler.export import export
from dark2onnx.compiler.surgery import typed
from dark2onnx.oracle.resizing import prepare
from dark2onnx.runtime.benchmark import interleave
from dark2onnx.runtime.providers import onnxruntime
from dark2onnx.runtime.session import Session
from dark2onnx.vision.pictures import find_pictures, read_picture

_PRODUCT = (676, 3456, 256)  # yolov4-tiny's largest convolution, as a matrix product


def one_thread(model: onnx.ModelProto, images: Array) -> Callable[[], object]:
    return partial(Session(model, "cpu", threads=1).run, {"images": images})


def matrix_product(operator: str, left: type, right: type, result: type) -> Callable[[], object]:
    rows, inner, columns = _PRODUCT
    x = gs.Variable("images", np.dtype(left), [rows, inner])
    graph = gs.Graph(inputs=[x], opset=OPSET, ir_version=IR_VERSION)
    graph.outputs = [typed(Emitter(graph)(operator, x, np.ones((inner, columns), right)), [rows, columns], result)]
    return one_thread(export(graph), np.ones((rows, inner), left))


def plainly_quantised(model: onnx.ModelProto, images: list[Array]) -> onnx.ModelProto:
    """Every operator that `quantize_static` knows, the decoding too, with no check of the result."""
    onnxruntime()
    tools = import_module("onnxruntime.quantization")
    feeds = ({"images": image} for image in images)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plain.onnx")
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        tools.quantize_static(model, path, reader, per_channel=True, activation_type=tools.QuantType.QUInt8)
        return onnx.load(path)


def print_ratios(actions: Mapping[str, Callable[[], object]]) -> None:
    times = interleave(list(actions.values()), 30)
    for name, ratio in zip(actions, np.median(times / times[:, :1], axis=0), strict=True):
        print(f"{name}: {ratio:.2f}")


def main() -> None:
    source, calibration = sys.argv[1:]
    network = dark2onnx.load(source)
    images = [
        prepare(read_picture(path, network.input_shape[0]), network.resize, network.size)[0][None]
        for path in find_pictures([calibration])
    ]
    print_ratios(
        {
            "matrix product, float32": matrix_product("MatMul", np.float32, np.float32, np.float32),
            "matrix product, INT8": matrix_product("MatMulInteger", np.uint8, np.int8, np.int32),
        }
    )
    models = {
        "float32": dark2onnx.convert(network),
        "float32, --tune cpu": dark2onnx.convert(network, tune="cpu"),
        "INT8": dark2onnx.convert(network, precision="int8", calibration=calibration),
        "INT8, --tune cpu": dark2onnx.convert(network, precision="int8", calibration=calibration, tune="cpu"),
        "quantize_static": plainly_quantised(dark2onnx.convert(network), images),
    }
    print_ratios({name: one_thread(model, images[0]) for name, model in models.items()})


if __name__ == "__main__":
    main()
