"""One module for each provider, named after it, and the choice among them.

To add one, write its module with a `PROVIDER`, add its name to `ProviderName`, and declare its extra.
"""

from importlib import import_module
from typing import get_args

from dark2onnx.base.errors import OptionError, ProviderError
from dark2onnx.base.spelling import named
from dark2onnx.base.values import check_choice
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options.running import ProviderName
from dark2onnx.runtime.interface import Provider

# Best first. The others run only when the user or the model names them: TensorRT takes minutes to build an engine.
_DEFAULTS: tuple[ProviderName, ...] = ("cuda", "webgpu", "cpu")


def provider_named(name: str) -> Provider:
    check_choice(named("provider"), name, ProviderName)
    provider: Provider = import_module(f"{__name__}.{name.replace('-', '_')}").PROVIDER
    return provider


def all_providers() -> list[Provider]:
    return [provider_named(name) for name in get_args(ProviderName)]


def usable_providers(device: int = 0) -> list[Provider]:
    """Those that can run here, apart from any on a software adapter."""
    return [provider for provider in all_providers() if not _lacks_as_a_default(provider, device)]


def missing_for(name: str, device: int = 0) -> list[str]:
    """What this machine lacks to run a provider. Empty if it can."""
    return provider_named(name).missing(device)


def cpu_provider() -> ProviderName:
    """The first provider that works on this CPU, or else the usual one, whose error names what to install."""
    on_cpu = [provider for provider in all_providers() if not provider.is_gpu]
    return next((provider for provider in on_cpu if not provider.missing()), on_cpu[0]).name


def for_cluster(has_gpus: bool) -> ProviderName:
    """The default for other machines, which cannot be asked what they lack."""
    return next(name for name in _DEFAULTS if provider_named(name).is_gpu == has_gpus)


def providers_to_try(asked: str | None, device: int | None, info: ModelInfo | None) -> tuple[list[Provider], list[str]]:
    """The provider that was asked for and no other, or else those that work here, best first.

    The second value has a note on any provider that the user has reason to expect, and that is missing.
    """
    if asked is not None:
        return [_checked(provider_named(asked), device)], []
    preferred = made_for(info)
    candidates = _candidates(device, info)
    lacks = {provider.name: "; ".join(_lacks_as_a_default(provider, device or 0)) for provider in candidates}
    usable = [provider for provider in candidates if not lacks[provider.name]]
    if not usable and device is None:
        raise ProviderError(f"running a model needs {lacks['cpu']}")
    if not usable:
        reasons = ". ".join(f"{name} lacks {missing}" for name, missing in lacks.items())
        raise ProviderError(f"{named('device', device)} names no GPU that can run here: {reasons}")
    if preferred and usable[0].name not in preferred and preferred[0] in lacks:
        note = f"this model was tuned for {preferred[0]}, and may be slower on {usable[0].name}"
        return usable, [f"{note}. Missing: {lacks[preferred[0]]}"]
    passed_over = [provider for provider in candidates[: candidates.index(usable[0])] if provider.is_expected()]
    return usable, [f"{provider.name} cannot run here. Missing: {lacks[provider.name]}" for provider in passed_over]


def _checked(provider: Provider, device: int | None) -> Provider:
    if device is not None and not provider.is_gpu:
        raise OptionError(f"{named('device')} chooses a GPU, and {named('provider', provider.name)} runs on the CPU")
    if missing := provider.missing(device or 0):
        raise ProviderError(f"{named('provider', provider.name)} cannot run here. Missing: {'; '.join(missing)}")
    return provider


def _candidates(device: int | None, info: ModelInfo | None) -> list[Provider]:
    ranked = [provider_named(name) for name in dict.fromkeys([*made_for(info), *_DEFAULTS])]
    if device is not None:
        return [provider for provider in ranked if provider.is_gpu]
    if info is None or info.plan.for_gpu:
        return ranked
    # A GPU would only imitate a precision that was made for a CPU.
    return [
        provider for provider in ranked if not provider.is_gpu or provider.computes_in(info.plan.number_format.name)
    ]


def made_for(info: ModelInfo | None) -> list[ProviderName]:
    """The providers that a model asks for, best first."""
    if info and info.tuning and info.tuning.provider:
        return [info.tuning.provider]
    if info and info.plan.for_gpu:
        return [provider.name for provider in all_providers() if provider.tune == info.plan.provider]
    return []


def _lacks_as_a_default(provider: Provider, device: int) -> list[str]:
    if missing := provider.missing(device):
        return missing
    return [f"a real GPU, in place of {provider.device_name(device)}"] if provider.is_emulated(device) else []
