"""Time the ways to write corner pooling in standard operators: the four pools between two convolutions."""

from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import IR_VERSION, OPSET, Emitter
from dark2onnx.compiler.lowering import corner_pool
from dark2onnx.compiler.surgery import Tensor, typed
from dark2onnx.runtime.session import Session
from dark2onnx.runtime.timing import interleave

CHANNELS = 128


def doubling(emit: Emitter, x: Tensor, direction: str, side: int) -> Tensor:
    """Upstream's way: the maximum with the map shifted by 1, 2, 4, …"""
    axis, shift = [2 if direction in ("top", "bottom") else 3], 1
    while shift < side:
        spans = [(shift, side), (-shift, side)] if direction in ("top", "left") else [(0, shift), (0, -shift)]
        shifted = emit("Concat", *(emit("Slice", x, [start], [stop], axis) for start, stop in spans), axis=axis[0])
        x, shift = emit("Max", x, shifted), 2 * shift
    return x


def pool(emit: Emitter, form: str, x: Tensor, direction: str, side: int) -> Tensor:
    if form == "one MaxPool":
        return corner_pool.one_max_pool(emit, x, **corner_pool.max_pool_settings(direction, side), longest=side)
    if form == "Scan":
        return corner_pool.scan(emit, x, **corner_pool.scan_settings(direction))
    return doubling(emit, x, direction, side)


def model(form: str, side: int) -> onnx.ModelProto:
    shape = [1, CHANNELS, side, side]
    graph = gs.Graph(opset=OPSET, ir_version=IR_VERSION, inputs=[typed(gs.Variable("x"), shape)])
    emit, kernel = Emitter(graph, "pool"), np.eye(CHANNELS, dtype=np.float32)[:, :, None, None]
    x = emit("Conv", graph.inputs[0], kernel)
    pools = [pool(emit, form, x, direction, side) for direction in ("top", "bottom", "left", "right")]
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
