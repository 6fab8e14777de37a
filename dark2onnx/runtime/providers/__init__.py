"""One module for each provider, named after it, and the choice among them.

To add one, write its module with a `PROVIDER`, add its name to `ProviderName`, and declare its extra.
"""

from importlib import import_module
from typing import get_args

from dark2onnx.base.errors import OptionError, ProviderError
from dark2onnx.base.values import check_choice
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options.running import ProviderName
from dark2onnx.runtime.interface import Provider
from dark2onnx.runtime.ort import onnxruntime as onnxruntime

# Best first. The others run only when the user or the model names them: TensorRT takes minutes to build an engine.
_DEFAULTS: tuple[ProviderName, ...] = ("cuda", "webgpu", "cpu")


def provider_named(name: str) -> Provider:
    check_choice("provider", name, ProviderName)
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

    The second value holds a note if the model was made for a provider that is missing.
    """
    index = device or 0
    if asked is not None:
        provider = provider_named(asked)
        if device is not None and not provider.is_gpu:
            raise OptionError(f"--device chooses a GPU, and --provider {asked} runs on the CPU")
        if missing := provider.missing(index):
            raise ProviderError(f"--provider {asked} cannot run here. Missing: {'; '.join(missing)}")
        return [provider], []

    preferred = made_for(info)
    candidates = [provider_named(name) for name in dict.fromkeys([*preferred, *_DEFAULTS])]
    candidates = [provider for provider in candidates if provider.is_gpu or device is None]
    lacks = {provider.name: _lacks_as_a_default(provider, index) for provider in candidates}
    usable = [provider for provider in candidates if not lacks[provider.name]]
    if not usable and device is None:
        raise ProviderError(f"running a model needs {'; '.join(lacks[candidates[-1].name])}")
    if not usable:
        reasons = ". ".join(f"{name} lacks {'; '.join(missing)}" for name, missing in lacks.items())
        raise ProviderError(f"--device {device} names no GPU that can run here: {reasons}")
    if preferred and all(lacks.get(name) for name in preferred):
        missing = lacks[preferred[0]]
        note = f"this model was tuned for {preferred[0]}, and may be slower on {usable[0].name}"
        return usable, [f"{note}. Missing: {'; '.join(missing)}"]
    return usable, []


def made_for(info: ModelInfo | None) -> list[ProviderName]:
    """The providers that a model asks for, best first."""
    if info and info.tuning and info.tuning.provider:
        return [info.tuning.provider]
    if info and info.options.for_gpu:
        return [provider.name for provider in all_providers() if provider.tune == info.options.tune]
    return []


def _lacks_as_a_default(provider: Provider, device: int) -> list[str]:
    if missing := provider.missing(device):
        return missing
    return [f"a real GPU, in place of {provider.device_name(device)}"] if provider.is_emulated(device) else []
