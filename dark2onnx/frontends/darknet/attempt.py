"""Builds the sections of a cfg into a network, as one fork would, and collects everything that is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dark2onnx.base.errors import LimitError, OptionError, ShapeError, SourceError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.frontends.darknet import combining
from dark2onnx.frontends.darknet.cfg import Fault, Section, quote
from dark2onnx.frontends.darknet.context import Assembly, Context, LayerOutput
from dark2onnx.frontends.darknet.dropped_lines import report_dropped_lines
from dark2onnx.frontends.darknet.forks import Fork, refused_keys
from dark2onnx.frontends.darknet.reader import Findings, SectionReader
from dark2onnx.frontends.darknet.sections import sections_of, why_unknown
from dark2onnx.frontends.darknet.weights import USUAL_HEADER_BYTES, WeightStream
from dark2onnx.ir.builder import Builder, concat
from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import Shape
from dark2onnx.ir.rules import OBJECTNESS, ResizeRule, Task
from dark2onnx.ir.source import Source


@dataclass(frozen=True)
class Cfg:
    path: Path
    sections: Sequence[Section]
    size: Size | None = None  # replaces the one in [net]


@dataclass(frozen=True)
class Attempt:
    """What one fork makes of a cfg."""

    cfg: Cfg
    fork: Fork
    findings: Findings
    network: Network | None = None  # None where there are faults
    floats: int = 0  # how many weights it reads
    misaligned: bool = False  # it joins maps of different sizes


def build(cfg: Cfg, fork: Fork, weights: WeightStream | None = None) -> Attempt:
    """Without `weights`, the network has placeholders, and takes next to no memory."""
    findings = Findings()
    net = SectionReader(cfg.sections[0], fork, findings)
    input_shape = _input_shape(net, cfg.size)
    sections = list(cfg.sections[1:])
    try:
        builder = Builder(input_shape)
    except LimitError as error:
        raise LimitError(f"{cfg.path}, line {net.line('width')}: {error}") from error
    stream = weights or WeightStream()
    assembly = Assembly(sections, fork, cfg.path, stream, builder, _kept_activations(sections, fork))
    letterbox = net.flag("letter_box")
    misaligned = False
    report_dropped_lines(net)
    for section in sections:
        context = Context(assembly, SectionReader(section, fork, findings))
        try:
            misaligned |= isinstance(_add_layer(context, net.failed), combining.MisalignedError)
        except LimitError as error:
            context.options.fault("", f"layer {context.index} [{section.name}]: {error}")
            break
    if not findings.faults and not any(output.value for output in assembly.outputs):
        findings.faults.append(Fault(sections[0].line, "no layer computes anything"))
    if findings.faults:
        return Attempt(cfg, fork, findings, misaligned=misaligned)
    return Attempt(cfg, fork, findings, _finish(assembly, letterbox), stream.position)


def _input_shape(net: SectionReader, size: Size | None) -> Shape:
    channels, height, width = (net.integer(key, 0, minimum=0) for key in ("channels", "height", "width"))
    if not (channels and (size or (height and width))) and (inputs := net.integer("inputs", 0, minimum=0)):
        if size:
            raise OptionError(f"{named('size')} does not apply: this cfg has a flat input (inputs=)")
        return (inputs,)
    width, height = size or (width, height)
    if not (channels and height and width):
        net.fault("", "[net] needs width=, height= and channels=, or inputs= for a flat input")
    return (channels or 3, height or 416, width or 416)


def _kept_activations(sections: Sequence[Section], fork: Fork) -> frozenset[int]:
    """The layers that a route or shortcut reads. Darknet keeps their activations despite bin_output=1."""
    kept = set()
    for index, section in enumerate(sections):
        combines = section.name in ("shortcut", "sam", "scale_channels")
        if combines or section.name == "route":
            listed = SectionReader(section, fork, Findings()).numbers("from" if combines else "layers", whole=True)
            kept |= {int(item if item >= 0 else index + item) for item in ([-1, *listed[:1]] if combines else listed)}
    return frozenset(kept)


def _add_layer(context: Context, input_is_guess: bool) -> SourceError | None:
    options = context.options
    section = context.options.section
    start = context.weights.position
    context.builder.begin_layer(section.name, section.line)
    value = context.previous.value
    failure = None
    layer = f"layer {context.index} [{section.name}]"
    context.reads_guess = input_is_guess
    build_section = sections_of(context.fork).get(section.name)
    if build_section is None:
        options.fault("", why_unknown(section.name, context.fork))
    else:
        try:
            value = build_section(context)
        except SourceError as error:
            if context.weights.is_real:  # the weights are at fault, and later layers would read the wrong ones
                raise type(error)(f"{context.assembly.path}, line {section.line}: {layer}: {error}") from error
            if not (isinstance(error, ShapeError) and (context.reads_guess or options.failed)):
                options.fault("", f"{layer}: {error}")
                failure = error
            options.failed = True
        _check_other_lines(context)
    context.builder.end_layer(value, context.weights.position - start, context.sources)
    if options.failed:
        is_image = value is not None and len(value.shape) == 3
        context.assembly.outputs.append(LayerOutput(value, is_image, is_guess=True))
    else:
        output = LayerOutput(value, context.is_image, context.reads_guess, context.kernel, context.is_linear)
        context.assembly.outputs.append(output)
    return failure


def _check_other_lines(context: Context) -> None:
    options = context.options
    if context.fork.is_port:
        for key in refused_keys(options.section):
            options.fault(key, f"{context.fork.name} stops at '{quote(key)}', so it did not train this cfg as it is")
    else:
        report_dropped_lines(options)


def _ends_in_class_scores(assembly: Assembly, last: int) -> bool:
    source = assembly.outputs[last - 1].value if last else None
    return assembly.sections[last].name == "softmax" and source is not None and source.size == source.shape[0]


def _task(assembly: Assembly, last: int) -> Task:
    if assembly.decoded:
        return "detect"
    options = SectionReader(assembly.sections[last], assembly.fork, Findings())
    one_distribution = options.integer("groups", 1) == 1 and not options.has("tree")
    return "classify" if one_distribution and _ends_in_class_scores(assembly, last) else "features"


def _resize_rule(assembly: Assembly, last: int, letterbox: bool) -> ResizeRule:
    fork = assembly.fork
    if not assembly.decoded and _ends_in_class_scores(assembly, last):
        return ResizeRule(fork.classifier_fit)
    if any(section.name == "detection" for section in assembly.sections):
        return ResizeRule("stretch")
    return replace(fork.detector_resize, fit="letterbox") if letterbox else fork.detector_resize


def _finish(assembly: Assembly, letterbox: bool) -> Network:
    last, result = [(index, output.value) for index, output in enumerate(assembly.outputs) if output.value][-1]
    task = _task(assembly, last)
    decoded = assembly.decoded
    facts = {
        "task": task,
        "source": Source("darknet"),
        "resize": _resize_rule(assembly, last, letterbox),
        "weights_bytes": USUAL_HEADER_BYTES + 4 * assembly.weights.position,
    }
    if not decoded:
        return assembly.builder.finish(result, classes=result.size if task == "classify" else 0, **facts)
    classes = max(item.scores.shape[0] for item in decoded)
    candidates = concat([concat([item.boxes, item.scores.extend(classes)]) for item in decoded], axis=1)
    side_outputs = {}
    if any(item.objectness for item in decoded):
        gates = [item.objectness or item.boxes.take(range(1)) * 0 + 1 for item in decoded]
        side_outputs[OBJECTNESS] = concat(gates, axis=1).name
    return assembly.builder.finish(
        candidates,
        heads=tuple(item.head for item in decoded),
        raw_outputs={f"head{index}": item.head.feed for index, item in enumerate(decoded)},
        side_outputs=side_outputs,
        classes=classes,
        nms=decoded[-1].nms,
        **facts,
    )
