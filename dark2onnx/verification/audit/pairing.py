"""Pairs a source's convolutions with a file's by their weights, since the file's names mean nothing.

Folding a batch norm scales each filter, so filters are compared by direction alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.verification.audit.convolutions import FileConv, SourceConv

_SAME_DIRECTION = 0.95  # a cosine. A neighbouring checkpoint's filters still pair
_SAMPLED_FILTERS = 8


@dataclass(frozen=True, eq=False)
class ConvPair:
    source: SourceConv
    file: FileConv  # cut down to the source's filters, in their order
    filters: Array | slice = field(default_factory=lambda: slice(None))  # where they lie in the file's output
    by_weights: bool = True  # or else only by shape and order

    @property
    def is_rewritten(self) -> bool:
        return not isinstance(self.filters, slice)


def pair_convolutions(sources: Sequence[SourceConv], files: Sequence[FileConv]) -> list[ConvPair]:
    """In the source's order. A convolution that the file computes in some other way has no pair."""
    pairs: dict[SourceConv, ConvPair] = {}
    unused = list(files)
    for source in sources:
        alike = [file for file in unused if file.kernel.shape == source.op.weights.shape]
        likeness = [round(_likeness(source.op.weights, file.kernel), 4) for file in alike]
        if alike and max(likeness) > _SAME_DIRECTION:
            pairs[source] = ConvPair(source, alike[int(np.argmax(likeness))])
            unused.remove(pairs[source].file)
    # Optimisers reorder filters, add empty ones, and join convolutions that read the same map.
    rewritten: set[FileConv] = set()
    for source in (source for source in sources if source not in pairs):
        for file in unused:
            if (filters := _find_filters(source.op.weights, file.kernel)) is not None:
                pairs[source] = ConvPair(source, file.part(filters, source.op.weights.shape[1]), filters)
                rewritten.add(file)
                break
    unused = [file for file in unused if file not in rewritten]
    for source in (source for source in sources if source not in pairs):
        if same_shape := next((file for file in unused if file.kernel.shape == source.op.weights.shape), None):
            pairs[source] = ConvPair(source, same_shape, by_weights=False)
            unused.remove(same_shape)
    return [pairs[source] for source in sources if source in pairs]


def _directions(kernel: Array) -> Array:
    rows = kernel.reshape(len(kernel), -1).astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        is_alive = np.isfinite(lengths) & (lengths > 0)
        return np.asarray(np.divide(rows, lengths, out=np.zeros(rows.shape, np.float32), where=is_alive))


def _sample(kernel: Array) -> Array:
    return kernel[:: -(-len(kernel) // _SAMPLED_FILTERS)]


def _typical(cosines: Array) -> float:
    """Trained networks have dead filters, which point nowhere."""
    alive = cosines[cosines > 0]
    return float(np.median(alive)) if len(alive) else 0.0


def _likeness(mine: Array, theirs: Array) -> float:
    return _typical(np.abs((_directions(_sample(mine)) * _directions(_sample(theirs))).sum(axis=1)))


def _find_filters(mine: Array, theirs: Array) -> Array | None:
    """For each of my filters, the one of theirs that it is."""
    if mine.shape[2:] != theirs.shape[2:] or len(mine) > len(theirs) or mine.shape[1] > theirs.shape[1]:
        return None
    # A few filters are nearly always enough to tell that the rest need not be read.
    if theirs[:_SAMPLED_FILTERS, mine.shape[1] :].any() or len(theirs) > max(4 * len(mine), 64):
        return None
    others = _directions(theirs[:, : mine.shape[1]]).T
    if _typical(np.abs(_directions(_sample(mine)) @ others).max(axis=1)) <= _SAME_DIRECTION:
        return None
    cosines = np.abs(_directions(mine) @ others)
    filters = cosines.argmax(axis=1)
    # A file that drops an output, such as its one class, has empty filters in place of mine.
    missing = np.flatnonzero(cosines.max(axis=1) <= _SAME_DIRECTION)
    empty = np.flatnonzero(~others.any(axis=0))
    if len(missing) <= len(empty):
        filters[missing] = empty[: len(missing)]
    # Among short filters some are parallel by chance, but then several of mine claim the same one.
    return np.asarray(filters) if len(np.unique(filters)) > 0.9 * len(filters) else None
