"""`verify` for a file without dark2onnx metadata: the verdict."""

from collections.abc import Sequence
from functools import partial

import onnx

from dark2onnx.base.errors import ModelError
from dark2onnx.foreign.layouts import unknown_layout
from dark2onnx.ir.network import Network
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.precisions import PRECISIONS
from dark2onnx.runtime.session import Session
from dark2onnx.verification.audit.cost import Cost
from dark2onnx.verification.audit.diagnosis import Diagnosis, diagnose
from dark2onnx.verification.audit.fusions import has_blocked_layout
from dark2onnx.verification.audit.limits import RoundingLimits, limits_for
from dark2onnx.verification.audit.outputs import MapMatch
from dark2onnx.verification.audit.remedy import remedy, remedy_notes
from dark2onnx.verification.audit.running import FileRunner
from dark2onnx.verification.options import VerifyOptions
from dark2onnx.verification.report import Difference, Report
from dark2onnx.vision.pictures.arrays import Picture

_MOST_ADDED_UP = 10  # tolerances, for the outputs of a file in which no step is further off than its rounding
_MADE_UP_FOR = 30  # a layer that is this many times further off than the outputs has been put right


def audit(model: onnx.ModelProto, network: Network, pictures: Sequence[Picture], options: VerifyOptions) -> Report:
    limits = limits_for(model)
    if limits is None:
        raise ModelError(
            "this model has no dark2onnx metadata and computes in INT8 or bfloat16, whose rounding can hide a fault. "
            "Verify the float file that it was made from, and compare the two with `dark2onnx eval`"
        )
    precision = PRECISIONS[limits.precision]
    open_session = partial(Session, exact=True, **options.keywords(RunOptions))
    runner = FileRunner(model, network, open_session, precision.is_reduced)
    cost = Cost(runner.network)
    errors: list[dict[str, float]] = []  # by picture
    worst = None
    for check in runner.checks(pictures):
        errors.append(check.match.errors)
        if pictures:
            cost.add(check.match, check.own)
        if worst is None or check.error > worst.error:
            worst = check
    assert worst
    varied = {name: check.error for name, check in runner.variations(worst)}
    diagnosis = diagnose(runner, worst, limits)

    tolerance = precision.tolerance if options.tolerance is None else options.tolerance
    error = max([worst.error, *varied.values()])
    notes = [*runner.notes, _reading_note(runner, diagnosis)]
    widest = max(_MOST_ADDED_UP * tolerance, min(precision.widest_tolerance, _MOST_ADDED_UP * worst.error))
    if options.tolerance is None and not diagnosis.findings and tolerance < error <= widest:
        tolerance = float(f"{1.05 * error:.2g}")
        notes.append(f"each layer by itself is within {limits.precision} rounding, so the tolerance was widened")
    passed = error <= tolerance and _is_harmless(diagnosis, worst.match.relative_error, limits, options.tolerance)
    if not passed:
        _refuse_a_guess(model, diagnosis)
    faults = [
        f"the model is right at first, but at {name} its error is {varied_error:.1e}"
        for name, varied_error in varied.items()
        if worst.error <= tolerance < varied_error and not diagnosis.findings
    ]
    first = None if passed else next(iter(diagnosis.findings), None)
    line = None if passed else remedy(model, runner.network, runner.input, diagnosis.match, limits.precision)
    if line:
        notes += remedy_notes(model, diagnosis.match)
    return Report(
        passed=passed,
        tolerance=tolerance,
        provider=runner.provider,
        inputs=len(errors) + len(varied),
        errors={name: max(picture.get(name, 0) for picture in errors) for name in worst.match.errors},
        layers_compared=diagnosis.convolutions,
        layer_error=diagnosis.layer_error,
        decoding_error=diagnosis.decoding_error,
        first_difference=Difference.of(runner.network.layers[first.layer], first.error) if first else None,
        faults=faults,
        causes=[] if passed else diagnosis.causes(runner.network),
        cost=cost.describe(),
        remedy=line,
        notes=notes,
    )


def _is_harmless(diagnosis: Diagnosis, relative_error: float, limits: RoundingLimits, given: float | None) -> bool:
    """Outputs within the tolerance prove little where scores are near zero, or where float16's tolerance is wide."""
    precision = PRECISIONS[limits.precision]
    if not diagnosis.findings:
        return True
    if given is not None:
        return relative_error <= given * precision.layer_allowance
    # An optimiser may hide a step, or change weights and make up for it later. No other finding has an innocent reason.
    if diagnosis.is_explained and not any(finding.weights_gap for finding in diagnosis.findings):
        return False
    if not precision.is_reduced:
        return relative_error <= precision.tolerance * precision.layer_allowance
    return relative_error <= min(limits.unexplained, diagnosis.layer_error / _MADE_UP_FOR)


def _refuse_a_guess(model: onnx.ModelProto, diagnosis: Diagnosis) -> None:
    """Outputs that differ are only wrong if they are meant as they were read."""
    if has_blocked_layout(model) and not diagnosis.is_explained:
        raise ModelError(
            "this model could not be shown to be right, and ONNX Runtime has optimised it for one kind of CPU (NCHWc), "
            "which hides its layers. Verify the file that it was optimised from"
        )
    if diagnosis.is_in_body or diagnosis.confirms_layout or diagnosis.is_explained:
        return
    if diagnosis.convolutions:
        reason = (
            f"its {diagnosis.convolutions} convolutions agree with the source, but its outputs hold no known layout"
        )
    else:
        reason = "shares no convolution with the source, so it is from another network, or in an unknown layout"
    raise unknown_layout(diagnosis.outputs, reason)


def _reading_note(runner: FileRunner, diagnosis: Diagnosis) -> str:
    match = diagnosis.match
    layout = match.layout if isinstance(match, MapMatch) else match.reading.layout
    reading = f": read as the {layout.name} layout" if layout else ""
    scale = ", with pixels from 0 to 255" if runner.input.white != 1 else ""
    return f"the model has no dark2onnx metadata{reading}{scale}"
