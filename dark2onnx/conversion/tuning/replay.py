"""Making the choices that a tuned file records once more, with no timing."""

from dataclasses import replace

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import PathLike
from dark2onnx.conversion.assembly import Assembler, Conversion
from dark2onnx.ir.network import Network
from dark2onnx.model.file import read_model
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options import Options
from dark2onnx.model.signature import check_effects
from dark2onnx.model.tuning import Tuning

_CHOSEN_OPTIONS = ("tune", "precision", "cpu_block")


def replay(network: Network, options: Options, path: PathLike) -> Conversion:
    """With the same source and options, this gives the file's bytes. New weights for the same layers work too."""
    recorded, tuning = _read(path)
    chosen = {name: getattr(recorded, name) for name in _CHOSEN_OPTIONS}
    for name in sorted(options.given() & chosen.keys()):
        if (given := getattr(options, name)) not in ("auto", chosen[name]):
            raise OptionError(f"{path} was not made with {named(name)} {given}. Leave that out, or --replay")
    if options.precision == "auto" and not recorded.number_format.is_reduced:  # these were for the candidates that lost
        chosen |= {"calibration": None, "max_loss": None}
    tuning = replace(tuning, provider=options.provider or tuning.provider, threads=options.threads or tuning.threads)
    options = replace(options, **chosen)
    check_effects(network, options)
    conversion = Assembler(network, options).assemble(options, tuning)
    if conversion.rewrites.get("winograd", 0) != len(tuning.rewrites.winograd):
        raise OptionError(
            f"{path} was tuned for layers that this network does not have at a fixed size. Use --tune auto instead"
        )
    return conversion


def _read(path: PathLike) -> tuple[Options, Tuning]:
    model = read_model(path)
    if not is_ours(model) or (info := info_of(model)).tuning is None:
        raise OptionError(f"{path} records no choices to replay. Give a file made by --tune auto or --tune cpu")
    return info.plan, info.tuning
