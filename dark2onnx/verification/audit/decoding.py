"""Checks a file's decoding by itself, on the file's own head maps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.foreign.layouts import ScoredBoxes
from dark2onnx.ir.network import INPUT, Head
from dark2onnx.verification.audit.explanations import other_activation
from dark2onnx.verification.audit.heads import DecodedHead, explain_head, explain_part, head_error, part_error
from dark2onnx.verification.audit.steps import Step
from dark2onnx.verification.audit.tracing import Finding, Tracer


@dataclass(frozen=True)
class DecodingCheck:
    error: float
    findings: list[Finding]
    confirms_layout: bool  # enough agrees to show that the outputs are meant as they were read


def check_decoding(tracer: Tracer, head: Head, output: str, theirs: ScoredBoxes, limit: float) -> DecodingCheck:
    step = tracer.step_to(head.feed)

    def decoded(feed: Array) -> DecodedHead:
        return DecodedHead.of(tracer.network, head, output, {INPUT: step.values[INPUT], head.feed: feed})

    if tracer.withdraw_other_weights(step, lambda step: head_error(theirs, decoded(step.values[head.feed]).candidates)):
        step = tracer.step_to(head.feed)
    own = decoded(step.values[head.feed])
    error = head_error(theirs, own.candidates)
    for variant, feed in _possible_maps(tracer, step, head):
        texts = explain_head(own if feed is step.values[head.feed] else decoded(feed), head, theirs, limit)
        if texts is not None:
            tracer.accept(variant, error)
            return DecodingCheck(error, [Finding(head.layer, error, text) for text in texts], True)
    return DecodingCheck(error, [Finding(head.layer, error)], _confirms_layout(own, theirs, limit))


def _possible_maps(tracer: Tracer, step: Step, head: Head) -> Iterator[tuple[Step, Array]]:
    """What the file may decode. Its last probe lies before the last activation."""
    feed = step.values[head.feed]
    yield step, feed
    read = {name for node in step.nodes for name in node.inputs}
    if any(pair.source.output in read and not pair.by_weights for pair in tracer.pairs):
        # Nothing has shown the order of these filters, and an optimiser may have put the anchors last.
        yield step, feed.reshape(1, -1, len(head.anchors), *feed.shape[2:]).swapaxes(1, 2).reshape(feed.shape)
    for variant in tracer.search.trials(step, other_activation):
        yield variant, variant.values[head.feed]


def _confirms_layout(head: DecodedHead, theirs: ScoredBoxes, limit: float) -> bool:
    """False for what other layouts of the same shape give: other units, a corner for the centre, or other scores."""
    own = head.candidates
    with np.errstate(all="ignore"):
        if theirs.scores.min() < -limit or theirs.scores.max() > 1 + limit:
            return False
        if theirs.objectness is not None and np.allclose(
            theirs.scores, own.scores * theirs.objectness, 10 * limit, 1e-7
        ):
            return False
        if explain_part("centres", head, theirs, limit) is not None:
            return True
        is_corner = np.allclose(np.abs(theirs.centres - own.centres), own.sizes / 2, 0.1, 10 * limit)
    return part_error("sizes", theirs, own) <= limit and not is_corner
