"""Class names, from a .names file or the .data file that points to one."""

from pathlib import Path

from dark2onnx.base.errors import Dark2OnnxError, OptionError, SourceError
from dark2onnx.base.files import is_file, read_lines


def read_names(path: Path, classes: int) -> tuple[str, ...]:
    if not classes:
        raise OptionError("--names does not apply: this network is neither a detector nor a classifier")
    if path.suffix.lower() == ".data":
        path = _names_file_of(path)
    lines = [line.strip() for line in read_lines(path)]
    names = [line for line in lines if line]
    if len(names) != classes:
        raise SourceError(
            f"{path} has {len(names)} names, but the network has {classes} classes. "
            "Give the file it was trained with as --names, with one name on each line"
        )
    return tuple(names)


def names_beside(source: Path, classes: int) -> tuple[tuple[str, ...], Path | None]:
    """A source's names and their file: the one with its stem, or else the folder's only one if that fits."""
    if not classes:
        return (), None
    namesake = source.with_suffix(".names")
    if is_file(namesake):
        return read_names(namesake, classes), namesake
    neighbours = list(source.parent.glob("*.names"))
    for guess in [source.with_suffix(".data"), *(neighbours if len(neighbours) == 1 else [])]:
        try:
            return read_names(guess, classes), guess
        except Dark2OnnxError:
            continue  # it may well belong to another model
    return (), None


def _names_file_of(data: Path) -> Path:
    settings = (line.partition("=") for line in read_lines(data, errors="replace"))
    named = next((value for key, _, value in settings if key.strip() == "names"), "").strip()
    if not named:
        raise SourceError(f"{data} has no names= line")
    written = Path(named.partition(" #")[0].strip().replace("\\", "/"))
    # The path is relative to where Darknet ran, often the folder above, or on another machine altogether.
    places = [data.parent / written, data.resolve().parent.parent / written, written, data.parent / written.name]
    for place in places:
        if is_file(place):
            return place
    raise SourceError(f"{data} names {written}, which is not there. Give the .names file itself as --names")
