"""Detection heads. Each gives Darknet's own output for its layer, and adds its decoded candidates to the assembly."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from dark2onnx.base.errors import ShapeError, SourceError
from dark2onnx.base.types import Array
from dark2onnx.frontends.darknet.context import Context, Decoded
from dark2onnx.frontends.darknet.tree import Tree, read_tree
from dark2onnx.frontends.yolo_head import Anchors, decode_yolo
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.network import Head
from dark2onnx.ir.ops import require
from dark2onnx.ir.rules import HeadForm, NmsRule

_MOST_ANCHORS = 4096
_MOST_CHANNELS = 1 << 20
_TREE_THRESHOLD = 0.5


def _read_count(context: Context) -> int:
    count = context.options.positive("num")
    if count > _MOST_ANCHORS:
        raise SourceError(f"num={count} is past the limit of {_MOST_ANCHORS} anchors")
    return count


def _read_anchors(context: Context, slots: list[int], count: int) -> Anchors:
    """Slots beyond `num` make Darknet read out of bounds; the listed pairs are evidently what was meant."""
    options = context.options
    needed = 2 * max(slots) + 2
    values = options.numbers("anchors", whole=False, ends_at_comment=options.section.name == "yolo", used=needed)
    if min(slots) < 0 or (max(slots) >= count and len(values) < needed):
        raise SourceError(f"its mask names anchors {min(slots)} to {max(slots)}, but {len(values) // 2} are listed")
    if len(values) < needed:
        options.doubt("anchors", f"{needed // 2} anchor pairs are needed; Darknet puts 0.5 for each missing value")
    values += [0.5] * (needed - len(values))
    return tuple((values[2 * slot], values[2 * slot + 1]) for slot in slots)


def _read_masked_anchors(context: Context) -> Anchors:
    count = _read_count(context)
    mask = context.options.numbers("mask", whole=True, ends_at_comment=True)
    return _read_anchors(context, [int(slot) for slot in mask] or list(range(count)), count)


def _read_nms(context: Context) -> NmsRule:
    kind = context.options.choice("nms_kind", "default", ("default", "greedynms", "diounms", "cornersnms"))
    powers = {"greedynms": 0.6, "diounms": context.options.number("beta_nms", 0.6)}
    return NmsRule(powers.get(kind))


def _read_feed(context: Context, anchors: int, classes: int, other_entries: int) -> Value:
    x = context.map
    needed = anchors * (classes + other_entries)
    if needed > _MOST_CHANNELS:
        raise SourceError(f"its {needed:,} channels are past the limit of {_MOST_CHANNELS:,} for a head")
    if x.shape[0] == needed:
        return x
    message = (
        f"classes={classes} with {anchors} anchors needs {needed} channels, (classes + {other_entries}) × {anchors}"
    )
    if context.previous.kernel is None:
        raise ShapeError(f"{message}, but it reads {x.shape[0]}")
    feeder = context.assembly.sections[context.index - 1]
    line = feeder.entries.get("filters", feeder).line
    fitting, remainder = divmod(x.shape[0] - anchors * other_entries, anchors)
    other_way = f", or classes={fitting} here" if fitting > 0 and not remainder else ""
    raise SourceError(f"{message}, but line {line} has filters={x.shape[0]}. Write filters={needed} there{other_way}")


def _place(context: Context, head: Head, feed: Value, relative: list[Value]) -> Value:
    place = ops.PlaceBoxes(head.anchors, head.scale_x_y, head.anchors_in_cells)
    return concat(relative).then(place, feed, context.builder.images)


def _darknet_output(x: Value, anchors: int, squashed: list[bool], centres: tuple[int, int], gain: float) -> Value:
    """The head's input with the sigmoid on some entries of each anchor and scale_x_y on the centres."""

    def per_channel(entries: Array) -> Array:
        return np.tile(entries, anchors).reshape(-1, 1, 1)

    is_squashed = np.array(squashed)
    is_centre = np.isin(np.arange(len(squashed)), centres)
    mixed = x.unary("sigmoid") * per_channel(is_squashed) + x * per_channel(~is_squashed)
    return mixed * per_channel(np.where(is_centre, gain, 1)) - per_channel(np.where(is_centre, (gain - 1) / 2, 0))


def yolo(context: Context) -> Value:
    options = context.options
    classes = options.positive("classes", 20)
    gain = options.number("scale_x_y", 1)
    anchors = _read_masked_anchors(context)
    nms = _read_nms(context)
    new_coords = options.flag("new_coords")
    if new_coords and context.previous.is_linear:
        options.doubt(
            "new_coords",
            "new_coords=1 follows a linear layer. Today's Darknet applies no sigmoid here, while the builds that such "
            "cfgs were written for did. For those, write activation=logistic on the convolution before",
        )
    x = _read_feed(context, len(anchors), classes, 5)
    head, boxes, scores = decode_yolo(x, context.index, anchors, "squared-no-sigmoid" if new_coords else "exp", gain)
    context.assembly.decoded.append(Decoded(head, boxes, scores, nms))
    squashed = [not new_coords and entry not in (2, 3) for entry in range(5 + classes)]
    return _darknet_output(x, len(anchors), squashed, (0, 1), gain)


def port_yolo(context: Context) -> Value:
    """In the PyTorch ports the code decides the form of the boxes, whatever the cfg says."""
    classes = context.options.positive("classes", 20)
    anchors = _read_masked_anchors(context)
    x = _read_feed(context, len(anchors), classes, 5)
    squared = context.fork.squares_boxes
    head, boxes, scores = decode_yolo(x, context.index, anchors, "squared" if squared else "exp", 2 if squared else 1)
    context.assembly.decoded.append(Decoded(head, boxes, scores, context.fork.port_nms))
    return x.then(ops.Identity())


def gaussian_yolo(context: Context) -> Value:
    options = context.options
    classes = options.positive("classes", 20)
    gain = options.number("scale_x_y", 1)
    anchors = _read_masked_anchors(context)
    nms = _read_nms(context)
    point = options.choice("yolo_point", "center", ("center", "left_top", "right_bottom"))
    x = _read_feed(context, len(anchors), classes, 9)
    geometry, objectness, scores = x.then(ops.Candidates(len(anchors))).split(8, 1, classes)
    head = Head(context.index, x.name, anchors, form="gaussian" if point == "center" else "other", scale_x_y=gain)
    relative = [geometry.take(range(0, 4, 2)).unary("sigmoid"), geometry.take(range(4, 8, 2)).unary("exp")]
    boxes = _place(context, head, x, relative)
    if point != "center":
        corner, size = boxes.split(2, 2)
        boxes = concat([corner + size * (0.5 if point == "left_top" else -0.5), size])
    certainty = 1 - geometry.take(range(1, 8, 2)).unary("sigmoid").then(ops.Reduce("mean", (0,)))
    scores = scores.unary("sigmoid")
    objectness = objectness.unary("sigmoid")
    head = replace(head, objectness=objectness.name)
    context.assembly.decoded.append(Decoded(head, boxes, scores * (objectness * certainty), nms))
    return _darknet_output(x, len(anchors), [entry not in (4, 6) for entry in range(9 + classes)], (0, 2), gain)


def _only_last(chosen: Value) -> Value:
    """Of the rows that are 1 in each column, keep the last."""
    ranks = chosen * np.arange(1, chosen.shape[0] + 1)[:, None]
    return chosen * ranks.binary("equal", ranks.then(ops.Reduce("max", (0,))))


def _tree_scores(context: Context, tree: Tree, decoded: Decoded, objectness: Value) -> Decoded:
    """One class per box: the most specific one that is still likely."""
    absolute = tree.path_products(decoded.scores)
    if context.fork.region == "alexeyab":
        scores = absolute * _only_last(absolute.binary("greater", _TREE_THRESHOLD))
        return replace(decoded, scores=scores, objectness=objectness)
    # pjreddie's descent multiplies the absolute probabilities along the path, and always takes the best root.
    roots = absolute * (np.cumprod(tree.parents < 0)[:, None])
    best_root = roots.binary("equal", roots.then(ops.Reduce("max", (0,))))
    reached = tree.path_products(absolute).binary("greater", _TREE_THRESHOLD) + best_root
    return replace(decoded, scores=_only_last(reached.binary("greater", 0)) * objectness)


def region(context: Context) -> Value:
    options = context.options
    pjreddie = context.fork.region == "pjreddie"
    classes = options.positive("classes", 20)
    count = _read_count(context)
    anchors = _read_anchors(context, list(range(count)), count)
    background = options.flag("background")
    if options.integer("coords", 4) != 4:
        raise SourceError("coords other than 4 (mask values after the box) are not supported")
    if background and (options.has("tree") or not options.flag("softmax")):
        raise SourceError("background=1 is only supported with softmax=1 and no tree")
    x = _read_feed(context, count, classes, 5)
    tree = read_tree(context, classes) if options.has("tree") else None
    raw_centre, size, objectness, scores = x.then(ops.Candidates(count)).split(2, 2, 1, classes)
    centre = raw_centre.unary("sigmoid")
    if background:
        objectness, scores = concat([objectness, scores]).then(ops.Softmax()).split(1, classes)
    else:
        objectness = objectness.unary("sigmoid")
        if tree or options.flag("softmax"):
            scores = tree.softmax(scores) if tree else scores.then(ops.Softmax())
        elif pjreddie:
            scores = scores.unary("sigmoid")
    fixed = not pjreddie and options.integer("classfix", 0) == -1
    form: HeadForm = "softmax" if options.flag("softmax") else "exp" if pjreddie else "other"
    if tree or background or fixed:
        form = "other"
    head = Head(context.index, x.name, anchors, anchors_in_cells=True, form=form, objectness=objectness.name)
    decoded = Decoded(head, _place(context, head, x, [centre, size.unary("exp")]), scores)
    weight = objectness * (1 - context.builder.constant(0.5).binary("greater", objectness)) if fixed else objectness
    if tree:
        decoded = _tree_scores(context, tree, decoded, weight)
    elif not background:
        decoded = replace(decoded, scores=scores * weight)
    context.assembly.decoded.append(decoded)
    rows = concat([centre if pjreddie else raw_centre, size, objectness, scores])
    by_anchor = rows.then(ops.Reshape((5 + classes, count), Fraction(1)), x)
    ordered = by_anchor.then(ops.Transpose((1, 0, 2, 3) if pjreddie else (2, 3, 1, 0)))
    return ordered.then(ops.Reshape(x.shape[:1], Fraction(1)), x)


def detection(context: Context) -> Value:
    """YOLOv1, whose flat input holds all the classes, then all the confidences, then all the boxes."""
    options = context.options
    side = options.positive("side", 7)
    classes = options.positive("classes")
    count = _read_count(context)
    cells = side * side
    if options.integer("coords", 1) != 4:
        raise SourceError("it needs coords=4")
    x = context.x
    needed = cells * (classes + 5 * count)
    require(x.size == needed, f"it needs side² × (classes + 5 × num) = {needed} inputs, but reads {x.size}")
    require(len(context.builder.images.shape) == 3, "it needs a network with a width and a height")
    flat_scores, confidence, flat_boxes = x.flatten().split(cells * classes, cells * count, cells * count * 4)
    scores = flat_scores.reshape(cells, classes)
    if options.flag("softmax"):
        scores = scores.then(ops.Softmax(1))
    entries = concat([flat_boxes.reshape(cells, count, 4), confidence.reshape(cells, count, 1)], axis=2)
    grid = entries.then(ops.Transpose((1, 2, 0))).reshape(count * 5, side, side)
    centre, size, objectness = grid.then(ops.Candidates(count)).split(2, 2, 1)
    whole_picture = Head(context.index, x.name, ((side, side),) * count, anchors_in_cells=True)
    boxes = _place(context, whole_picture, grid, [centre, size * size if options.flag("sqrt") else size])
    per_box = scores.then(ops.Transpose((1, 0))).take(np.tile(np.arange(cells), count), axis=1)
    context.assembly.decoded.append(Decoded(Head(context.index, x.name), boxes, per_box * objectness))
    context.is_image = False
    return concat([scores.flatten(), confidence, flat_boxes])
