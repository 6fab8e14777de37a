"""Which passes each tuning runs, and running them."""

from collections.abc import Callable, Sequence
from functools import partial, wraps

import onnx_graphsurgeon as gs

from dark2onnx.base.errors import PassError
from dark2onnx.compiler.passes.chain_pools import chain_pools
from dark2onnx.compiler.passes.drop_identities import drop_identities
from dark2onnx.compiler.passes.flush_tiny_weights import flush_tiny_weights
from dark2onnx.compiler.passes.fold_batch_norm import fold_batch_norm
from dark2onnx.compiler.passes.fold_constants import fold_constants
from dark2onnx.compiler.passes.merge_heads import merge_heads
from dark2onnx.compiler.passes.merge_linear_convs import merge_linear_convs
from dark2onnx.compiler.passes.merge_sibling_convs import merge_sibling_convs
from dark2onnx.compiler.passes.mish_without_softplus import mish_without_softplus
from dark2onnx.compiler.passes.order_head_filters import order_head_filters
from dark2onnx.compiler.passes.pad_channels import pad_channels
from dark2onnx.compiler.passes.stay_in_rows import stay_in_rows
from dark2onnx.compiler.passes.winograd import winograd
from dark2onnx.compiler.surgery import tidy
from dark2onnx.model.options import Options
from dark2onnx.model.tuning import Rewrites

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


def passes_for(options: Options, chosen: Rewrites | None = None) -> list[Pass]:
    """The passes of a tuning. For `auto` and `cpu`, `chosen` adds those that were chosen for the machine."""
    if options.tune == "none":
        # Raw variances overflow float16, and quantisation needs each convolution whole.
        return [drop_dead_branches, fold_constants, fold_batch_norm] if options.number_format.is_reduced else []
    if options.tune == "portable":
        return _PORTABLE
    if options.for_gpu:
        # TensorRT merges siblings by itself, and fuses Softplus, Tanh and Mul as they stand.
        return [*_PORTABLE, merge_linear_convs, *([merge_sibling_convs] if options.tune == "cuda" else [])]
    chosen = chosen or Rewrites()
    wanted: list[tuple[object, Pass]] = [
        (chosen.merge_linear_convs, merge_linear_convs),
        (True, flush_tiny_weights),
        (chosen.pad_channels, bound(pad_channels, block=chosen.pad_channels)),
        (chosen.mish_without_softplus, mish_without_softplus),
        (chosen.winograd, bound(winograd, forms=chosen.winograd)),
        (chosen.stay_in_rows, stay_in_rows),
    ]
    return [*_PORTABLE, *(rewrite for is_wanted, rewrite in wanted if is_wanted)]


def bound(rewrite: Callable[..., int], **settings: object) -> Callable[..., int]:
    """A pass that takes settings, with them filled in and its name kept."""
    return wraps(rewrite)(partial(rewrite, **settings))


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
