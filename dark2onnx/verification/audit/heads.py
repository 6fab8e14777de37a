"""What a converter may have done differently in decoding a head.

Centres, sizes and scores do not depend on one another, so each has its own table of explanations.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.foreign.layouts import ScoredBoxes
from dark2onnx.frontends.yolo_head import decode_yolo
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder, concat
from dark2onnx.ir.network import INPUT, Head, Network
from dark2onnx.oracle.evaluation import compute
from dark2onnx.oracle.operations import place_boxes

BoxPart = Literal["centres", "sizes", "scores"]
Form = Literal["exp", "squared", "squared-no-sigmoid"]

_FORMS: dict[Form, str] = {
    "exp": "a sigmoid, and exp for sizes",
    "squared": "a sigmoid, and squares for sizes, as new_coords=1 after a logistic layer does",
    "squared-no-sigmoid": "no sigmoid, and squares for sizes, as new_coords=1 does",
}
_LOW_SCORE = 0.01  # scores above this are compared by their ratio, so that a picture of nothing still shows a fault
_MOST_STRIDE_RATIO = 8
_SLIGHT_FIT = 0.8  # times the error, for a scale_x_y that hides in rounding
_LEAST_GAIN_GAP = 0.03
_AS_GOOD = 1.2  # times the error of an explanation's best hypothesis, for a plainer one


@dataclass(frozen=True)
class DecodedHead:
    """One head for one picture, with what its boxes were placed from."""

    candidates: ScoredBoxes
    place: ops.PlaceBoxes
    operands: tuple[Array, ...]  # of `place`

    @classmethod
    def of(cls, network: Network, head: Head, output: str, known: Mapping[str, Array]) -> "DecodedHead":
        node = next(node for node in network.nodes_for([output], known) if isinstance(node.op, ops.PlaceBoxes))
        assert isinstance(node.op, ops.PlaceBoxes)
        values = compute(network, known, [output, *node.inputs, head.objectness or output])
        objectness = values[head.objectness][0].T if head.objectness else None
        rows = values[output][0].T
        size = np.array(known[INPUT].shape[:1:-1], np.float32)
        candidates = ScoredBoxes(rows[:, :2] / size, rows[:, 2:4] / size, rows[:, 4:], objectness)
        return cls(candidates, node.op, tuple(values[name] for name in node.inputs))

    @property
    def size(self) -> Array:
        """Of the input, as width and height."""
        return np.array(self.operands[2].shape[:1:-1])

    @property
    def strides(self) -> Array:
        return np.asarray(self.size / self.operands[1].shape[:1:-1])

    def placed(self, place: ops.PlaceBoxes) -> ScoredBoxes:
        boxes = place_boxes(place, *self.operands)[0].T
        return replace(self.candidates, centres=boxes[:, :2] / self.size, sizes=boxes[:, 2:] / self.size)

    def in_form(self, form: Form) -> "DecodedHead":
        _, feed, images = self.operands
        builder = Builder(images.shape[1:])
        builder.begin_layer("yolo")
        fed = builder.constant(feed[0])
        head, boxes, scores = decode_yolo(fed, 0, self.place.anchors, form, self.place.gain)
        output = concat([boxes, scores])
        other = DecodedHead.of(builder.finish(output, task="detect", source=None), head, output.name, {INPUT: images})
        return replace(other, candidates=other.placed(self.place), place=self.place)


def _rms(ratios: Array) -> float:
    value = float(np.sqrt(np.square(ratios, dtype=np.float64).mean()))
    return np.inf if np.isnan(value) else value


def part_error(part: BoxPart, theirs: ScoredBoxes, own: ScoredBoxes) -> float:
    """An RMS error, scaled so that rounding gives about as much in each part."""
    with np.errstate(all="ignore"):
        if part == "centres":
            return _rms((theirs.centres - own.centres) / (0.2 + np.abs(own.sizes)))
        if part == "sizes":
            return _rms((theirs.sizes - own.sizes) / (0.5 + np.abs(own.sizes)))
        return max(_rms((got - want) / (_LOW_SCORE + np.abs(want))) for got, want in score_columns(theirs, own))


def head_error(theirs: ScoredBoxes, own: ScoredBoxes) -> float:
    return max(part_error(part, theirs, own) for part in get_args(BoxPart))


def score_columns(theirs: ScoredBoxes, own: ScoredBoxes) -> Iterator[tuple[Array, Array]]:
    """Pairs of the file's and the oracle's. A class index is right if that class scores as high as the best."""
    if theirs.objectness is not None and own.objectness is not None:
        yield theirs.objectness, own.objectness
    if theirs.labels is None:
        yield theirs.scores, own.scores
        return
    is_class = theirs.labels == np.arange(own.scores.shape[1])
    yield theirs.scores, own.scores.max(axis=1, keepdims=True)
    yield theirs.scores, (own.scores * is_class).sum(axis=1, keepdims=True)


Hypotheses = Iterator[tuple[str, ScoredBoxes]]


def _rounded(values: Array) -> Iterator[Array]:
    """A fitted value with ever more digits, so that the plainest one that reproduces the file is stated."""
    for digits in (2, 3, 4, 6):
        yield np.array([float(f"{value:.{digits}g}") for value in np.ravel(values)]).reshape(np.shape(values))


def _fit(columns: list[Array], target: Array, own: ScoredBoxes) -> Array:
    """Least squares, in which large boxes count for less, since their corners round by more."""
    weights = 1 / (1 + np.abs(own.sizes))
    matrix = np.stack([np.nan_to_num(column * weights).ravel() for column in columns], axis=1).astype(np.float64)
    return np.asarray(np.linalg.lstsq(matrix, np.nan_to_num(target * weights, posinf=0, neginf=0).ravel())[0])


def _fitted_gain(head: DecodedHead, theirs: ScoredBoxes) -> float:
    middle, spread = (head.placed(replace(head.place, gain=gain)).centres for gain in (0, 1))
    return float(_fit([spread - middle], theirs.centres - middle, head.candidates)[0])


def _gain_text(gain: float, head: DecodedHead) -> str:
    return f"scale_x_y is {gain:g}, where the source has {head.place.gain:g}"


def _scale_x_y(head: DecodedHead, theirs: ScoredBoxes) -> Hypotheses:
    for (gain,) in _rounded(np.array([_fitted_gain(head, theirs)])):
        yield _gain_text(gain, head), head.placed(replace(head.place, gain=gain))


def _grid_offset(head: DecodedHead, theirs: ScoredBoxes) -> Hypotheses:
    own = head.candidates
    cell = np.broadcast_to(head.strides / head.size, own.centres.shape)
    for (shift,) in _rounded(_fit([cell], theirs.centres - own.centres, own)):
        text = f"centres are {shift:g} of a cell off, as when the offset that goes with scale_x_y is wrong"
        yield text, replace(own, centres=own.centres + shift * cell)


def _stride(head: DecodedHead, theirs: ScoredBoxes) -> Hypotheses:
    own = head.candidates
    ratios = _fit([own.centres * axis for axis in np.eye(2)], theirs.centres, own)
    # Pixels in place of fractions, or the reverse, are another layout.
    is_unit = np.allclose(ratios, head.size, rtol=0.01) or np.allclose(1 / ratios, head.size, rtol=0.01)
    if not is_unit and np.all(np.abs(np.log(ratios)) <= np.log(_MOST_STRIDE_RATIO * 1.01)):
        for strides in _rounded(ratios * head.strides):
            text = f"the stride is {_pair(strides)}, where the source has {_pair(head.strides)}"
            yield text, replace(own, centres=own.centres * strides / head.strides)


def _pair(values: Array) -> str:
    return "×".join(dict.fromkeys(f"{value:g}" for value in values))


def _anchors(head: DecodedHead, theirs: ScoredBoxes) -> Hypotheses:
    own = np.array(head.place.anchors)
    ratios = np.nanmedian((theirs.sizes / head.candidates.sizes).reshape(len(own), -1, 2), axis=1)

    def with_anchors(anchors: Array) -> ScoredBoxes:
        return head.placed(replace(head.place, anchors=tuple((width, height) for width, height in anchors)))

    for ratio in _rounded(np.asarray(np.median(ratios))):
        text = f"every width and height is {ratio:g} times the source's, as when anchors are scaled by a wrong stride"
        yield text, with_anchors(own * ratio)
    for anchors in _rounded(own * ratios):
        found, source = (" ".join(f"{width:g},{height:g}" for width, height in pairs) for pairs in (anchors, own))
        yield f"the anchors are {found}, where the source has {source}", with_anchors(anchors)


def _dropped_factor(head: DecodedHead, theirs: ScoredBoxes) -> Hypotheses:
    own = head.candidates
    if own.objectness is not None:
        alone = np.broadcast_to(own.objectness, own.scores.shape)
        yield "the score is objectness alone: the class probability is dropped", replace(own, scores=alone)
        probabilities = np.nan_to_num(own.scores / own.objectness)
        yield "the score is the class probability alone: objectness is dropped", replace(own, scores=probabilities)


def _class_order(head: DecodedHead, theirs: ScoredBoxes) -> Hypotheses:
    own = head.candidates
    if theirs.labels is None:
        mine, others = (scores.T.astype(np.float64) for scores in (own.scores, theirs.scores))
        order = (np.square(mine).sum(axis=1) - 2 * others @ mine.T).argmin(axis=1)
        if len(set(order)) == len(order):
            shown = ", ".join(map(str, order[:10])) + (", …" if len(order) > 10 else "")
            yield f"the classes come in another order: {shown}", replace(own, scores=own.scores[:, order])


EXPLANATIONS: dict[BoxPart, tuple[Callable[[DecodedHead, ScoredBoxes], Hypotheses], ...]] = {
    "centres": (_scale_x_y, _grid_offset, _stride),
    "sizes": (_anchors,),
    "scores": (_dropped_factor, _class_order),
}


def explain_part(part: BoxPart, head: DecodedHead, theirs: ScoredBoxes, limit: float) -> list[str] | None:
    """No text where the part agrees, one where an explanation reproduces it, and otherwise None."""
    error = part_error(part, theirs, head.candidates)
    with np.errstate(all="ignore"):
        if error <= limit:
            return _slight_scale_x_y(head, theirs, error) if part == "centres" and error > limit / 5 else []
        for explanation in EXPLANATIONS[part]:
            errors = {text: part_error(part, theirs, candidates) for text, candidates in explanation(head, theirs)}
            enough = min(limit, error / 2, _AS_GOOD * min(errors.values(), default=0) + limit / 20)
            if text := next((text for text in errors if errors[text] <= enough), None):
                return [text]
    return None


def _slight_scale_x_y(head: DecodedHead, theirs: ScoredBoxes, error: float) -> list[str]:
    """1.05 for 1 moves a centre no more than float16's rounding does, but always outwards, so a fit still shows it."""
    gain = round(_fitted_gain(head, theirs), 2)
    better = part_error("centres", theirs, head.placed(replace(head.place, gain=gain))) <= _SLIGHT_FIT * error
    return [_gain_text(gain, head)] if better and abs(gain - head.place.gain) >= _LEAST_GAIN_GAP else []


def _forms(head: DecodedHead, source: Head) -> Iterator[tuple[list[str], DecodedHead]]:
    yield [], head
    for form, meaning in _FORMS.items() if source.form in (*_FORMS, "softmax") else ():
        if (source.form, form) == ("squared-no-sigmoid", "exp"):
            yield [f"new_coords is ignored: the head is decoded with {meaning}"], head.in_form(form)
        elif (source.form, form) == ("softmax", "exp"):
            yield ["the classes go through a sigmoid, where the source has a softmax"], head.in_form(form)
        elif form != source.form:
            text = f"the head is decoded with {meaning}, where the source has the form {source.form}"
            yield [text], head.in_form(form)


def explain_head(head: DecodedHead, source: Head, theirs: ScoredBoxes, limit: float) -> list[str] | None:
    """What the file does differently, or None where nothing reproduces all three parts."""
    if source.form == "other":  # it has more steps than those that the hypotheses repeat
        return [] if head_error(theirs, head.candidates) <= limit else None
    for texts, variant in _forms(head, source):
        for part in EXPLANATIONS:
            if (found := explain_part(part, variant, theirs, limit)) is None:
                break
            texts += found
        else:
            return texts
    return None
