"""Holds a file's outputs against the oracle's. Where their shapes can be read in several ways, the numbers decide."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np

from dark2onnx.base.errors import ModelError
from dark2onnx.base.types import Array, Size
from dark2onnx.foreign.layouts import (
    BoxReading,
    MapLayout,
    ScoredBoxes,
    box_readings,
    map_layout,
    unknown_layout,
)
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.layouts import Arrays
from dark2onnx.oracle.operations import sigmoid
from dark2onnx.verification import comparison
from dark2onnx.verification.audit.heads import DecodedHead, head_error, score_columns

_MOST_REORDERED_HEADS = 5
_SAMPLED_ROWS = 500
_CERTAIN = 0.99999  # a class probability


@dataclass(frozen=True)
class BoxMatch:
    """Decoded outputs."""

    reading: BoxReading
    candidates: ScoredBoxes  # the file's
    heads: list[ScoredBoxes] | None  # the same, by the source's heads. None where their number is another
    distance: float  # from the oracle's
    errors: dict[str, float]  # by output
    relative_error: float  # in which scores near zero count too

    @property
    def names(self) -> list[str]:
        return list(self.reading.names.values())


@dataclass(frozen=True)
class MapMatch:
    """Outputs that are values of the network: its heads' maps, or the result of one without heads."""

    layout: MapLayout | None
    names: list[str]  # in the source's order
    values: dict[str, Array]  # the file's
    distance: float
    errors: dict[str, float]
    relative_error: float


Match = BoxMatch | MapMatch


def gives_class_apart(match: Match) -> bool:
    """Of a detector with one class: whether its outputs hold objectness, and beside it a probability other than 1."""
    if isinstance(match, MapMatch):
        return any((sigmoid(values[:, 5::6]) < _CERTAIN).any() for values in match.values.values())
    found = match.candidates
    return found.objectness is not None and bool((found.scores < _CERTAIN * found.objectness).any())


def decoded_heads(network: Network, known: Mapping[str, Array]) -> list[DecodedHead]:
    outputs = network.candidates_by_head()
    return [DecodedHead.of(network, head, output, known) for head, output in zip(network.heads, outputs, strict=True)]


def match_outputs(network: Network, outputs: Arrays, batch: int, own: Mapping[str, Array], is_reduced: bool) -> Match:
    """For the last item of a batch. `own` has the input and the network's last maps for it."""
    layout = map_layout(outputs, batch)
    if network.task != "detect" and len(outputs) == 1:
        return _match_result(network, outputs, batch, own[network.output], is_reduced)
    if layout and len(outputs) == len(network.raw_outputs):
        return _match_maps(network, layout, outputs, own, is_reduced)
    readings = list(box_readings(outputs, batch)) if network.output_kind == "candidates" else []
    fitting = [reading for reading in readings if reading.classes in (None, network.classes)]
    if not fitting:
        classes = f" for the source's {network.classes} classes" if readings else ""
        raise unknown_layout(outputs, f"its outputs are in no known layout{classes}")
    heads = decoded_heads(network, own)
    size = own[INPUT].shape[:1:-1]
    return min((_match_boxes(reading, outputs, size, heads) for reading in fitting), key=lambda m: m.distance)


def _distance(got: Array, want: Array) -> float:
    """From 0 to 1, and little moved by a few wild values."""
    if got.shape != want.shape:
        return 1.0
    with np.errstate(all="ignore"):
        return float(np.median(np.nan_to_num(np.abs(got - want) / (np.abs(got) + np.abs(want) + 1e-6), nan=1)))


def _match_result(network: Network, outputs: Arrays, batch: int, own: Array, is_reduced: bool) -> MapMatch:
    ((name, array),) = outputs.items()
    if array.size != batch * own.size:
        raise ModelError(
            f"the model was not made from this network: its output {name} is {list(array.shape)}, "
            f"and the network gives {[batch, *own.shape[1:]]}"
        )
    theirs = array.reshape(batch, *own.shape[1:])[-1:].astype(np.float32)
    measure = comparison.rms_error if is_reduced and network.task != "classify" else comparison.error
    errors = {name: measure(theirs, own)}
    return MapMatch(
        None, [name], {network.output: theirs}, _distance(theirs, own), errors, comparison.rms_error(theirs, own)
    )


def _match_maps(
    network: Network, layout: MapLayout, outputs: Arrays, own: Mapping[str, Array], is_reduced: bool
) -> MapMatch:
    maps = {name: layout.read(array[-1].astype(np.float32))[None] for name, array in outputs.items()}
    if sorted(x.shape[1] for x in maps.values()) != sorted(own[value].shape[1] for value in network.last_maps):
        raise unknown_layout(outputs, "its maps do not have the channels of the source's heads")
    measure = comparison.rms_error if is_reduced else comparison.error
    anchors = {head.feed: len(head.anchors) for head in network.heads}
    names = []
    values = {}
    distances = []
    errors = {}
    for value in network.last_maps:
        want = own[value]
        is_score = np.arange(want.shape[1]) % (want.shape[1] // (anchors.get(value) or 1)) >= 4
        if layout.squashes_scores:
            want = np.where(is_score[:, None, None], sigmoid(want), want)
        name = min(maps, key=lambda name: (abs(np.log(maps[name].size / want.size)), _distance(maps[name], want)))
        theirs = maps.pop(name)
        names.append(name)
        distances.append(_distance(theirs, want))
        errors[name] = measure(theirs, want)
        values[value] = _before_sigmoid(theirs, own[value], is_score) if layout.squashes_scores else theirs
    return MapMatch(layout, names, values, float(np.mean(distances)), errors, max(errors.values()))


def _before_sigmoid(theirs: Array, own: Array, is_score: Array) -> Array:
    """The sigmoid loses digits, so the oracle's logit stands wherever it gives the file's score."""
    with np.errstate(all="ignore"):
        scores = theirs.astype(np.float64).clip(1e-30, 1 - 1e-12)
        logits = np.log(scores / (1 - scores)).astype(np.float32)
        if own.shape == theirs.shape:
            logits = np.where(np.abs(sigmoid(own) - theirs) <= 5e-7, own, logits)
    return np.where(is_score[:, None, None], logits, theirs)


def _match_boxes(reading: BoxReading, outputs: Arrays, size: Size, heads: Sequence[DecodedHead]) -> BoxMatch:
    theirs = reading.candidates(outputs, -1, size)
    counts = [len(head.candidates) for head in heads]
    if len(theirs) != sum(counts):
        return BoxMatch(reading, theirs, None, np.inf, dict.fromkeys(reading.names.values(), np.inf), np.inf)

    def rows_of(index: int, start: int, anchors_last: bool) -> Array:
        rows = np.arange(start, start + counts[index])
        return rows.reshape(-1, len(heads[index].place.anchors)).T.ravel() if anchors_last else rows

    @cache
    def distance(index: int, start: int, anchors_last: bool) -> float:
        sample = np.unique(np.linspace(0, counts[index] - 1, _SAMPLED_ROWS).astype(int))
        got = theirs.take(rows_of(index, start, anchors_last)[sample])
        want = heads[index].candidates.take(sample)
        best_scores = (part.scores.max(axis=1) for part in (got, want))
        return _distance(got.centres, want.centres) + _distance(got.sizes, want.sizes) + _distance(*best_scores)

    places = min(_arrangements(counts), key=lambda places: sum(distance(*place) for place in places))
    by_head = [theirs.take(rows_of(*place)) for place in places]
    pairs = [(got, head.candidates) for got, head in zip(by_head, heads, strict=True)]
    box_error = max(
        max(comparison.error(got.centres, want.centres), comparison.error(got.sizes, want.sizes)) for got, want in pairs
    )
    score_error = max(comparison.error(*columns) for pair in pairs for columns in score_columns(*pair))
    if len(reading.names) == 1:
        errors = dict.fromkeys(reading.names.values(), max(box_error, score_error))
    else:
        errors = {name: box_error if role == "boxes" else score_error for role, name in reading.names.items()}
    mean_distance = float(np.mean([distance(*place) for place in places]))
    return BoxMatch(reading, theirs, by_head, mean_distance, errors, max(head_error(*pair) for pair in pairs))


def _arrangements(counts: Sequence[int]) -> Iterator[list[tuple[int, int, bool]]]:
    """For each head: its index, its first row, and whether its rows run over anchors last, as TensorFlow's do."""
    indices = range(len(counts))
    orders = list(permutations(indices)) if len(counts) <= _MOST_REORDERED_HEADS else [indices, indices[::-1]]
    for anchors_last in (False, True):
        for order in orders:
            starts = np.cumsum([0, *(counts[index] for index in order)]).tolist()
            yield sorted((index, start, anchors_last) for index, start in zip(order, starts, strict=False))
