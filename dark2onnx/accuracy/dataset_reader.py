"""From the DATASET argument to a Dataset that suits every model of a comparison."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from dark2onnx.accuracy.class_lists import read_class_list
from dark2onnx.accuracy.class_names import ClassList, check_same_order
from dark2onnx.accuracy.coco_dataset import read_coco
from dark2onnx.accuracy.darknet_dataset import read_darknet
from dark2onnx.accuracy.dataset import Dataset
from dark2onnx.accuracy.options import EvalOptions
from dark2onnx.base.errors import FileError, OptionError, PictureError
from dark2onnx.base.files import is_folder
from dark2onnx.base.spelling import named
from dark2onnx.frontends.data_file import read_data_file
from dark2onnx.frontends.data_yaml import YAML_SUFFIXES, read_data_yaml
from dark2onnx.frontends.names import names_file_of, read_names


class DatasetReader:
    """Reads the labels before any picture, so that a bad one costs no time.

    Attributes:
        data: The dataset's .data file, if it is one.
        class_list: The one that a .data file or data.yaml states.
    """

    def __init__(self, path: Path, options: EvalOptions) -> None:
        if not os.path.lexists(path):
            raise FileError(f"{path}: no such file or folder")
        suffix = "" if is_folder(path) else path.suffix.lower()
        self._path = path
        self._options = options
        self._is_coco = suffix == ".json"
        if options.pictures and not self._is_coco:
            raise OptionError(f"{named('pictures')} is for COCO annotations, and {path} is not a .json file")
        self.data = read_data_file(path) if suffix == ".data" else None
        self._yaml = read_data_yaml(path) if suffix in YAML_SUFFIXES else None
        self.class_list: ClassList | None = None
        if self.data and "names" in self.data.written:
            self.class_list = read_class_list(names_file_of(self.data))
        elif self._yaml and self._yaml.names:
            self.class_list = ClassList(path, self._yaml.names)
        self._dataset_for = cache(self._read)
        self._first: tuple[str, tuple[str, ...]] | None = None  # the first model, and its class names

    def for_model(self, model: str, own_names: tuple[str, ...]) -> Dataset:
        """The dataset with its classes numbered as this model numbers them, which all earlier ones must do too."""
        given = self._options.names
        names = read_names(Path(given), len(own_names)) if given else own_names
        self._first = first, first_names = self._first or (model, names)
        if len(names) != len(first_names):
            raise OptionError(
                f"{first} has {len(first_names)} classes and {model} {len(names)}: they cannot be compared"
            )
        check_same_order(names, model, first_names, first)
        if self.data and not self.class_list and self.data.classes not in (None, len(names)):
            raise OptionError(f"{self._path} says classes={self.data.classes}, but {model} has {len(names)}")
        dataset = self._dataset_for(names)
        return replace(dataset, names=names) if given else dataset

    def _read(self, names: tuple[str, ...]) -> Dataset:
        if self._is_coco:
            pictures = self._options.pictures
            dataset = read_coco(self._path, names, Path(pictures) if pictures else None)
        else:
            dataset = read_darknet(self._sources(), names, self.class_list, self.data.difficult if self.data else None)
        if not any(len(sample.labels) for sample in dataset.samples):
            raise PictureError(f"{self._path} has no labelled object, so there is no accuracy to measure")
        return dataset

    def _sources(self) -> list[Path]:
        if self._yaml:
            return self._yaml.validation
        path = self.data.valid if self.data else self._path
        if path is None:
            raise PictureError(f"{self._path} has no valid= line. Add one, or give a list file or a folder of pictures")
        return [path]
