"""From the DATASET argument to a Dataset that suits every model of a comparison."""

import os
from collections.abc import Sequence
from pathlib import Path

from dark2onnx.accuracy.class_names import check_same_order
from dark2onnx.accuracy.coco_dataset import read_coco
from dark2onnx.accuracy.darknet_dataset import read_folder, read_listed
from dark2onnx.accuracy.dataset import Dataset
from dark2onnx.accuracy.options import EvalOptions
from dark2onnx.base.errors import FileError, OptionError, PictureError
from dark2onnx.base.files import is_folder
from dark2onnx.frontends.data_file import read_data_file
from dark2onnx.frontends.names import read_names


class DatasetReader:
    """Reads the labels once, with the first model's classes and before any picture, so that a bad one costs no time."""

    def __init__(self, path: Path, options: EvalOptions) -> None:
        if not os.path.lexists(path):
            raise FileError(f"{path}: no such file or folder")
        suffix = "" if is_folder(path) else path.suffix.lower()
        self._path, self._options, self._is_coco = path, options, suffix == ".json"
        if options.pictures and not self._is_coco:
            raise OptionError(f"--pictures is for COCO annotations, and {path} is not a .json file")
        self.data = read_data_file(path) if suffix == ".data" else None
        self._dataset: Dataset | None = None
        self._first: tuple[str, Sequence[str]] | None = None  # the first model, and its class names

    def for_model(self, model: str, names: tuple[str, ...]) -> Dataset:
        """The dataset, if it and all earlier models number the classes as this one does."""
        self._first = first, first_names = self._first or (model, names)
        if len(names) != len(first_names):
            raise OptionError(
                f"{first} has {len(first_names)} classes and {model} {len(names)}: they cannot be compared"
            )
        self._dataset = self._dataset or self._read(self._class_names(model, names))
        if not self._options.names:  # which replaces the names of all
            check_same_order(names, model, first_names, first)
            check_same_order(names, model, self._dataset.names, self._path)
        return self._dataset

    def _class_names(self, model: str, own: tuple[str, ...]) -> tuple[str, ...]:
        if self.data and self.data.classes not in (None, len(own)):
            raise OptionError(f"{self._path} says classes={self.data.classes}, but {model} has {len(own)}")
        file = self._options.names or (self.data.names if self.data else None)
        return read_names(Path(file), len(own)) if file else own

    def _read(self, names: tuple[str, ...]) -> Dataset:
        path, pictures = self.data.valid if self.data else self._path, self._options.pictures
        if path is None:
            raise PictureError(f"{self._path} has no valid= line. Add one, or give a list file or a folder of pictures")
        if self._is_coco:
            dataset = read_coco(path, names, Path(pictures) if pictures else None)
        elif is_folder(path):
            dataset = read_folder(path, names)
        else:
            dataset = read_listed(path, names, self.data)
        if not any(len(sample.labels) for sample in dataset.samples):
            raise PictureError(f"{path} has no labelled object, so there is no accuracy to measure")
        return dataset
