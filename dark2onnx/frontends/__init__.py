"""Front ends: source files in, IR out."""

from dataclasses import replace
from pathlib import Path

from dark2onnx.base.errors import FileError, OptionError, SourceError
from dark2onnx.base.files import is_file, reading
from dark2onnx.base.options import takes
from dark2onnx.base.spelling import named
from dark2onnx.base.types import PathLike, Size
from dark2onnx.base.values import as_path, parse_size
from dark2onnx.frontends.beside import namesake
from dark2onnx.frontends.cornernet.loader import has_cornernet_keys, load_cornernet
from dark2onnx.frontends.darknet.loader import load_darknet
from dark2onnx.frontends.darknet.state_dict_weights import has_port_keys
from dark2onnx.frontends.darknet.weights import identify_impostor
from dark2onnx.frontends.names import with_names_beside, with_names_from
from dark2onnx.frontends.torch.checkpoint import Checkpoint, read_checkpoint, starts_as_checkpoint
from dark2onnx.frontends.torch.wts import read_wts, starts_as_wts
from dark2onnx.frontends.yolov5 import loader as yolov5
from dark2onnx.ir.network import Network
from dark2onnx.model.options.source import Adjustments, SourceOptions

# The usual suffixes, for finding files. What a file is, is told by its content.
_TORCH_SUFFIXES = (".pt", ".pth", ".wts", ".pkl", ".npz")
SOURCE_SUFFIXES = (".cfg", *_TORCH_SUFFIXES)
WEIGHTS_SUFFIXES = (".weights", ".pt", ".pth", ".wts")


@takes(SourceOptions)
def load(source: PathLike, options: SourceOptions) -> Network:
    """Read a model, and return it as a Network.

    Args:
        source: A Darknet cfg, a .pt file of YOLOv5, YOLOv7 or a relative, a .wts file, or a CornerNet checkpoint.
    """
    path = as_path("source", source)
    return adjust(with_names(read_source(path, options), path, options.names), Adjustments(resize=options.resize))


def read_source(
    source: Path, options: SourceOptions, *, needs_weights: bool = True, was_converted: bool = False
) -> Network:
    """The network, with only those class names that its source holds.

    Args:
        source: As for `load`.
        options: Their `names` and `resize` are not applied.
        needs_weights: Or else a cfg may come without any.
        was_converted: The files are read again for a model that was made from them with these options. They are read
            as they were then: what would be a question now becomes a note.
    """
    parsed = parse_size(options.size)
    size = None if parsed == "dynamic" else parsed
    weights = None if options.weights is None else Path(options.weights)
    if source.suffix.lower() == ".onnx":
        raise OptionError(f"{source} is already ONNX. The source is a .cfg, a .pt or another checkpoint")
    if weights and weights.suffix.lower() == ".cfg" and source.suffix.lower() != ".cfg":
        raise OptionError(f"{source} is not a cfg. The cfg comes first, then the weights")
    if checkpoint := _read_if_torch(source):
        network = _load_whole_model(checkpoint, size, options, was_converted)
    else:
        _require_cfg(source)
        _refuse_options(options, f"{source} is a cfg, which names its activations", "activation")
        weights = weights or weights_beside(source)
        if weights is None and needs_weights:
            raise FileError(f"{source.with_suffix('.weights')}: no such file. Name the weights file after the cfg")
        if weights is None:
            _refuse_options(options, f"{source} has no weights", "allow_extra_weights")
        network = load_darknet(source, weights and (_read_if_torch(weights) or weights), size, options, was_converted)
    return network.with_dynamic_size() if parsed == "dynamic" else network


def weights_beside(cfg: Path) -> Path | None:
    """The weights that a cfg takes where none are named: the file with its stem."""
    found = (namesake(cfg, suffix) for suffix in WEIGHTS_SUFFIXES if is_file(cfg))
    return next((path for path in found if path and path != cfg), None)


def _start_of(path: Path) -> bytes:
    with reading(path) as file:
        return file.read(4096)


def _read_if_torch(path: Path) -> Checkpoint | None:
    start = _start_of(path)
    if starts_as_checkpoint(start):
        return read_checkpoint(path)
    return read_wts(path) if starts_as_wts(start) else None


def _require_cfg(source: Path) -> None:
    """Where the suffix promises something else, that says best what is wrong."""
    start = _start_of(source)
    suffix = source.suffix.lower()
    if b"[net" in start:
        return
    if suffix == ".weights":
        raise OptionError(f"{source} is not a cfg. The cfg comes first, then the weights")
    if suffix in _TORCH_SUFFIXES:
        impostor = identify_impostor(start)
        expected = "a .wts file, whose line 1 is its number of entries" if suffix == ".wts" else "a PyTorch checkpoint"
        raise SourceError(f"{source} is not {expected}" + (f": it is {impostor}" if impostor else ""))


def _load_whole_model(
    checkpoint: Checkpoint, size: Size | None, options: SourceOptions, was_converted: bool
) -> Network:
    path = checkpoint.path
    if has_port_keys(checkpoint):
        raise OptionError(f"{path} holds only the weights of a cfg. The cfg comes first, then the weights")
    if options.weights is not None:
        raise OptionError(f"{path} is a whole model, and takes no weights file")
    _refuse_options(options, f"{path} is a whole model, and not a cfg", "fork", "allow_extra_weights")
    if has_cornernet_keys(checkpoint):
        _refuse_options(options, f"{path} is a CornerNet", "activation", "one_class")
        return load_cornernet(checkpoint, size, options.epsilon)
    if checkpoint.root:
        _refuse_options(options, f"{path} stores its modules, which record it", "activation", "epsilon")
        return yolov5.load_pickled(checkpoint, checkpoint.root, size, options, was_converted)
    if yolov5.has_yolov5_keys(checkpoint):
        return yolov5.load_state_dict(checkpoint, size, options, was_converted)
    raise SourceError(
        f"{path} is not a YOLOv5, a CornerNet or the weights of a cfg, whose keys start with model., hg. and "
        f"module_list. Its first key is {next(iter(checkpoint.tensors), 'missing')[:100]}"
    )


def _refuse_options(options: SourceOptions, reason: str, *names: str) -> None:
    for name in sorted(options.given().intersection(names)):
        raise OptionError(f"{named(name)} does not apply: {reason}")


def with_names(network: Network, source: Path, given: PathLike | None) -> Network:
    """The network with the class names that were given, or else with those of its source."""
    return with_names_beside(network, source) if given is None else with_names_from(network, Path(given))


def adjust(network: Network, changes: Adjustments) -> Network:
    """A copy of a loaded network with another size, other names or another resize rule."""
    size = parse_size(changes.size)
    if size == "dynamic":
        network = network.with_dynamic_size()
    elif size:
        network = replace(network.resized(size), dynamic_size=False)
    if changes.names is not None:
        network = with_names_from(network, Path(changes.names))
    if fit := changes.resize:
        if network.size is None:
            raise OptionError(f"{named('resize')} does not apply: this network has a flat input, and takes no pictures")
        network = replace(network, resize=replace(network.resize, fit=fit), source=replace(network.source, resize=fit))
    return network
