"""The models of a comparison: ONNX files, sources, and a cfg with each of its checkpoints."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import onnx

from dark2onnx.accuracy.class_names import ClassList
from dark2onnx.accuracy.options import EvalOptions
from dark2onnx.base.errors import Dark2OnnxError, FileError, OptionError
from dark2onnx.base.files import is_folder
from dark2onnx.base.spelling import flags_for, named
from dark2onnx.base.values import as_path
from dark2onnx.foreign.options import ForeignOnlyOptions
from dark2onnx.frontends import SOURCE_SUFFIXES, adjust, load, read_source, weights_beside, with_names
from dark2onnx.frontends.data_file import DataFile
from dark2onnx.ir.network import Network
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.metadata import is_ours
from dark2onnx.model.options.source import Adjustments, ReadingOptions, SourceOptions
from dark2onnx.vision.pictures.finding import walk_folders

# What training adds to the cfg's name, in Darknet and in its ports: _1000, _best, _ckpt_12, _epoch3.
_STEP = re.compile(r"([_-](ckpt|epoch|backup|best|last|final|ema)?[0-9]*)*")
_DARKNET_SUFFIXES = (".weights", ".backup")  # pjreddie's Darknet keeps the latest as .backup
_WHOLE_SUFFIXES = (*(suffix for suffix in SOURCE_SUFFIXES if suffix != ".cfg"), ".ckpt")
_COPY_SUFFIX = re.compile(r"(\.(tar|bak|old|[0-9]+))+$", re.IGNORECASE)  # as in last.pth.tar


@dataclass(frozen=True)
class Contender:
    """One model to measure. It is read only when its turn comes."""

    name: str
    model: Model | Network  # a source's path, if there are `reading` options
    reading: SourceOptions | None = None
    folder: Path | None = None  # in which it was found as a whole model

    @property
    def is_checkpoint(self) -> bool:
        """Whether it comes straight from training. One that has diverged does not stop the others."""
        return self.reading is not None

    @property
    def family(self) -> object:
        """The same for the checkpoints of one cfg or folder."""
        return self.folder or self.model

    def is_foreign(self) -> bool:
        """Whether another converter wrote it. This reads the file."""
        return not (self.is_checkpoint or isinstance(self.model, Network) or is_ours(read_model(self.model)))

    def read(self, class_list: ClassList | None) -> onnx.ModelProto | Network:
        """The model in memory. A source takes the names of the dataset, unless its own put the classes otherwise."""
        if self.reading is None:
            return self.model if isinstance(self.model, Network) else read_model(self.model)
        path = as_path("model", self.model)
        if self.reading.names or class_list is None:
            return load(path, **self.reading.keywords())
        network = adjust(read_source(path, self.reading), Adjustments(resize=self.reading.resize))
        with suppress(Dark2OnnxError):  # another project's files may lie beside a cfg
            network = with_names(network, path, None)
        if class_list.renames(network.names or [""] * network.classes):
            return with_names(network, path, class_list.path)
        return network

    def convert_arguments(
        self, model: onnx.ModelProto | Network, data: DataFile | None, class_list: ClassList | None
    ) -> list[str] | None:
        """What `dark2onnx convert` needs to write and verify the very `model` that `read` gave."""
        if self.reading is None or not isinstance(model, Network):
            return None
        values = self.reading.keywords()
        if class_list and model.names_file == str(class_list.path):
            values.setdefault("names", data.path if data else class_list.path)
        names = values.get("names")
        first = [values.pop("names")] if names and names.suffix.lower() == ".data" else []
        files = [*first, as_path("model", self.model), *([values.pop("weights")] if "weights" in values else [])]
        words = [f"./{file}" if str(file).startswith("-") else str(file) for file in files]
        return [*words, *flags_for(values), "--verify"]


def list_contenders(
    models: Sequence[Model | Network], options: EvalOptions, data: DataFile | None
) -> tuple[list[Contender], list[str]]:
    """The contenders in order, and notes on files that were left out. Weights may follow their cfg in `models`."""
    given = _with_their_weights(models)
    cfgs = [model for model, _ in given if isinstance(model, Path) and _is_cfg(model)]
    if options.checkpoints and not cfgs:
        raise OptionError(f"{named('weights')} is for a cfg, and no model is one")
    keywords: dict[str, Any] = options.keywords(SourceOptions) | {"weights": None}
    reading = SourceOptions(**keywords)
    contenders = []
    notes: list[str] = []
    for index, (model, own_weights) in enumerate(given, 1):
        if not isinstance(model, Path):
            contenders.append(Contender(f"model {index}", model))
        elif _is_cfg(model):
            places = [*own_weights, *options.checkpoints] or [_usual_weights(model, data)]
            for weights in dict.fromkeys(file for place in places for file in _checkpoints(place, model, cfgs, notes)):
                name = f"{model} {weights}" if len(cfgs) > 1 else str(weights)
                contenders.append(Contender(name, model, replace(reading, weights=weights)))
        else:
            folder = model if is_folder(model) else None
            for file in _whole_models(model):
                contenders.append(Contender(str(file), file, reading if is_weights(file) else None, folder))
    _refuse_unused(options, contenders)
    return contenders, notes


def _refuse_unused(options: EvalOptions, contenders: Sequence[Contender]) -> None:
    foreign_only = set(ForeignOnlyOptions.declarations())
    unused = options.given() & {*foreign_only, "resize", *ReadingOptions.declarations()}
    if any(contender.is_checkpoint for contender in contenders):
        unused &= foreign_only
    if unused & {*foreign_only, "resize"} and any(contender.is_foreign() for contender in contenders):
        unused -= {*foreign_only, "resize"}
    if unused & foreign_only:
        raise OptionError(f"{named(min(unused & foreign_only))} is for another converter's file, and no model is one")
    if unused:
        raise OptionError(f"{named(min(unused))} is for reading a source, and every model is converted already")


def is_weights(path: Path) -> bool:
    """Whether a file is named as some program names its checkpoints."""
    return _suffix(path) in (*_DARKNET_SUFFIXES, *_WHOLE_SUFFIXES)


def _suffix(path: Path) -> str:
    return PurePath(_COPY_SUFFIX.sub("", path.name)).suffix.lower()


def _is_cfg(model: object) -> bool:
    return isinstance(model, Path) and model.suffix.lower() == ".cfg"


def _is_for_a_cfg(path: Path) -> bool:
    return is_weights(path) and _suffix(path) not in (".pkl", ".npz")  # those are CornerNets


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
        if given and _is_cfg(given[-1][0]) and (is_folder(path) or _is_for_a_cfg(path)):
            given[-1][1].append(path)
        else:
            given.append((path, []))
    return given


def _usual_weights(cfg: Path, data: DataFile | None) -> Path:
    found = weights_beside(cfg) or (data.backup if data else None)
    if found is None:
        raise FileError(f"{cfg} has no weights beside it. Give a file or a folder of checkpoints as {named('weights')}")
    return found


def _checkpoints(place: Path, cfg: Path, cfgs: Sequence[Path], notes: list[str]) -> list[Path]:
    """A file as it is, or a folder's weights files in the order of training."""
    if not is_folder(place):
        if not os.path.lexists(place):
            raise FileError(f"{place}: no such file or folder")
        return [place]
    files = _files_in(place, _is_for_a_cfg)
    # One backup folder often serves several trainings. Another's weights may fit, and still need other anchors.
    stems = {file.stem.casefold() for file in (cfg, *cfgs, *cfg.parent.iterdir()) if _is_cfg(file)}
    trained_with = {file: _trained_with(file, stems) for file in files}
    own = [file for file in files if trained_with[file] in (None, cfg.stem.casefold())]
    if cfg.stem.casefold() not in trained_with.values():
        own = files  # the cfg is a renamed copy, such as one for testing
    if not own:
        raise FileError(f"{place}: there are no weights files in this folder")
    if len(own) < len(files) and len(cfgs) == 1:
        left_out = sorted(set(files) - set(own))
        notes.append(f"left out as the checkpoints of another cfg: {len(left_out)}, such as {left_out[0]}")
    return own


def _whole_models(place: Path) -> list[Path]:
    """A file as it is, or a folder's checkpoints, or else its ONNX files."""
    files = [place]
    if is_folder(place):
        files = _files_in(place, is_weights) or _files_in(place, lambda file: file.suffix.lower() == ".onnx")
    if not files:
        raise FileError(f"{place}: there are no checkpoints or ONNX files in this folder")
    if any(_suffix(file) in _DARKNET_SUFFIXES for file in files):
        raise OptionError(f"{place} is no model by itself. Darknet's checkpoints need their cfg before them")
    return files


def _files_in(top: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    """Those in a folder, or else those below it, as in YOLOv5's runs/train/exp/weights."""
    files = []
    for folder, names in walk_folders(top):
        files += [folder / name for name in names if wanted(folder / name)]
        if files and folder == top:
            break
    return files


def _trained_with(weights: Path, cfg_stems: Collection[str]) -> str | None:
    """The stem of the cfg that a checkpoint is named after, if it is one of these."""
    stem = PurePath(_COPY_SUFFIX.sub("", weights.name)).stem.casefold()
    stems = [cfg for cfg in cfg_stems if stem.startswith(cfg) and _STEP.fullmatch(stem, len(cfg))]
    return max(stems, key=len, default=None)
