"""The blocks that YOLOv7, ScaledYOLOv4 and YOLOv5-Lite add to YOLOv5's."""

import numpy as np

from dark2onnx.frontends.torch.focus import four_samplings
from dark2onnx.frontends.yolov5 import blocks
from dark2onnx.frontends.yolov5.blocks import add, pyramid, residual
from dark2onnx.frontends.yolov5.part import Block, Merge, Part
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import require


def _halves(x: Value) -> list[Value]:
    require(x.shape[0] % 2 == 0, f"it cannot halve {x.shape[0]} channels")
    return x.split(x.shape[0] // 2, x.shape[0] // 2)


def _pyramid_beside_shortcut(part: Part, x: Value) -> Value:
    pooled = pyramid(part, part.chain(x, "cv1", "cv3", "cv4"))
    return concat([part.chain(pooled, "cv5", "cv6"), part["cv2"](x)])


def _rep_branches(part: Part, x: Value) -> Value:
    """RepVGG's parallel branches, or the one convolution that they were re-parameterised into."""
    if part.has("rbr_reparam"):
        return part["rbr_reparam"](x)
    total = add(part["rbr_dense"](x), part["rbr_1x1"](x))
    return add(total, part["rbr_identity"](x)) if part.has("rbr_identity") else total


def shortcut(_: Part, inputs: list[Value]) -> Value:
    require(len(inputs) > 1, "it needs two layers")
    return add(inputs[0], inputs[1])


def chunk_concat(part: Part, inputs: list[Value]) -> Value:
    firsts, seconds = zip(*map(_halves, inputs), strict=True)
    return blocks.join(part, [*firsts, *seconds])


def shuffle_block(part: Part, x: Value) -> Value:
    if part.size("stride") == 1:
        kept, changed = _halves(x)
        joined = concat([kept, part["branch2"](changed)])
    else:
        joined = part.branches(x, "branch1", "branch2")
    require(joined.shape[0] % 2 == 0, f"it cannot interleave {joined.shape[0]} channels")
    return joined.take(np.arange(joined.shape[0]).reshape(2, -1).T.ravel())


def depthwise_block(part: Part, x: Value) -> Value:
    return part.chain(part.chain(x, "conv1", "bn1").unary("relu"), "conv2", "bn2").unary("relu")


def rep_vgg_block(part: Part, x: Value) -> Value:
    if part.is_fused:
        part.skip("rbr_1x1", "rbr_identity", "se")
        return part.chain(x, "rbr_dense", "nonlinearity")
    return part.chain(_rep_branches(part, x), "se", "nonlinearity")


def squeeze_excite(part: Part, x: Value) -> Value:
    squeezed = part["down"](x.then(ops.Reduce("mean", (1, 2)))).unary("relu")
    return x * part["up"](squeezed).unary("sigmoid")


def scaled_add(part: Part, inputs: list[Value]) -> Value:
    """With one source, as in v1.2 and v1.3, `a` is what is added."""
    require(len(inputs) <= 2, "it adds at most two layers")
    return add(inputs[0], inputs[1] * part.number("a")) if inputs[1:] else inputs[0] + part.number("a")


# Each body has a cross-stage block in each form, such as ResCSPA.
_CSP_BODIES = ("Bottleneck", "Res", "ResX", "Ghost", "RepBottleneck", "RepRes", "RepResX")
_CSP_FORMS: dict[str, Block] = {
    "CSPA": blocks.c3,
    "CSPB": lambda part, x: part["cv3"](part.branches(part["cv1"](x), "m", "cv2")),
    "CSPC": lambda part, x: part["cv4"](part.branches(x, "cv1 m cv3", "cv2")),
}

YOLOV7: dict[str, Block] = {
    **dict.fromkeys(("MP", "SP"), lambda part, x: part["m"](x)),
    "ReOrg": lambda _, x: four_samplings(x),
    "DownC": lambda part, x: part.branches(x, "cv1 cv2", "mp cv3"),
    **dict.fromkeys(("SPPCSPC", "GhostSPPCSPC"), lambda part, x: part["cv7"](_pyramid_beside_shortcut(part, x))),
    **dict.fromkeys(
        ("Stem", "GhostStem"), lambda part, x: part["cv4"](part.branches(part["cv1"](x), "cv2 cv3", "pool"))
    ),
    "RepConv": lambda part, x: part["act"](_rep_branches(part, x)),
    "RepBottleneck": blocks.BLOCKS["Bottleneck"],
    **dict.fromkeys(("Res", "ResX", "RepRes", "RepResX"), lambda part, x: residual(part, x, "cv1", "cv2", "cv3")),
    "Ghost": blocks.ghost_bottleneck,
    **{body + form: block for body in _CSP_BODIES for form, block in _CSP_FORMS.items()},
    "ImplicitA": lambda part, x: x + part.take("implicit", 1, x.shape[0], 1, 1)[0],
    "ImplicitM": lambda part, x: x * part.take("implicit", 1, x.shape[0], 1, 1)[0],
}
SCALED_YOLOV4: dict[str, Block] = {
    "MishCuda": blocks.BLOCKS["Mish"],
    "BottleneckCSP2": lambda part, x: part.chain(part.branches(part["cv1"](x), "m", "cv2"), "bn", "act", "cv3"),
    "BottleneckCSPF": lambda part, x: part.chain(part.branches(x, "cv1 m", "cv2"), "bn", "act", "cv4"),
    "SPPCSP": lambda part, x: part.chain(_pyramid_beside_shortcut(part, x), "bn", "act", "cv7"),
}
YOLOV5_LITE: dict[str, Block] = {
    "conv_bn_relu_maxpool": lambda part, x: part.chain(x, "conv", "maxpool"),
    "Shuffle_Block": shuffle_block,
    "DWConvblock": depthwise_block,
    "CBH": lambda part, x: blocks.after_conv(part, part["conv"](x), "hardswish"),
    "LC_Block": lambda part, x: part.chain(x, "dw_conv", *(["se"] if part.flag("use_se") else []), "pw_conv"),
    "LC_SEModule": lambda part, x: x * part.chain(x, "avg_pool", "conv1", "relu", "conv2", "SiLU"),
    "Dense": lambda part, x: part.chain(x, "dense_conv", "hardswish", "dropout"),
    "RepVGGBlock": rep_vgg_block,
    "SEBlock": squeeze_excite,
}

BLOCKS = blocks.BLOCKS | YOLOV7 | SCALED_YOLOV4 | YOLOV5_LITE
MERGES: dict[str, Merge] = blocks.MERGES | {"Shortcut": shortcut, "Chuncat": chunk_concat, "ADD": scaled_add}
