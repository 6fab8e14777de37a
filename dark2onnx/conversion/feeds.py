"""The input on which a conversion times its models."""

from collections.abc import Mapping
from dataclasses import replace

from dark2onnx.base.types import Array
from dark2onnx.ir.network import Network
from dark2onnx.model.plan import BuildPlan
from dark2onnx.verification.feeds import make_feeds


def typical_feed(network: Network, plan: BuildPlan) -> Mapping[str, Array]:
    """One picture where the batch is dynamic, at the network's own size."""
    return next(make_feeds(replace(network, dynamic_size=False), replace(plan, batch=plan.checked_batch(None))))
