"""The comparisons of a model's outputs and inner layers with the oracle's."""

from collections.abc import Collection

import ml_dtypes  # noqa: F401  (gives NumPy the name bfloat16)
import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import PAST_ROWS, TRUNCATED, TRUNCATION_CAUSES, Arrays
from dark2onnx.model.options import LOWEST_SCORE
from dark2onnx.model.signature import direct_outputs
from dark2onnx.oracle import layouts
from dark2onnx.oracle.evaluation import compute
from dark2onnx.verification import comparison, layers
from dark2onnx.verification.subject import Subject


class Checks:
    """Collects the largest errors, by output and by inner value."""

    def __init__(self, subject: Subject, tolerance: float) -> None:
        network = subject.network
        precision = subject.info.plan.number_format
        self._subject = subject
        self._tolerance = tolerance
        self.layer_limit = tolerance * precision.layer_allowance if tolerance else 0.0
        self.output_errors = dict.fromkeys(subject.info.outputs.values(), 0.0)
        self.inner_errors: dict[str, float] = {}
        self.too_small: set[str] = set()  # the options whose room NMS ran out of
        self.inputs = 0
        self._layers = layers.checked_values(network) & subject.tensors.keys()
        has_candidates = network.output_kind == "candidates" and network.output in subject.tensors
        self._skips_background = has_candidates and precision.has_eight_bits
        self._watched = subject.decisive | ({network.output} if self._skips_background else set())
        self._watching_session = subject.exposing(self._watched) if self._watched else None
        # The feed whose outputs were furthest off, and the oracle's layers for its last picture.
        self._worst_error = -1.0
        self.worst_feed: Arrays = {}
        self._worst_layers: dict[str, Array] = {}

    def _note_inner(self, value: str, error: float) -> None:
        self.inner_errors[value] = max(error, self.inner_errors.get(value, 0))

    def compare_outputs(self, feed: Arrays, got: Arrays) -> None:
        """The oracle takes each decision on the model's own operands, provided that those are right."""
        subject = self._subject
        network = subject.network
        plan = subject.info.plan
        inputs, placement = subject.oracle_inputs(feed)
        exposed = self._watching_session.run(feed) if self._watching_session else {}
        seen = {}

        def observe(value: str, own: Array) -> Array:
            if value in self._layers:
                seen[value] = own[-1:].copy() if len(own) > 1 else own
            if value not in self._watched:
                return own
            theirs = subject.value_in(exposed, value, own.shape)
            if self._skips_background and value == network.output and theirs.shape == own.shape:
                own = _with_background_boxes(theirs, own, plan.score_threshold)
            if value not in subject.decisive:
                return own
            error = subject.value_error(value, theirs, own, inputs[INPUT])
            self._note_inner(value, error)
            return theirs if error <= (self._tolerance if value == network.output else self.layer_limit) else own

        values = compute(network, inputs, layouts.needed_values(network, plan), observe)
        want = subject.expected_outputs(values, placement)
        if plan.number_format.has_eight_bits and (subject.info.layout.by_head or subject.info.layout.keeps_factors):
            for role in subject.box_roles:
                want[role] = _with_background_rows(got[subject.info.outputs[role]], want[role], subject.info)
        errors = subject.output_errors(got, want, layouts.frame_of(values, placement), subject.info.outputs)
        self.output_errors |= {name: max(error, self.output_errors[name]) for name, error in errors.items()}
        self.inputs += len(inputs[INPUT])
        if TRUNCATED in want:
            self._note_truncation(got.get(TRUNCATED, want[TRUNCATED]))  # format 1 has no such output
        if (worst := max(errors.values())) > self._worst_error:
            self._worst_error = worst
            self.worst_feed = feed
            self._worst_layers = seen

    def _note_truncation(self, codes: Array) -> None:
        self.too_small |= {TRUNCATION_CAUSES[code] for code in TRUNCATION_CAUSES if code in codes}
        if self._subject.info.plan.max_detections:
            self.too_small.discard(TRUNCATION_CAUSES[PAST_ROWS])

    def compare_layers(self) -> None:
        for value, error in self.errors_when_exposing(list(self._worst_layers)).items():
            self._note_inner(value, error)

    def errors_when_exposing(self, values: list[str]) -> dict[str, float]:
        """Of some of the compared layers, in a run that exposes no others."""
        subject = self._subject
        batch = len(self.worst_feed[subject.info.plan.input_name])
        errors = {}
        for group in layers.in_groups(values, subject.network, batch):
            exposed = subject.exposing(group).run(self.worst_feed)
            for value in group:
                want = self._worst_layers[value]
                got = subject.value_in(exposed, value, (batch, *want.shape[1:]))[-1:]
                errors[value] = subject.layer_error(got, want)
        return errors

    @property
    def compared_layers(self) -> Collection[str]:
        return self._worst_layers.keys()

    @property
    def largest_error(self) -> float:
        """In units of the tolerance. Where a layout decides on the candidates, their error counts for its outputs'."""
        subject = self._subject
        of_layers = max(self.inner_errors.values(), default=0.0) / subject.info.plan.number_format.layer_allowance
        return max(of_layers, self.inner_errors.get(subject.network.output, max(self.output_errors.values())))

    def rounding_noise(self) -> float:
        """How far rounding moves the oracle's own results, in units of the tolerance. The model has no part in it.

        At float32 the input changes in its last bit. At 16 bits, every layer's result is rounded as well.
        """
        subject = self._subject
        network = subject.network
        precision = subject.info.plan.number_format
        last = {name: array[-1:] for name, array in subject.oracle_inputs(self.worst_feed)[0].items()}
        body = {node.output for node in network.nodes_for(network.last_maps)}

        def rounded(value: str, own: Array) -> Array:
            return own.astype(precision.float_type).astype(np.float32) if value in body else own

        wanted = [*self._worst_layers, network.output]
        exact = compute(network, last, wanted)
        moved = compute(network, last | {INPUT: np.nextafter(last[INPUT], np.float32(2))}, wanted, rounded)
        noise = [subject.layer_error(moved[value], exact[value]) for value in self._worst_layers]
        noise = [error / precision.layer_allowance for error in noise]
        # As outputs, the heads and taps have a stricter measure than as layers.
        direct = direct_outputs(network, subject.info.plan)
        maps = {role: value for role, value in direct.items() if value in self._worst_layers}
        noise += [comparison.map_error(moved[value], exact[value], subject.info, role) for role, value in maps.items()]
        if network.output_kind != "detections":  # their rows may swap
            got, want = moved[network.output], exact[network.output]
            if self._skips_background:
                want = _with_background_boxes(got, want, subject.info.plan.score_threshold)
            noise.append(subject.value_error(network.output, got, want, last[INPUT]))
        return max(noise, default=0.0)


def _with_background_boxes(theirs: Array, own: Array, score_threshold: float) -> Array:
    """The oracle's candidates, with the model's boxes where neither side sees an object.

    Training leaves those boxes free, so they can be many pictures wide, and 8 bits move them by as much.
    """
    scores = np.maximum(theirs[:, 4:], own[:, 4:]).max(axis=1, keepdims=True)
    is_background = scores < min(LOWEST_SCORE, score_threshold)
    return np.concatenate([np.where(is_background, theirs[:, :4], own[:, :4]), own[:, 4:]], axis=1)


def _with_background_rows(theirs: Array, own: Array, info: ModelInfo) -> Array:
    """The same for layouts whose rows hold a box, objectness and classes."""
    if theirs.shape != own.shape:
        return own
    objectness = np.maximum(theirs[..., 4:5], own[..., 4:5])
    boxes = np.where(objectness < min(LOWEST_SCORE, info.plan.score_threshold), theirs[..., :4], own[..., :4])
    classes = own[..., 5:]
    if info.layout.keeps_factors:  # a class probability counts only as far as it moves a score
        classes = theirs[..., 5:] + (classes - theirs[..., 5:]) * objectness
    return np.concatenate([boxes, own[..., 4:5], classes], axis=-1)
