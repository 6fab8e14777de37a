"""Running the passes that a plan names."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from typing import get_type_hints

import msgspec
import onnx_graphsurgeon as gs

from dark2onnx.base.errors import ModelError, PassError
from dark2onnx.base.spelling import named
from dark2onnx.compiler.passes.catalog import PASSES, PassListing
from dark2onnx.compiler.surgery import tidy
from dark2onnx.ir.network import Network
from dark2onnx.model.plan import BuildPlan

Pass = Callable[[gs.Graph], int]  # edits the graph, and counts its rewrites


def passes_for(network: Network, plan: BuildPlan) -> list[Pass]:
    listings = [listing for listing in PASSES if listing.name in plan.rewrites]
    if unknown := plan.rewrites.keys() - {listing.name for listing in listings}:
        raise ModelError(f"the rewrite {min(unknown)!r} is from a newer dark2onnx. Upgrade, or tune the model again")
    return [_with_setting(listing, network, plan) for listing in listings]


def _with_setting(listing: PassListing, network: Network, plan: BuildPlan) -> Pass:
    rewrite = getattr(import_module(f"dark2onnx.compiler.passes.{listing.name}"), listing.name)
    if listing.reads_network:
        return bound(rewrite, network=network, plan=plan)
    kinds = {name: kind for name, kind in get_type_hints(rewrite).items() if name not in ("graph", "return")}
    try:  # a replayed setting comes from a file
        if listing.settings and plan.rewrites[listing.name] not in listing.settings:
            raise msgspec.ValidationError(f"expected one of {listing.settings}")
        settings = {name: msgspec.convert(plan.rewrites[listing.name], kind) for name, kind in kinds.items()}
    except msgspec.ValidationError as error:
        raise ModelError(
            f"the recorded setting of {listing.name} is damaged ({error}). Tune the model again"
        ) from error
    return bound(rewrite, **settings)


def bound(rewrite: Callable[..., int], **settings: object) -> Callable[..., int]:
    """A pass that takes settings, with them filled in and its name kept."""
    return wraps(rewrite)(partial(rewrite, **settings))


def run_passes(graph: gs.Graph, passes: Sequence[Pass]) -> dict[str, int]:
    """Returns the number of rewrites by pass."""
    counts: dict[str, int] = {}
    for rewrite in passes:
        name = rewrite.__name__
        before = _interface(graph)
        try:
            if count := rewrite(graph):
                tidy(graph)
        except MemoryError:
            raise
        except Exception as error:
            remedy = f"Please report this; {named('tune', 'none')} avoids it"
            raise PassError(f"the pass {name} failed: {error!r}. {remedy}") from error
        if _interface(graph) != before or not all(output.inputs for output in graph.outputs):
            raise PassError(f"the pass {name} changed the inputs or outputs. Please report this")
        counts[name] = counts.get(name, 0) + count
    return counts


def _interface(graph: gs.Graph) -> list[tuple[object, ...]]:
    return [(tensor.name, tensor.dtype, *tensor.shape) for tensor in (*graph.inputs, *graph.outputs)]
