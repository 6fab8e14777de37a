"""Which files a run is asked to write."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dark2onnx.base.addresses import split_address
from dark2onnx.base.errors import OptionError
from dark2onnx.base.files import is_folder
from dark2onnx.detection.labels import LABEL_SUFFIX
from dark2onnx.vision.drawing.annotations import picture_format
from dark2onnx.vision.pictures.finding import is_list_file
from dark2onnx.vision.pictures.formats import VIDEO_SUFFIXES, has_picture_suffix
from dark2onnx.vision.video.sources import WRITTEN_SUFFIXES, is_video

# Three letters are a file's suffix, even mistyped. Other names with a dot, such as run.v2 or yolov4.tiny, are folders.
_FILE_SUFFIX = re.compile(
    r"\.([a-z]{2}[a-z0-9]|(geo|nd)?json|jsonl|yaml|toml|html|names|xlsx|docx|pptx|parquet|pickle|sqlite|hdf5|onnx"
    r"|weights|m3u8|md|pt|h5|db|dv|gz|xz|7z|3g2)"
)
_INSTEAD = {
    ".json": "For annotations use --coco, and for the results --json > FILE",
    ".jsonl": "For the results use --jsonl > FILE",
    ".txt": "For label files use --labels",
}


@dataclass(frozen=True)
class OutputPath:
    """A folder for a run's files, or the one file itself."""

    path: Path
    is_file: bool

    @classmethod
    def for_annotated(cls, given: str, sources: Sequence[str]) -> Self:
        path, suffix = _path_and_suffix("--output", given)
        if suffix in WRITTEN_SUFFIXES:
            _require(len(sources) == 1 and is_video(sources[0]), path, "one video")
        elif suffix in VIDEO_SUFFIXES:
            raise OptionError(f"{path}: a video can be written as {', '.join(WRITTEN_SUFFIXES)}")
        elif suffix and picture_format(path):
            _require(_is_one_picture(sources), path, "one picture")
        elif suffix:
            raise _unwritable(path, "--output writes pictures and videos, such as .jpg, .png and .mp4")
        return cls(path, bool(suffix))

    @classmethod
    def for_labels(cls, given: str, sources: Sequence[str]) -> Self:
        path, suffix = _path_and_suffix("--labels", given)
        if suffix == LABEL_SUFFIX:
            _require(_is_one_picture(sources), path, "one picture")
        elif suffix:
            raise _unwritable(path, "--labels writes .txt files")
        return cls(path, bool(suffix))

    @classmethod
    def for_coco(cls, given: str) -> Self:
        path, suffix = _path_and_suffix("--coco", given)
        if suffix != ".json":
            raise OptionError(f"--coco names a file that ends in .json, and {given} is none")
        return cls(path, True)


@dataclass(frozen=True)
class OutputRequest:
    """`overwrite` lets files that are already there be replaced, and `resume` takes them as done."""

    annotated: OutputPath | None = None
    labels: OutputPath | None = None
    coco: OutputPath | None = None
    overwrite: bool = False
    resume: bool = False
    every: int = 1
    font: Path | None = None
    captions: bool = True

    @property
    def targets(self) -> list[OutputPath]:
        return list(dict.fromkeys(filter(None, (self.annotated, self.labels, self.coco))))


def _path_and_suffix(flag: str, given: str) -> tuple[Path, str]:
    """The suffix is empty for a folder."""
    if not given:  # as from a shell variable that is not set. A Path would make it this folder
        raise OptionError(f"the name after {flag} is empty")
    if split_address(given):
        raise OptionError(f"{flag} writes files, and cannot send to an address")
    path = Path(given)
    suffix = path.suffix.lower()
    is_known = _FILE_SUFFIX.fullmatch(suffix) or suffix in VIDEO_SUFFIXES or (suffix and has_picture_suffix(path))
    return path, suffix if is_known and not given.endswith(("/", os.sep)) and not is_folder(path) else ""


def _unwritable(path: Path, what: str) -> OptionError:
    advice = _INSTEAD.get(path.suffix.lower(), f"For a folder of that name, give {path}{os.sep}")
    return OptionError(f"{path}: {what}, and no {path.suffix} file. {advice}")


def _is_one_picture(sources: Sequence[str]) -> bool:
    first = Path(sources[0])
    return len(sources) == 1 and not (is_video(sources[0]) or is_folder(first) or is_list_file(first))


def _require(holds: bool, path: Path, what: str) -> None:
    if not holds:
        raise OptionError(f"{path} can only be written from {what}. For anything else, give a folder")
