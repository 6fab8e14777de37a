"""Where `convert` writes, and what it may replace there."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from dark2onnx.base.errors import Dark2OnnxError, OptionError
from dark2onnx.base.files import check_writable, is_file
from dark2onnx.base.types import PathLike


def choose_destination(output: str | None, source: Path, inputs: Iterable[PathLike | None]) -> Path:
    """Checked before the conversion, so that no time is lost on a file that cannot be written."""
    is_folder = output is None or output.endswith(("/", os.sep)) or os.path.isdir(output)  # noqa: PTH112
    target = Path(output or "", f"{source.stem}.onnx" if is_folder else "")
    if is_file(target):
        if any(path and is_file(Path(path)) and target.samefile(path) for path in inputs):
            raise OptionError(f"{target} is one of the source files. Choose another --output")
        if target.suffix.lower() != ".onnx":
            raise OptionError(f"{target} exists and is not an .onnx file, so it is left alone. Choose another --output")
    check_writable(target)
    return target


def hashes_of_earlier_model(target: Path) -> Mapping[str, str] | None:
    """Those of its source files. Empty if dark2onnx did not write it, and None if there is no such file."""
    from dark2onnx.model.file import read_model
    from dark2onnx.model.metadata import info_of

    if not is_file(target):
        return None
    try:
        return info_of(read_model(target)).source.hashes
    except Dark2OnnxError:
        return {}


def replacement_notes(target: Path, earlier: Mapping[str, str] | None, hashes: Mapping[str, str]) -> list[str]:
    """Says so if `target` held something other than a model of the same source files."""
    if earlier is None or earlier == hashes:
        return []
    if not earlier:
        return [f"replaced {target}, which dark2onnx did not write"]
    differing = [kind for kind in sorted({*earlier, *hashes}) if earlier.get(kind) != hashes.get(kind)]
    return [f"replaced {target}, which was made from another {' and '.join(differing)} file"]
