"""Where a file leaves its source, and what it does there."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.layouts import Arrays
from dark2onnx.verification.audit.decoding import DecodingCheck, check_decoding
from dark2onnx.verification.audit.explanations import OTHER_WEIGHTS
from dark2onnx.verification.audit.limits import RoundingLimits
from dark2onnx.verification.audit.outputs import BoxMatch, MapMatch, Match
from dark2onnx.verification.audit.running import FileRunner, PictureCheck
from dark2onnx.verification.audit.tracing import Finding, Tracer


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # by layer
    match: Match
    outputs: Arrays
    convolutions: int  # that were paired
    layer_error: float  # the largest that one step causes
    decoding_error: float | None
    is_in_body: bool  # a convolution shows a fault, whatever the outputs are meant to hold
    confirms_layout: bool

    @property
    def is_explained(self) -> bool:
        return all(finding.text for finding in self.findings)

    def causes(self, network: Network) -> list[str]:
        """One sentence for each kind of finding. None unless together they reproduce the whole file."""
        alike: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in self.findings if self.is_explained else ():
            alike[str(finding.text)].append(finding)
        return [_sentence(network, text, findings) for text, findings in alike.items()]


def _sentence(network: Network, text: str, findings: Sequence[Finding]) -> str:
    more = len({finding.layer for finding in findings}) - 1
    others = f" and {more} more layer{'s' if more > 1 else ''}" if more else ""
    gaps = [finding.weights_gap for finding in findings if finding.weights_gap]
    size = f". The weights differ by up to {float(f'{100 * max(gaps):.2g}'):g}%" if text == OTHER_WEIGHTS else ""
    return f"In {network.layers[findings[0].layer]}{others}, {text}{size}."


def diagnose(runner: FileRunner, worst: PictureCheck, limits: RoundingLimits) -> Diagnosis:
    model = runner.traced
    network = runner.network
    images = worst.own[INPUT]
    tracer = Tracer(model, network, limits)
    outputs: dict[str, Array] = {}

    def expose(tensors: Sequence[str]) -> Arrays:
        results = runner.expose(worst.batch, tensors)
        outputs.update({value.name: results[value.name] for value in model.graph.output})
        return {name: results[name][-1:] for name in tensors if getattr(results[name], "ndim", 0) == 4}

    if not tracer.pairs:
        expose([])
    match = worst.match
    checks: list[DecodingCheck] = []
    was_followed = tracer.follow(images, expose)
    body_doubt = tracer.has_doubts
    maps = {value: tracer.step_to(value).values.get(value) for value in network.last_maps} if was_followed else {}
    own = {value: x for value, x in maps.items() if x is not None}
    if len(own) == len(network.last_maps):
        # With the file's own maps, a fault in the body no longer blurs how the outputs are to be read.
        match = runner.match(network, outputs, len(worst.batch), {INPUT: images, **own})
        if isinstance(match, MapMatch):
            tracer.check_outputs(match.values)
        elif match.heads:
            parts = zip(network.heads, network.candidates_by_head(), match.heads, strict=True)
            checks = [check_decoding(tracer, *part, limits.decoding) for part in parts]
    findings = [*tracer.findings, *(finding for check in checks for finding in check.findings)]
    if unexplained := tracer.unexplained(expose):
        findings.append(unexplained)
    elif isinstance(match, BoxMatch) and not checks:
        findings.append(Finding(network.heads[0].layer, float("inf")))
    return Diagnosis(
        findings=sorted(findings, key=lambda finding: finding.layer),
        match=match,
        outputs=outputs,
        convolutions=len(tracer.pairs),
        layer_error=max(tracer.errors.values(), default=0.0),
        decoding_error=max((check.error for check in checks), default=None),
        is_in_body=bool(tracer.findings) or (body_doubt and tracer.has_doubts),
        confirms_layout=any(check.confirms_layout for check in checks),
    )
