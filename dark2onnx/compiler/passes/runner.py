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
from dark2onnx.compiler.passes.pool_before_activation import pool_before_activation
from dark2onnx.compiler.passes.slice_partial_splits import slice_partial_splits
from dark2onnx.compiler.passes.stay_in_rows import stay_in_rows
from dark2onnx.compiler.passes.winograd import winograd
from dark2onnx.compiler.surgery import tidy
from dark2onnx.model.options import Options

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
_BEFORE_UNSIGNED_INT8: list[Pass] = [slice_partial_splits, pool_before_activation]


def passes_for(options: Options) -> list[Pass]:
    if options.tune == "none":
        # Raw variances overflow float16, and quantisation needs each convolution whole.
        return [] if options.precision == "fp32" else [drop_dead_branches, fold_constants, fold_batch_norm]
    if options.tune == "portable":
        return [*_PORTABLE, *_BEFORE_UNSIGNED_INT8] if options.precision == "int8" else _PORTABLE
    if options.for_gpu:
        # TensorRT merges siblings by itself, and fuses Softplus, Tanh and Mul as they stand.
        return [*_PORTABLE, merge_linear_convs, *([merge_sibling_convs] if options.tune == "cuda" else [])]
    block = options.cpu_block
    on_cpu: list[Pass] = [*_PORTABLE, merge_linear_convs, flush_tiny_weights]
    if options.precision == "fp16":  # the sigmoid form of Mish and Winograd's transforms round too coarsely there
        return on_cpu
    if options.precision == "int8":
        return [*on_cpu, *_BEFORE_UNSIGNED_INT8, mish_without_softplus]
    return [
        *on_cpu,
        bound(pad_channels, block=block),
        mish_without_softplus,
        bound(winograd, block=block),
        stay_in_rows,
    ]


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
