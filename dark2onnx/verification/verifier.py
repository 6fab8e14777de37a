"""`verify`: which checks run, at what tolerance, and their report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import onnx

from dark2onnx.base.errors import ModelError, OptionError
from dark2onnx.base.options import takes
from dark2onnx.base.spelling import named
from dark2onnx.base.values import check_type
from dark2onnx.frontends import adjust, read_source
from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import show
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import Adjustments, ReadingOptions, SourceOptions
from dark2onnx.model.signature import check_options, output_names
from dark2onnx.runtime.session import Session
from dark2onnx.verification import layers
from dark2onnx.verification.checks import Checks
from dark2onnx.verification.decoding import decoding_errors
from dark2onnx.verification.feeds import make_feeds
from dark2onnx.verification.options import VerifyOptions
from dark2onnx.verification.report import Report
from dark2onnx.verification.rules import source_differences
from dark2onnx.verification.steps import FLOAT32_STEP_LIMIT, StepFindings, check_float32_steps, check_reduced_steps
from dark2onnx.verification.subject import Subject
from dark2onnx.vision.pictures.arrays import Picture, expand

# A widened tolerance is this many times the oracle's own noise. At float32 that comes from the input alone.
_FLOAT32_MARGIN = 8
_REDUCED_MARGIN = 4


@takes(VerifyOptions)
def verify(model: Model, network: Network, options: VerifyOptions) -> Report:
    """Run a model as it is, hold it against the oracle's evaluation of a network, and return a Report.

    The model must be from these very weights, and its outputs within the tolerance. Its inner layers must agree too:
    small scores or a softmax over many classes would otherwise hide a wrong one.

    Args:
        model: A path, an `onnx.ModelProto` or its bytes. It may be from another converter.
        network: From `load`.
    """
    proto = read_model(model)
    check_type("network", network, Network, "dark2onnx.load")
    pictures = list(expand(options.image))
    if pictures and network.size is None:
        raise OptionError(f"{named('image')} has no effect on a network with a flat input")
    if not is_ours(proto):
        from dark2onnx.verification.audit.auditor import audit

        return audit(proto, network, pictures, options)
    info = info_of(proto)
    run = partial(_run_checks, proto, info, _as_converted(network, info), pictures, options)
    precision = info.plan.number_format
    report, checks = run(precision.tolerance if options.tolerance is None else options.tolerance)
    if report.passed or report.faults or options.tolerance is not None:
        return report
    # A narrow miss may be the network's own sensitivity to rounding.
    miss = checks.largest_error
    if not report.tolerance < miss <= precision.widest_tolerance:
        return report
    noise = checks.rounding_noise()
    widened = min((_REDUCED_MARGIN if precision.is_reduced else _FLOAT32_MARGIN) * noise, precision.widest_tolerance)
    if noise > precision.widest_tolerance or widened < miss:
        return report
    report, _ = run(float(f"{widened:.2g}"))
    change = f"rounding each layer to {precision.float_type}" if precision.is_reduced else "the input's last bit"
    reason = f"{change} moves this network by {noise:.1e} in the oracle, so the tolerance was widened"
    return replace(report, notes=[*report.notes, reason])


def _run_checks(
    model: onnx.ModelProto,
    info: ModelInfo,
    network: Network,
    pictures: Sequence[Picture],
    options: VerifyOptions,
    tolerance: float,
) -> tuple[Report, Checks]:
    precision = info.plan.number_format
    feeds = make_feeds(network, info.plan, pictures)
    first_feed = next(feeds)  # which refuses a check that cannot fit, before a provider tries to
    opener: Callable[..., Session] = partial(Session, exact=True, **options.keywords(RunOptions))
    session = opener(model)
    provider = session.provider
    notes = [*session.notes, *_notes(info, network)]
    subject = Subject(model, info, network, partial(opener, provider=provider))
    checks = Checks(subject, tolerance)
    for inputs in chain([first_feed], feeds):
        checks.compare_outputs(inputs, session.run(inputs))
    del session
    checks.compare_layers()
    is_wide = precision.is_reduced or (options.tolerance is None and tolerance > precision.tolerance)
    decoding_error = max(decoding_errors(subject, checks.worst_feed, is_wide), default=None)
    if precision.step_limits:
        scale = 1 if options.tolerance is None else options.tolerance / precision.tolerance
        steps = check_reduced_steps(subject, checks, provider, precision.step_limits, scale)
    else:
        steps = check_float32_steps(subject, checks) if is_wide else StepFindings()
    layer_error = max(checks.inner_errors.values(), default=0.0)
    numbers_agree = (
        steps.wrong_layer is None
        and max(checks.output_errors.values()) <= tolerance
        and layer_error <= checks.layer_limit
        and (decoding_error or 0) <= (FLOAT32_STEP_LIMIT if is_wide else tolerance)
    )
    causes = [*source_differences(network, info), *steps.causes]
    faults = list(causes)
    if checks.too_small:
        larger = " and ".join(map(named, sorted(checks.too_small)))
        if pictures:
            faults.append(
                f"NMS in the model leaves out detections in these pictures. Convert it with a larger {larger}"
            )
        else:
            notes.append(f"the synthetic pictures need a larger {larger}, so only their best detections were compared")
    difference = steps.wrong_layer or layers.first_difference(network, checks.inner_errors, tolerance)
    report = Report(
        passed=numbers_agree and not faults,
        tolerance=tolerance,
        provider=provider,
        inputs=checks.inputs,
        errors=checks.output_errors,
        layers_compared=len(checks.inner_errors),
        layer_error=layer_error,
        decoding_error=decoding_error,
        kernels_compared=steps.kernels_compared,
        weight_error=steps.weight_error,
        single_layer_error=steps.single_layer_error,
        first_difference=None if numbers_agree else difference,
        faults=faults,
        causes=causes,
        notes=notes,
    )
    return report, checks


def _notes(info: ModelInfo, network: Network) -> list[str]:
    differing = [key for key, value in info.source.hashes.items() if network.source.hashes.get(key) != value]
    if info.weights_checksum and "weights" in differing:  # which says whether the values differ too
        differing.remove("weights")
    notes = [f"the model was converted from another {' and '.join(differing)} file"] if differing else []
    if network.names and network.names != info.names:
        notes.append(f"the model's class names differ from those of {network.names_file or 'the source'}")
    return [*notes, *info.notes, *network.notes]


def load_as_converted(model: onnx.ModelProto, source: Path, given: SourceOptions) -> Network:
    """Read the source with the options that the model records, where none are given."""
    if is_ours(model):
        given = _with_recorded_options(given, info_of(model))
    return adjust(read_source(source, given, was_converted=is_ours(model)), Adjustments(names=given.names))


def _with_recorded_options(given: SourceOptions, info: ModelInfo) -> SourceOptions:
    recorded = {name: getattr(info.source, name) for name in ReadingOptions.declarations() if name not in given.given()}
    return replace(given, size=info.size if len(info.input_shape) == 3 else None, **recorded)


def _as_converted(network: Network, info: ModelInfo) -> Network:
    """The network at the size and with the rules that the user chose for the model."""
    kinds = {(len(item.input_shape), item.input_shape[0], item.task) for item in (info, network)}
    if len(kinds) > 1:
        raise ModelError(
            f"the model ({info.task}, input {show(info.input_shape)}) was not made from this network "
            f"({network.task}, input {show(network.input_shape)})"
        )
    sized = network.resized(info.size) if network.size else network
    network = info.with_chosen_rules(replace(sized, dynamic_size=info.dynamic_size))
    check_options(network, info.plan)
    if not info.outputs.keys() <= output_names(network, info.plan).keys():
        raise ModelError(f"the model has the outputs {', '.join(info.outputs)}, which this network does not give")
    return network
