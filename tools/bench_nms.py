"""What each form of NMS adds to a detector on the CPU, and how much work real pictures give it.

python tools/bench_nms.py yolo-fastest.cfg PICTURE_OR_FOLDER...
"""

import sys
from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs

import dark2onnx
from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.surgery import typed
from dark2onnx.oracle.boxes import iou, to_corners
from dark2onnx.oracle.resizing import prepare
from dark2onnx.runtime.benchmark import interleave
from dark2onnx.runtime.session import Session
from dark2onnx.vision.pictures import find_pictures, read_picture


def with_onnx_operator(model: onnx.ModelProto, classes: int) -> onnx.ModelProto:
    """NonMaxSuppression alone: plain IoU only, and without gathering its indices into rows."""
    graph = gs.import_onnx(model)
    emit = Emitter(graph, "nms")
    boxes, scores = emit.several("Split", 2, graph.outputs[0], [4, classes], axis=1)
    kept = emit(
        "NonMaxSuppression", emit("Transpose", boxes, perm=[0, 2, 1]), scores, [300], [0.45], [0.25], center_point_box=1
    )
    graph.outputs = [typed(kept, [None, 3], np.int64)]
    return gs.export_onnx(graph)


def workload(result: Array, threshold: float) -> tuple[int, int]:
    """The pairs above the threshold, and the rounds until suppression by plain IoU settles."""
    box, label = np.nonzero(threshold < result[4:].T)
    order = np.argsort(-result[4:].T[box, label])
    corners, label = to_corners(result[:4].T)[box[order]], label[order]
    overlaps = np.array([iou(corner, corners) for corner in corners]).reshape(len(box), len(box))
    threats = np.triu((overlaps > 0.45) & (label[:, None] == label), 1)
    kept, rounds = np.ones(len(box), bool), 0
    while ((following := ~threats[kept].any(axis=0)) != kept).any():
        kept, rounds = following, rounds + 1
    return len(box), rounds


def main() -> None:
    network = dark2onnx.load(sys.argv[1])
    channels = network.input_shape[0]
    images = [
        prepare(read_picture(path, channels), network.resize, network.size)[0][None]
        for path in find_pictures(sys.argv[2:])
    ]
    plain = dark2onnx.convert(network)
    results = [Session(plain, "cpu").run({"images": image})["output0"][0] for image in images]
    for threshold in (0.25, 0.005):
        pairs, rounds = np.max([workload(result, threshold) for result in results], axis=0)
        print(f"above {threshold}: at most {pairs} candidates and {rounds} rounds in {len(images)} pictures")
    busiest = images[int(np.argmax([workload(result, 0.25)[0] for result in results]))]
    forms = {
        "none": plain,
        "select, then loop": dark2onnx.convert(network, layout="nms"),
        "fixed shapes": dark2onnx.convert(network, layout="nms", tune="tensorrt"),
        "NonMaxSuppression": with_onnx_operator(plain, network.classes),
    }
    times = interleave(
        [partial(Session(model, "cpu", threads=1).run, {"images": busiest}) for model in forms.values()], 40
    )
    for form, ratio in zip(forms, np.median(times / times[:, :1], axis=0), strict=True):
        print(f"{form}: {ratio:.3f}")


if __name__ == "__main__":
    main()
