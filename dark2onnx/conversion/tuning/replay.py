"""Making the choices that a tuned file records once more, with no timing."""

from dataclasses import replace
from typing import Any

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import PathLike
from dark2onnx.conversion.assembly import Assembler, Conversion
from dark2onnx.ir.network import Network
from dark2onnx.model.file import read_model
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.tuning import Tuning
from dark2onnx.planning.effects import check_effects
from dark2onnx.planning.request import BuildRequest


def replay(network: Network, request: BuildRequest, path: PathLike) -> Conversion:
    """With the same source and options, this gives the file's bytes. New weights for the same layers work too."""
    chosen, tuning = _read(path)
    for name in sorted(request.given() & chosen.keys()):
        if (given := getattr(request, name)) not in ("auto", chosen[name]):
            raise OptionError(f"{path} was not made with {named(name, given)}. Leave that out, or {named('replay')}")
    if request.precision == "auto" and chosen["precision"] == "fp32":  # these were for the candidates that lost
        chosen |= {"calibration": None, "max_loss": None}
    tuning = replace(tuning, provider=request.provider or tuning.provider, threads=request.threads or tuning.threads)
    request = replace(request, **chosen)
    check_effects(network, request)
    conversion = Assembler(network, request).assemble(request, tuning)
    if conversion.rewrites.get("winograd", 0) != len(tuning.rewrites.get("winograd", ())):
        raise OptionError(
            f"{path} was tuned for layers that this network does not have at a fixed size. "
            f"Use {named('tune', 'auto')} instead"
        )
    return conversion


def _read(path: PathLike) -> tuple[dict[str, Any], Tuning]:
    """The options that tuning chose, and its other choices."""
    model = read_model(path)
    if not is_ours(model) or (info := info_of(model)).tuning is None:
        raise OptionError(
            f"{path} records no choices to replay. Give a file made with {named('tune', 'auto')} or "
            f"{named('tune', 'cpu')}"
        )
    return {name: info.options.get(name) for name in ("tune", "precision", "cpu_block")}, info.tuning
