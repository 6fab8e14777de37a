"""Where `convert` writes, and what it may replace there."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dark2onnx.base.errors import Dark2OnnxError, OptionError
from dark2onnx.base.files import check_writable, is_file
from dark2onnx.base.types import PathLike

_OTHER_FORMATS = {".engine", ".plan", ".trt", ".tflite", ".pb", ".xml", ".param", ".mlmodel", ".pt", ".weights"}


@dataclass(frozen=True)
class ModelDestination:
    path: Path
    # Of the source files of the model that is there now. Empty if dark2onnx did not write it, and None for no file.
    earlier_hashes: Mapping[str, str] | None

    def replacement_notes(self, hashes: Mapping[str, str]) -> list[str]:
        """Says so if the path held something other than a model of the same source files."""
        earlier = self.earlier_hashes
        if earlier is None or earlier == hashes:
            return []
        if not earlier:
            return [f"replaced {self.path}, which dark2onnx did not write"]
        differing = [kind for kind in sorted({*earlier, *hashes}) if earlier.get(kind) != hashes.get(kind)]
        return [f"replaced {self.path}, which was made from another {' and '.join(differing)} file"]


def choose_destination(output: str | None, source: Path, inputs: Iterable[PathLike | None]) -> ModelDestination:
    """Checked before the conversion, so that no time is lost on a file that cannot be written."""
    is_folder = output is None or output.endswith(("/", os.sep)) or os.path.isdir(output)  # noqa: PTH112
    target = Path(output or "", f"{source.stem}.onnx" if is_folder else "")
    earlier = None
    if is_file(target):
        if any(path and is_file(Path(path)) and target.samefile(path) for path in inputs):
            raise OptionError(f"{target} is one of the source files. Choose another --output")
        if target.suffix.lower() != ".onnx":
            raise OptionError(f"{target} exists and is not an .onnx file, so it is left alone. Choose another --output")
        earlier = _source_hashes(target)
        if is_folder and not earlier:
            raise OptionError(
                f"{target} exists and another program wrote it, so it is left alone. Choose another --output, or "
                "name this file there to replace it"
            )
    if target.suffix.lower() in _OTHER_FORMATS:
        raise OptionError(f"convert writes ONNX, and not a {target.suffix} file. End --output in .onnx")
    check_writable(target)
    return ModelDestination(target, earlier)


def _source_hashes(path: Path) -> Mapping[str, str]:
    from dark2onnx.model.file import read_model
    from dark2onnx.model.metadata import info_of

    try:
        model = read_model(path)
        # A tool that edits a model keeps its metadata, and usually signs it.
        return info_of(model).source.hashes if model.producer_name == "dark2onnx" else {}
    except Dark2OnnxError:
        return {}
