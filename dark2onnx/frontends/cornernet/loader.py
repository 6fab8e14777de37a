"""Recognises the variant from a checkpoint's keys, and builds it with its decoding."""

from dataclasses import dataclass, replace

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.frontends.cornernet.blocks import WIDTH, Blocks
from dark2onnx.frontends.torch.checkpoint import Checkpoint
from dark2onnx.frontends.torch.state_dict import StateDict, without_wrapper
from dark2onnx.frontends.unrecorded import as_named, with_epsilon
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder, Value
from dark2onnx.ir.network import Network
from dark2onnx.ir.rules import NmsRule, ResizeRule, ViewKind
from dark2onnx.ir.source import Source

# In RGB order.
_MEAN = np.array([0.47026115, 0.44719302, 0.40789654])[:, None, None]
_DEVIATION = np.array([0.27809835, 0.27408164, 0.28863828])[:, None, None]


@dataclass(frozen=True)
class Variant:
    name: str
    stacks: int
    widths: tuple[int, ...]
    repeats: tuple[int, ...]
    pairing: ops.PairCorners
    views: ViewKind
    side: int = 511
    soft_sigma: float = 0.5
    squeezed: bool = False

    @property
    def stride(self) -> int:
        return 8 if self.squeezed else 4


CORNERNET = Variant(
    "CornerNet", 2, (256, 256, 384, 384, 384, 512), (2, 2, 2, 2, 2, 4), ops.PairCorners(100, 1000, 0.5), "mirrored"
)
SQUEEZE = Variant(
    "CornerNet-Squeeze",
    2,
    (256, 256, 384, 384, 512),
    (2, 2, 2, 2, 4),
    ops.PairCorners(20, 100, 0.5),
    "whole",
    squeezed=True,
)
SACCADE = Variant(
    "CornerNet-Saccade",
    3,
    (256, 384, 384, 512),
    (1, 1, 1, 1),
    ops.PairCorners(12, 12, 0.3, no_border=True),
    "saccade",
    255,
    0.7,
)


def has_cornernet_keys(checkpoint: Checkpoint) -> bool:
    return any(key.startswith("hg.") for key in without_wrapper(checkpoint.tensors))


def load_cornernet(checkpoint: Checkpoint, size: Size | None, epsilon: float | None) -> Network:
    stored = without_wrapper(checkpoint.tensors)
    variant = SQUEEZE if any(key.endswith(".conv_1x1.weight") for key in stored) else CORNERNET
    variant = SACCADE if any(key.startswith("att_modules.") for key in stored) else variant
    tensors = StateDict(checkpoint.path, stored, f"a stock {variant.name}", checkpoint.shapeless)
    network = build_cornernet(tensors, variant, size)
    network = replace(
        network, weights_bytes=checkpoint.path.stat().st_size, readings=(f"a stock {variant.name}, by its keys",)
    )
    return with_epsilon(network, epsilon, as_named("epsilon")) if epsilon else network


def build_cornernet(tensors: StateDict, variant: Variant, size: Size | None) -> Network:
    builder = Builder((3, *_checked_size(variant, size)[::-1]))
    blocks = Blocks(tensors, builder)
    last = variant.stacks - 1
    features, levels = _backbone(blocks, variant, builder.images)
    classes = tensors.count(f"tl_heats.{last}.1.bias")
    corners = {
        "tl": blocks.corner(f"tl_modules.{last}", features, "top", "left"),
        "br": blocks.corner(f"br_modules.{last}", features, "bottom", "right"),
    }
    maps = {
        f"{corner}_{kind}": blocks.head(f"{corner}_{kind}s.{last}", x, outputs, 1 if variant.squeezed else 3)
        for kind, outputs in (("heat", classes), ("tag", 1), ("off", 2))
        for corner, x in corners.items()
    }
    attention = {
        f"att{index}": blocks.head(f"att_modules.{last}.{index}", x, 1, 3, squash=True)
        for index, x in enumerate(levels if variant.views == "saccade" else ())
    }
    with blocks.layer("decode", None, *maps.values()) as result:
        result.append(decode(list(maps.values()), variant.pairing))
    return builder.finish(
        result[0],
        task="detect",
        classes=classes,
        output_kind="detections",
        # Every earlier stack has heads too, which only training uses.
        source=Source(
            "cornernet", tensors.finish(rf"((tl|br)_(modules|heats|tags|offs)|att_modules)\.[0-{last - 1}]\..*")
        ),
        description=variant.name,
        raw_outputs={name: value.name for name, value in (maps | attention).items()},
        side_outputs={name: value.name for name, value in attention.items()},
        resize=ResizeRule(
            "pad", aligned_corners=False, fill=0.0, clips_boxes=True, input_grows=True, views=variant.views
        ),
        nms=NmsRule(soft_sigma=variant.soft_sigma),
    )


def decode(maps: list[Value], pairing: ops.PairCorners) -> Value:
    """From the heat, tag and offset maps of both corners, top left first, to rows of box, score and class."""
    peaks = []
    for heat in maps[:2]:
        chance = heat.unary("sigmoid")
        peaks.append(chance * chance.binary("equal", chance.then(ops.Pool("max", 3, pads=(1, 1, 1, 1)))))
    return peaks[0].then(pairing, peaks[1], *maps[2:], maps[0].builder.images)


def _checked_size(variant: Variant, size: Size | None) -> Size:
    width, height = size or (variant.side, variant.side)
    step = variant.stride << (len(variant.widths) - 1)
    if any(-side % step >= variant.stride for side in (width, height)):
        nearest = "x".join(str(max(1, round(side / step)) * step - 1) for side in (width, height))
        raise OptionError(
            f"{variant.name} needs sides of one less than a multiple of {step}: try {named('size', nearest)}"
        )
    return width, height


def _backbone(blocks: Blocks, variant: Variant, images: Value) -> tuple[Value, list[Value]]:
    """The last stack's features, and the outputs of its hourglass levels, coarsest first."""
    with blocks.layer("normalise", None) as result:
        result.append((images - _MEAN) * (1 / _DEVIATION))
    x = blocks.residual("hg.pre.1", blocks.convolution("hg.pre.0", result[0], 128, 7, 2), WIDTH, 2)
    if variant.squeezed:
        x = blocks.residual("hg.pre.2", x, WIDTH, 2)
    for stack in range(variant.stacks):
        levels = _hourglass(blocks, variant, f"hg.hgs.{stack}", x, 0)
        features = blocks.convolution(f"hg.cnvs.{stack}", levels[-1], WIDTH)
        if stack < variant.stacks - 1:
            x = blocks.residual(f"hg.inters.{stack}", blocks.merge(stack, x, features), WIDTH)
    return features, levels


def _hourglass(blocks: Blocks, variant: Variant, key: str, x: Value, level: int) -> list[Value]:
    """The outputs of this level and those inside it, innermost first."""
    block = blocks.fire if variant.squeezed else blocks.residual
    outer, inner = variant.widths[level : level + 2]
    repeats = variant.repeats[level]

    def run(name: str, y: Value, widths: list[int], first_stride: int = 1) -> Value:
        for index, width in enumerate(widths):
            y = block(f"{key}.{name}.{index}", y, width, 1 if index else first_stride)
        return y

    skip = run("up1", x, [outer] * repeats)
    low = run("low1", x, [inner] * repeats, 2)
    inside = _hourglass(blocks, variant, f"{key}.low2", low, level + 1) if level + 2 < len(variant.widths) else []
    low = inside[-1] if inside else run("low2", low, [inner] * variant.repeats[-1])
    low = run("low3", low, [inner] * (repeats - 1) + [outer])
    return [*inside, blocks.upsample_onto(f"{key}.up2", low, skip, learned=variant.squeezed)]
