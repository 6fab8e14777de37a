"""Files that stand in for other converters': ours, with the metadata and every name taken out."""

from itertools import count

import numpy as np
import onnx
import onnxruntime
from helpers import cfg_text, conv, write_model
from onnx import helper, numpy_helper

import dark2onnx

NORM = "batch_normalize=1"
ANCHORS = "num=4 anchors=6,8,12,9,20,24,40,30"
# Layers 0 to 14. The heads are 9 and 14.
LAYERS = (
    conv(8, 3, "leaky", f"stride=2 {NORM}")
    + "[maxpool] size=3 stride=2"
    + conv(8, 3, "mish", NORM)
    + "[shortcut] from=1 [route] layers=-1 groups=2 group_id=1"
    + conv(12, 3, "swish", f"dilation=1 {NORM}")
    + "[maxpool] size=2 stride=2"
    + conv(16, 1, "relu", NORM)
    + conv(16, 1, "linear")
    + f"[yolo] mask=2,3 {ANCHORS} classes=3 scale_x_y=1.2 "
    + "[route] layers=7 [upsample] stride=2 [route] layers=-1,5"
    + conv(16, 1, "linear")
    + f"[yolo] mask=0,1 {ANCHORS} classes=3 scale_x_y=1.1"
)


ONE_CLASS = LAYERS.replace("classes=3", "classes=1").replace(conv(16, 1, "linear"), conv(12, 1, "linear"))


def small_network(folder, layers=LAYERS, **options):
    """The weights depend only on the shapes, so networks that differ in a setting share them."""
    folder.mkdir(exist_ok=True)
    return dark2onnx.load(write_model(folder, cfg_text(layers, 64, 48)), **options)


def stripped(model):
    del model.metadata_props[:]
    del model.graph.value_info[:]
    model.producer_name = model.graph.name = "other"
    names, numbers = {"": ""}, count()

    def renamed(name):
        return names.setdefault(name, f"t{next(numbers)}")

    graph = model.graph
    for item in (*graph.input, *graph.initializer, *graph.output):
        item.name = renamed(item.name)
    for node in graph.node:
        node.name = ""
        node.input[:] = map(renamed, node.input)
        node.output[:] = map(renamed, node.output)
    return model


def foreign(network, **options):
    return stripped(dark2onnx.convert(network, **options))


def optimised(model, folder, level):
    """As ONNX Runtime saves it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath)


def nodes_of(model, operator):
    return [node for node in model.graph.node if node.op_type == operator]


def set_attributes(node, **attributes):
    kept = [attribute for attribute in node.attribute if attribute.name not in attributes]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(name, value) for name, value in attributes.items())])


def edit_constant(model, name, edit):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(edit(values), values.dtype), name))


class Surgeon:
    """Adds nodes before and after a model."""

    def __init__(self, model):
        self.model, self.graph = model, model.graph
        self.outputs = [value.name for value in model.graph.output]

    def __call__(self, operator, *inputs, **attributes):
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.graph.node.append(helper.make_node(operator, names, [f"n{len(self.graph.node)}"], **attributes))
        return self.graph.node[-1].output[0]

    def _constant(self, values):
        array = np.asarray(values)
        name = f"c{len(self.graph.initializer)}"
        typed = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.graph.initializer.append(numpy_helper.from_array(typed, name))
        return name

    def columns(self, x, start, end, axis=-1):
        return self("Slice", x, [start], [end], [axis])

    def with_input(self, shape, element, operator, *operands, **attributes):
        old = self.graph.input[0].name
        inputs = ["fed", *map(self._constant, operands)]
        self.graph.node.insert(0, helper.make_node(operator, inputs, [old], **attributes))
        self.graph.input[0].CopyFrom(helper.make_tensor_value_info("fed", element, shape))
        return self.model

    def with_outputs(self, *names):
        """Which declare no shape."""
        del self.graph.output[:]
        self.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
        return self.model


def as_classes_boxes(network, *, drops_classes=False):
    """As ultralytics/yolov3 exports: no batch axis, and centres and sizes as fractions."""
    add = Surgeon(foreign(network, layout="yolov5"))
    rows = add("Squeeze", add.outputs[0], [0])
    objectness, probabilities = add.columns(rows, 4, 5), add.columns(rows, 5, 999)
    scores = add("Mul", objectness, add("Pow", probabilities, 0.0) if drops_classes else probabilities)
    return add.with_outputs(scores, add("Div", add.columns(rows, 0, 4), np.array(network.size * 2, float)))


def as_keras(network):
    add, maps = Surgeon(foreign(network, layout="raw")), []
    for name, head in zip(add.outputs, network.heads, strict=True):
        cells = add("Reshape", add("Transpose", name, perm=[0, 2, 3, 1]), [0, 0, 0, len(head.anchors), -1])
        maps.append(add("Concat", add.columns(cells, 0, 4), add("Sigmoid", add.columns(cells, 4, 999)), axis=-1))
    add.with_outputs(*reversed(maps))
    return add.with_input(["n", *network.size[::-1], 3], onnx.TensorProto.FLOAT, "Transpose", perm=[0, 3, 1, 2])
