"""The models of a comparison: ONNX files, sources, and a cfg with each of its checkpoints."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from dark2onnx.accuracy.options import EvalOptions
from dark2onnx.base.errors import FileError, OptionError
from dark2onnx.base.files import is_folder
from dark2onnx.base.spelling import flags_for, named
from dark2onnx.base.values import as_path
from dark2onnx.frontends import SOURCE_SUFFIXES, WEIGHTS_SUFFIXES, load, weights_beside
from dark2onnx.frontends.data_file import DataFile
from dark2onnx.ir.network import Network
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.options.source import ReadingOptions, SourceOptions
from dark2onnx.vision.pictures.finding import natural_order

# What Darknet's training adds to the cfg's name.
_CHECKPOINT = re.compile(r"(.+)_(?:[0-9]+|best|last|final|ema)", re.IGNORECASE)


@dataclass(frozen=True)
class Candidate:
    """One model to measure. It is read only when its turn comes."""

    name: str
    model: Model | Network  # a source's path, if there are `reading` options
    reading: SourceOptions | None = None

    @property
    def is_checkpoint(self) -> bool:
        """Whether it comes straight from training. One that has diverged does not stop the others."""
        return self.reading is not None

    def read(self) -> onnx.ModelProto | Network:
        """The model in memory."""
        if self.reading is not None:
            return load(as_path("model", self.model), **self.reading.keywords())
        return self.model if isinstance(self.model, Network) else read_model(self.model)

    def convert_arguments(self) -> list[str] | None:
        """What `dark2onnx convert` needs to write and verify the very model that was measured."""
        if self.reading is None:
            return None
        values = self.reading.keywords()
        names = values.get("names")
        data = [values.pop("names")] if names and names.suffix.lower() == ".data" else []
        files = [*data, as_path("model", self.model), *([values.pop("weights")] if "weights" in values else [])]
        words = [f"./{file}" if str(file).startswith("-") else str(file) for file in files]
        return [*words, *flags_for(values), "--verify"]


def list_candidates(
    models: Sequence[Model | Network], options: EvalOptions, data: DataFile | None
) -> tuple[list[Candidate], list[str]]:
    """The candidates in order, and notes on files that were left out. Weights may follow their cfg in `models`."""
    given = _with_their_weights(models)
    sources = [model for model, _ in given if _is_source(model)]
    cfgs = [model for model in sources if isinstance(model, Path) and _is_cfg(model)]
    if options.checkpoints and not cfgs:
        raise OptionError("--weights is for a cfg, and no model is one")
    if not sources and (unused := options.given() & {"resize", *ReadingOptions.declarations()}):
        raise OptionError(f"{named(min(unused))} is for reading a source, and every model is converted already")
    names = options.names or (data.path if data and data.names else None)
    keywords: dict[str, Any] = options.keywords(SourceOptions) | {"weights": None, "names": names}
    reading = SourceOptions(**keywords)
    candidates, notes = [], list[str]()
    for index, (model, own_weights) in enumerate(given, 1):
        if not isinstance(model, Path):
            candidates.append(Candidate(f"model {index}", model))
        elif not _is_cfg(model):
            candidates.append(Candidate(str(model), model, reading if _is_source(model) else None))
        else:
            places = [*own_weights, *options.checkpoints] or [_usual_weights(model, data)]
            for weights in dict.fromkeys(file for place in places for file in _checkpoints(place, model, cfgs, notes)):
                name = f"{model} {weights}" if len(cfgs) > 1 else str(weights)
                candidates.append(Candidate(name, model, replace(reading, weights=weights)))
    return candidates, notes


def _is_source(model: object) -> bool:
    return isinstance(model, Path) and model.suffix.lower() in SOURCE_SUFFIXES


def _is_cfg(model: object) -> bool:
    return isinstance(model, Path) and model.suffix.lower() == ".cfg"


def _with_their_weights(models: Sequence[Model | Network]) -> list[tuple[Model | Network, list[Path]]]:
    """Each model, with the weights files and folders that follow it if it is a cfg."""
    given: list[tuple[Model | Network, list[Path]]] = []
    for model in models:
        if not isinstance(model, str | os.PathLike):
            given.append((model, []))
            continue
        path = as_path("model", model)
        if not os.path.lexists(path):
            raise FileError(f"{path}: no such file")
        if given and _is_cfg(given[-1][0]) and (is_folder(path) or path.suffix.lower() in WEIGHTS_SUFFIXES):
            given[-1][1].append(path)
        elif is_folder(path) or path.suffix.lower() == ".weights":
            raise OptionError(
                f"{path} is no model by itself. Checkpoints need their cfg: eval CFG DATASET --weights {path}"
            )
        else:
            given.append((path, []))
    return given


def _usual_weights(cfg: Path, data: DataFile | None) -> Path:
    found = weights_beside(cfg) or (data.backup if data else None)
    if found is None:
        raise FileError(f"{cfg} has no weights file beside it. Give a file or a folder of checkpoints as --weights")
    return found


def _checkpoints(place: Path, cfg: Path, cfgs: Sequence[Path], notes: list[str]) -> list[Path]:
    """A file as it is, or a folder's weights files in the order of training."""
    if not is_folder(place):
        if not os.path.lexists(place):
            raise FileError(f"{place}: no such file or folder")
        return [place]
    files = [file for file in place.iterdir() if file.suffix.lower() in WEIGHTS_SUFFIXES and file.name[0] != "."]
    # One backup folder often serves several trainings. Another's weights may fit, and still need other anchors.
    other_cfgs = {file.stem.casefold() for file in (*cfgs, *cfg.parent.iterdir()) if _is_cfg(file)}
    other_cfgs.discard(cfg.stem.casefold())
    own = [file for file in files if _trained_with(file) not in other_cfgs]
    if not any(_trained_with(file) == cfg.stem.casefold() for file in files):
        own = files  # the cfg is a renamed copy, such as one for testing
    if not own:
        raise FileError(f"{place}: there are no weights files in this folder")
    if len(own) < len(files) and len(cfgs) == 1:
        left_out = sorted(set(files) - set(own))
        notes.append(f"left out as the checkpoints of another cfg: {len(left_out)}, such as {left_out[0]}")
    return sorted(own, key=lambda file: natural_order(file.name))


def _trained_with(weights: Path) -> str:
    """The stem of the cfg that a checkpoint is named after."""
    named = _CHECKPOINT.fullmatch(weights.stem)
    return (named[1] if named else weights.stem).casefold()
