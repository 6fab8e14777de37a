"""Which passes each tuning runs, and running them."""

from collections.abc import Callable, Sequence

import onnx_graphsurgeon as gs

from dark2onnx.errors import PassError
from dark2onnx.options import Options
from dark2onnx.passes.chain_pools import chain_pools
from dark2onnx.passes.drop_identities import drop_identities
from dark2onnx.passes.fold_batch_norm import fold_batch_norm
from dark2onnx.passes.fold_constants import fold_constants
from dark2onnx.passes.merge_heads import merge_heads
from dark2onnx.passes.order_head_filters import order_head_filters
from dark2onnx.surgery import tidy

Pass = Callable[[gs.Graph], int]


def drop_dead_branches(graph: gs.Graph) -> int:
    return tidy(graph)


_PORTABLE: list[Pass] = [
    drop_dead_branches,
    drop_identities,
    fold_constants,
    fold_batch_norm,
    chain_pools,
    order_head_filters,
    merge_heads,
]


def passes_for(options: Options) -> list[Pass]:
    if options.tune == "none":
        # Raw variances overflow float16, and quantisation needs each convolution whole.
        return [] if options.precision == "fp32" else [drop_dead_branches, fold_constants, fold_batch_norm]
    return _PORTABLE


def run_passes(graph: gs.Graph, passes: Sequence[Pass]) -> dict[str, int]:
    """Returns the number of rewrites by pass."""
    counts: dict[str, int] = {}
    for rewrite in passes:
        name, before = rewrite.__name__, _interface(graph)
        try:
            if count := rewrite(graph):
                tidy(graph)
        except MemoryError:
            raise
        except Exception as error:
            raise PassError(f"the pass {name} failed: {error!r}. Please report this; --tune none avoids it") from error
        if _interface(graph) != before or not all(output.inputs for output in graph.outputs):
            raise PassError(f"the pass {name} changed the inputs or outputs. Please report this")
        counts[name] = counts.get(name, 0) + count
    return counts


def _interface(graph: gs.Graph) -> list[tuple[object, ...]]:
    return [(tensor.name, tensor.dtype, *tensor.shape) for tensor in (*graph.inputs, *graph.outputs)]
