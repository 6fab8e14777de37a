"""Explains why files do not fit, by finding what would."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate

from dark2onnx.base.errors import LimitError
from dark2onnx.base.spelling import named
from dark2onnx.frontends.darknet.attempt import Attempt, Cfg, build
from dark2onnx.frontends.darknet.cfg import CfgLine, Section, show_lines
from dark2onnx.frontends.darknet.reader import Findings, SectionReader
from dark2onnx.frontends.darknet.weights import WeightsFile
from dark2onnx.ir.network import Layer, Network

Edits = Mapping[tuple[int, str], int]  # section position and key, to the new value
_WIDTH_KEYS = {"convolutional": "filters", "connected": "output"}


def surplus_bytes(attempt: Attempt, file: WeightsFile) -> int:
    return file.size - file.header_bytes(attempt.fork, attempt.floats) - 4 * attempt.floats


def fits(attempt: Attempt, file: WeightsFile, allow_extra: bool) -> bool:
    surplus = surplus_bytes(attempt, file)
    # Four extra bytes are the mark of a longer header, which would shift every value.
    return not file.impostor and (surplus == 0 or (allow_extra and surplus > 0 and surplus != 4))


def layer_holding(network: Network, position: int) -> Layer:
    """The layer that the float at this position belongs to."""
    ends = accumulate(layer.parameters for layer in network.layers)
    return next((layer for layer, end in zip(network.layers, ends, strict=True) if end > position), network.layers[0])


def explain_misfit(attempt: Attempt, network: Network, file: WeightsFile) -> str:
    surplus = surplus_bytes(attempt, file)
    sizes = f"{file.path} has {file.size:,} bytes, but {attempt.cfg.path} needs {file.size - surplus:,}"
    if file.impostor:
        return f"{sizes}.\nIt is not a weights file: it is {file.impostor}."
    stored = (file.size - file.header_bytes(attempt.fork, attempt.floats)) / 4
    if surplus > 0:
        last = layer_holding(network, attempt.floats - 1)
        where = f"{surplus:,} bytes are left after {last}, the last with weights"
    else:
        where = f"It ends in {layer_holding(network, int(stored)) if stored >= 0 else 'its header'}"
    causes = list(_causes(attempt, network, file, stored))
    if not causes and surplus > 0:
        causes = [
            f"If the cfg is on purpose only the start of the trained network, pass {named('allow_extra_weights', True)}"
        ]
    causes = causes or ["The file is cut short, or was trained with another cfg"]
    return ".\n".join([sizes, where, *causes]) + "."


def _causes(attempt: Attempt, network: Network, file: WeightsFile, stored: float) -> Iterator[str]:
    if abs(stored - attempt.floats) == 1:
        version = ".".join(map(str, file.version))
        header = file.header_bytes(attempt.fork, attempt.floats)
        yield (
            f"It is 4 bytes off: the header may be of the other kind. Version {version} means {header} bytes, "
            "but the tool that wrote the file may have used the other length. Darknet would then misread every value. "
            "If the file came from PyTorch, give the .pt or .pth file instead"
        )
    ends = accumulate(layer.parameters for layer in network.layers)
    for layer, end in zip(network.layers, ends, strict=True):
        if layer.parameters and end == stored:
            yield f"It ends exactly after layer {layer.index}: probably a backbone-only file, made to start training"
    yield from _other_class_count(attempt, network, stored)
    for channels in (1, 3, 4):
        if network.size and _floats_after(attempt, {(0, "channels"): channels}) == stored:
            yield f"These weights fit channels={channels}"


def _other_class_count(attempt: Attempt, network: Network, stored: float) -> Iterator[str]:
    """The size of the weights is linear in the class count, so two points give the count that fits."""
    step = (
        _floats_after(attempt, _class_edits(attempt, network, network.classes + 1)) or attempt.floats
    ) - attempt.floats
    classes = network.classes + int((stored - attempt.floats) / step) if step else 0
    edits = _class_edits(attempt, network, classes)
    if classes < 1 or _floats_after(attempt, edits) != stored:
        return
    lines: dict[str, list[int]] = {}
    for (position, key), value in edits.items():
        section = attempt.cfg.sections[position]
        if key != "classes":
            lines.setdefault(f"{key}={value}", []).append(section.entries.get(key, section).line)
    changes = ", ".join(f"{setting} on {show_lines(numbers)}" for setting, numbers in lines.items())
    yield f"These weights fit classes={classes} ({changes})"


def _class_edits(attempt: Attempt, network: Network, classes: int) -> Edits:
    """The changes that give a detector or classifier this many classes."""
    sections = attempt.cfg.sections
    edits = {}
    ends = [head.layer for head in network.heads] or ([len(network.layers)] if network.task == "classify" else [])
    for end in ends:
        feeder = next((index for index in range(end, 0, -1) if sections[index].name in _WIDTH_KEYS), None)
        if feeder is None:
            continue
        per_class = 1
        if network.heads:
            head = next(head for head in network.heads if head.layer == end)
            per_class = (
                len(head.anchors) or SectionReader(sections[end + 1], attempt.fork, Findings()).integer("side", 7) ** 2
            )
            edits[end + 1, "classes"] = classes
        key = _WIDTH_KEYS[sections[feeder].name]
        width = SectionReader(sections[feeder], attempt.fork, Findings()).integer(key, 1)
        edits[feeder, key] = width + per_class * (classes - network.classes)
    return edits


def _floats_after(attempt: Attempt, edits: Edits) -> int | None:
    sections: list[Section] = list(attempt.cfg.sections)
    for (position, key), value in edits.items():
        section = sections[position]
        sections[position] = replace(section, entries={**section.entries, key: CfgLine(section.line, str(value))})
    edited = _try(replace(attempt.cfg, sections=sections), attempt)
    return edited.floats if edited else None


def _try(cfg: Cfg, attempt: Attempt) -> Attempt | None:
    try:
        edited = build(cfg, attempt.fork)
    except LimitError:
        return None
    return edited if edited.network else None


def suggest_sizes(attempt: Attempt) -> str:
    """The nearest input sizes at which every route and shortcut lines up, or nothing."""
    net = SectionReader(attempt.cfg.sections[0], attempt.fork, Findings())
    size = attempt.cfg.size or (net.integer("width", 0), net.integer("height", 0))
    for step in (8, 16, 32, 64, 128, 256):
        # If odd multiples of the step line up, all multiples do.
        if _try(replace(attempt.cfg, size=(5 * step, 3 * step)), attempt):
            below = [max(step, side // step * step) for side in size]
            above = [-(-side // step) * step for side in size]
            offers = " or ".join(dict.fromkeys(named("size", f"{width}x{height}") for width, height in (below, above)))
            return f"Its maps line up where width and height are multiples of {step}: try {offers}."
    return ""
