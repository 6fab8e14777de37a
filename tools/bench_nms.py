"""What NMS in the graph costs: time on the CPU, memory traffic on a GPU, and the room that real pictures need.

python tools/bench_nms.py yolo-fastest.cfg PICTURE_OR_FOLDER...
"""

import sys
import time
from math import prod

import numpy as np
import onnx

import dark2onnx
from dark2onnx.base.types import Array
from dark2onnx.oracle.resizing import prepare
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import resolve
from dark2onnx.runtime.session import Session
from dark2onnx.vision.pictures.arrays import read_picture
from dark2onnx.vision.pictures.finding import find_pictures


def bytes_moved(model: onnx.ModelProto) -> tuple[int, int]:
    """The sum of every node's inputs and outputs, for the network and for the layout's own nodes."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
    tensors = [(tensor.name, tensor.data_type, tensor.dims) for tensor in graph.initializer]
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind = value.type.tensor_type
        tensors.append((value.name, kind.elem_type, [dim.dim_value for dim in kind.shape.dim]))
    assert all(all(dims) for _, _, dims in tensors), "a shape is not fixed"
    sizes = {name: onnx.helper.tensor_dtype_to_np_dtype(kind).itemsize * prod(dims) for name, kind, dims in tensors}
    totals = [0, 0]
    for node in graph.node:
        totals[node.name.startswith("output/")] += sum(sizes[name] for name in (*node.input, *node.output) if name)
    return totals[0], totals[1]


def time_ratios(models: list[onnx.ModelProto], images: list[Array]) -> Array:
    """CPU time on one thread over the first model's: the median over the pictures."""
    sessions, times = [Session(model, "cpu", threads=1) for model in models], []
    for image in images * 3:
        times.append([])
        for session in sessions:
            start = time.process_time()
            session.run({"images": image})
            times[-1].append(time.process_time() - start)
    return np.median(np.array(times) / np.array(times)[:, :1], axis=0)


def main() -> None:
    network = dark2onnx.load(sys.argv[1])
    body, tail = bytes_moved(dark2onnx.convert(network, layout="nms", tune="cuda", precision="fp16"))
    print(f"--tune cuda in float16: NMS moves {tail / 1e6:.1f} MB, and the network {body / 1e6:.1f} MB")
    pictures = [read_picture(path, network.input_shape[0]) for path in find_pictures(sys.argv[2:])]
    images = [prepare(pixels, network.resize, network.size)[0][None] for pixels in pictures]
    if not images:
        return
    plain, looped, fixed = (
        dark2onnx.convert(network, **options) for options in ({}, {"layout": "nms"}, {"layout": "nms", "tune": "cuda"})
    )
    session = Session(plain, "cpu")
    most = max(int((session.run({"images": image})["output0"][0, 4:] > 0.25).sum()) for image in images)
    room = resolve(network, BuildRequest(layout="nms", tune="cuda")).nms.candidates
    print(f"at most {most} candidates in {len(images)} pictures; the GPU tunings have room for {room}")
    for name, model in (("portable", looped), ("cuda", fixed)):
        session = Session(model, "cpu")
        print(f"--tune {name}: {sum(session.run({'images': image})['truncated'].any() for image in images)} cut")
    _, loop_ratio, fixed_ratio = time_ratios([plain, looped, fixed], images)
    print(f"CPU time over the default layout's: portable {loop_ratio:.2f}, cuda {fixed_ratio:.2f}")


if __name__ == "__main__":
    main()
