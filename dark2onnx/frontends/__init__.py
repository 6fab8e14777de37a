"""Front ends: source files in, IR out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dark2onnx.base.errors import FileError, OptionError
from dark2onnx.base.files import PathLike, is_file
from dark2onnx.frontends.cornernet.loader import load_cornernet
from dark2onnx.frontends.darknet.loader import load_darknet
from dark2onnx.frontends.names import names_beside, read_names
from dark2onnx.frontends.yolov5.loader import load_yolov5
from dark2onnx.ir.network import Network
from dark2onnx.model.options import Fit, ForkName, check_choice, parse_size

SizeOption = str | int | Sequence[int] | None

_SINGLE_FILE_LOADERS = {".wts": load_yolov5} | dict.fromkeys((".pkl", ".pt", ".pth", ".npz"), load_cornernet)


def load(
    source: PathLike,
    weights: PathLike | None = None,
    *,
    size: SizeOption = None,
    names: PathLike | None = None,
    resize: Fit | None = None,
    fork: ForkName | None = None,
    allow_extra_weights: bool = False,
) -> Network:
    """Read a model. `size` is (width, height), "WxH" or "dynamic"; `weights` defaults to the file beside a cfg."""
    network = read_source(Path(source), weights, size, fork, allow_extra_weights)
    return adjust(with_names(network, Path(source), names), resize=resize)


def read_source(
    source: Path,
    weights: PathLike | None,
    size: SizeOption,
    fork: ForkName | None,
    allow_extra_weights: bool,
    *,
    needs_weights: bool = True,
) -> Network:
    """The network alone, without class names. Unless it `needs_weights`, a cfg may come without any."""
    if fork is not None:
        check_choice("fork", fork, ForkName)
    parsed = parse_size(size)
    fixed_size = None if parsed == "dynamic" else parsed
    weights_path = None if weights is None else Path(weights)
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
        return adjust(network, names=given)
    names, path = names_beside(source, network.classes)
    guessed = (f"class names are from {path}",) if path and path.stem != source.stem else ()
    return replace(network, names=names, notes=network.notes + guessed)


def adjust(
    network: Network, *, size: SizeOption = None, names: PathLike | None = None, resize: Fit | None = None
) -> Network:
    """A copy of a loaded network with another size, other names or another resize rule."""
    parsed = parse_size(size)
    if parsed == "dynamic":
        network = network.with_dynamic_size()
    elif parsed:
        network = replace(network.resized(parsed), dynamic_size=False)
    if names is not None:
        network = replace(network, names=read_names(Path(names), network.classes))
    if resize is not None:
        check_choice("resize", resize, Fit)
        network = replace(network, resize=replace(network.resize, fit=resize))
    return network
