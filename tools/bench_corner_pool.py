"""Time the ways to write corner pooling in standard operators: the four pools between two convolutions."""

from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.lowering import corner_pool
from dark2onnx.runtime.benchmark import interleave
from dark2onnx.runtime.session import Session
from dark2onnx.surgery import IR_VERSION, OPSET, Emitter, Tensor, typed

CHANNELS = 128


def pool(emit: Emitter, form: str, x: Tensor, side: int, vertical: bool, backwards: bool) -> Tensor:
    if form == "one MaxPool":
        pads = [0, 0, 0, 0]
        pads[2 * backwards + (not vertical)] = side - 1
        return emit("MaxPool", x, kernel_shape=[side, 1] if vertical else [1, side], pads=pads)
    body = corner_pool.scan if form == "Scan" else partial(corner_pool.doubling, longest=side)
    return corner_pool.pooled(emit, body, x, [2, 1, 0, 3] if vertical else [3, 1, 2, 0], [int(backwards)])


def model(form: str, side: int) -> onnx.ModelProto:
    shape = [1, CHANNELS, side, side]
    graph = gs.Graph(opset=OPSET, ir_version=IR_VERSION, inputs=[typed(gs.Variable("x"), shape)])
    emit, kernel = Emitter(graph, "pool"), np.eye(CHANNELS, dtype=np.float32)[:, :, None, None]
    x = emit("Conv", graph.inputs[0], kernel)
    pools = [
        pool(emit, form, x, side, vertical, backwards) for vertical in (True, False) for backwards in (True, False)
    ]
    graph.outputs = [typed(emit("Conv", emit("Sum", *pools), kernel), shape)]
    return gs.export_onnx(graph)


def main() -> None:
    forms = ["one MaxPool", "doubling", "Scan"]
    for side in (64, 128):
        feed = {"x": np.random.default_rng(0).standard_normal((1, CHANNELS, side, side), np.float32)}
        times = interleave([partial(Session(model(form, side), "cpu", threads=1).run, feed) for form in forms], 20)
        ratios = np.median(times / times[:, :1], axis=0)
        print(f"{side}×{side}:", ", ".join(f"{form} {ratio:.2f}" for form, ratio in zip(forms, ratios, strict=True)))


if __name__ == "__main__":
    main()
