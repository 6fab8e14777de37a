"""Which provider a request makes its model for."""

from typing import cast, get_args

from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.planning.request import BuildRequest
from dark2onnx.runtime.interface import Provider
from dark2onnx.runtime.providers import all_providers, missing_for, provider_named


def target_of(request: BuildRequest, tuned: ProviderName | None = None) -> Provider | None:
    """The one whose forms the graph gets, or None for a graph that suits any. `tuned` is a search's choice."""
    gpu = gpu_of(request)
    reduced = None if request.precision in (None, "fp32", "auto") else request.precision
    # Each CPU provider wants int8 and bf16 in a form of its own. float16 is the same for all.
    needs_cpu_form = gpu is None and reduced in ("int8", "bf16")
    if name := tuned or (request.provider if needs_cpu_form else None):
        provider = provider_named(name)
        if provider.is_gpu == (gpu is not None) and reduced in (None, *provider.precision_forms):
            return provider
    if needs_cpu_form:
        return precision_provider(cast(PrecisionName, reduced))
    return gpu or (provider_named("cpu") if request.tune == "cpu" else None)


def gpu_of(request: BuildRequest) -> Provider | None:
    """The GPU provider that `tune` names."""
    provider = provider_named(request.tune) if request.tune in get_args(ProviderName) and request.tune else None
    return provider if provider and provider.is_gpu else None


def precision_provider(precision: PrecisionName) -> Provider:
    """The first that has this reduced precision."""
    return next(provider for provider in all_providers() if precision in provider.precision_forms)


def searches(request: BuildRequest) -> bool:
    """Whether the choices are made by timing."""
    if request.tune == "cpu":
        return request.precision in (None, "fp32") and request.cpu_block is None and not missing_for("cpu")
    return request.tune == "auto"
