"""Front ends: source files in, IR out."""

from dataclasses import replace
from pathlib import Path

from dark2onnx.base.errors import FileError, OptionError
from dark2onnx.base.files import is_file
from dark2onnx.base.options import takes
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import as_path, parse_size
from dark2onnx.frontends.cornernet.loader import load_cornernet
from dark2onnx.frontends.darknet.loader import load_darknet
from dark2onnx.frontends.names import names_beside, read_names
from dark2onnx.frontends.yolov5.loader import load_yolov5
from dark2onnx.ir.network import Network
from dark2onnx.model.options.source import Adjustments, SourceOptions

_SINGLE_FILE_LOADERS = {".wts": load_yolov5} | dict.fromkeys((".pkl", ".pt", ".pth", ".npz"), load_cornernet)


@takes(SourceOptions)
def load(source: PathLike, options: SourceOptions) -> Network:
    """Read a model, and return it as a Network.

    Args:
        source: A Darknet cfg, a YOLOv5 .wts or a CornerNet checkpoint.
    """
    path = as_path("source", source)
    return adjust(with_names(read_source(path, options), path, options.names), Adjustments(resize=options.resize))


def read_source(source: Path, options: SourceOptions, *, needs_weights: bool = True) -> Network:
    """The network alone, without class names. Unless it `needs_weights`, a cfg may come without any."""
    parsed, fork, allow_extra_weights = parse_size(options.size), options.fork, options.allow_extra_weights
    fixed_size = None if parsed == "dynamic" else parsed
    weights_path = None if options.weights is None else Path(options.weights)
    if source.suffix.lower() == ".weights" or (weights_path and weights_path.suffix.lower() == ".cfg"):
        raise OptionError(f"{source} is not a cfg. The cfg comes first, then the weights")
    if source.suffix.lower() == ".onnx":
        raise OptionError(f"{source} is already ONNX. The source is a .cfg, a .wts or a checkpoint")
    if loader := _SINGLE_FILE_LOADERS.get(source.suffix.lower()):
        if weights_path or fork or allow_extra_weights:
            raise OptionError(f"{source} is a whole model. WEIGHTS, --fork and --allow-extra-weights are for Darknet")
        network = loader(source, fixed_size)
    else:
        beside = _weights_beside(source, needs_weights) if weights_path is None and is_file(source) else None
        network = load_darknet(source, weights_path or beside, fixed_size, fork, allow_extra_weights)
    return network.with_dynamic_size() if parsed == "dynamic" else network


def _weights_beside(cfg: Path, needed: bool) -> Path | None:
    beside = cfg.with_suffix(".weights")
    if needed and not is_file(beside):
        raise FileError(f"{beside}: no such file. Name the weights file after the cfg")
    return beside if is_file(beside) else None


def with_names(network: Network, source: Path, given: PathLike | None) -> Network:
    if given is not None:
        return adjust(network, Adjustments(names=given))
    names, path = names_beside(source, network.classes)
    guessed = (f"class names are from {path}",) if path and path.stem != source.stem else ()
    return replace(network, names=names, notes=network.notes + guessed)


def adjust(network: Network, changes: Adjustments) -> Network:
    """A copy of a loaded network with another size, other names or another resize rule."""
    size = parse_size(changes.size)
    if size == "dynamic":
        network = network.with_dynamic_size()
    elif size:
        network = replace(network.resized(size), dynamic_size=False)
    if changes.names is not None:
        network = replace(network, names=read_names(Path(changes.names), network.classes))
    if fit := changes.resize:
        network = replace(network, resize=replace(network.resize, fit=fit), source=replace(network.source, resize=fit))
    return network
