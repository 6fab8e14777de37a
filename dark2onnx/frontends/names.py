"""Class names, from a .names file or the .data file that points to one. docs/names.md has the rules."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath

from dark2onnx.base.errors import OptionError, SourceError
from dark2onnx.base.files import is_file, read_lines
from dark2onnx.base.spelling import named
from dark2onnx.frontends.beside import namesake, only_one_beside
from dark2onnx.frontends.data_file import DataFile, read_data_file
from dark2onnx.frontends.data_yaml import YAML_SUFFIXES, read_data_yaml
from dark2onnx.ir.network import Network


def with_names_from(network: Network, path: Path) -> Network:
    """The network with the names of a .names or .data file."""
    if not network.classes:
        raise OptionError(f"{named('names')} does not apply: this network is neither a detector nor a classifier")
    path, declared = _resolve(path)
    # Darknet's own ImageNet classifiers take their 1,000 names from a list of 21,842.
    may_be_longer = network.task == "classify" and declared in (None, network.classes)
    return replace(network, names=read_names(path, network.classes, may_be_longer), names_file=str(path))


def read_names(path: Path, classes: int | None, may_be_longer: bool = False) -> tuple[str, ...]:
    """The names of a .names or .data file, which must have this many where that is known."""
    path, _ = _resolve(path)
    lines = _name_lines(path)
    classes = classes or max(len(lines), 1)
    if len(lines) < classes or (len(lines) > classes and not may_be_longer):
        raise SourceError(
            f"{path} has {_count(lines)}, but the network has {classes} classes. "
            f"Give the file it was trained with as {named('names')}, with one name on each line"
        )
    return tuple(line or f"class_{index}" for index, line in enumerate(lines[:classes]))


def _resolve(path: Path) -> tuple[Path, int | None]:
    """The file that holds the names, and the number of classes that a .data file states."""
    if path.suffix.lower() == ".json":
        raise SourceError(f"{path} is not a .names, .data or YAML file. Write its names to a file, one on each line")
    if path.suffix.lower() != ".data":
        return path, None
    data = read_data_file(path)
    return names_file_of(data), data.classes


def with_names_beside(network: Network, source: Path) -> Network:
    """The network with the names that lie beside its source, unless the source holds its own."""
    if network.names or not network.classes:
        return network
    if path := namesake(source, ".names") or _data_file_beside(source, network.classes):
        return with_names_from(network, path)
    if (path := only_one_beside(source, ".names")) is None:
        return network
    lines = _name_lines(path)
    if len(lines) == network.classes:
        return with_names_from(network, path)
    note = f"{path} is not used: it has {_count(lines)}, but the network has {network.classes} classes"
    return network.with_note(note)


def _data_file_beside(source: Path, classes: int) -> Path | None:
    """The source's namesake, or else the folder's only one if it is for this many classes."""
    own = namesake(source, ".data")
    path = own or only_one_beside(source, ".data")
    # ONNX files keep their external weights in binary files with this suffix.
    if path is None or (not own and path.stem.lower().endswith(".onnx")):
        return None
    data = read_data_file(path)
    return path if "names" in data.written and (own or data.classes in (None, classes)) else None


def names_file_of(data: DataFile) -> Path:
    found = data.names
    if found is None:
        raise SourceError(f"{data.path} has no names= line")
    # A copied project's .data file often still has the absolute path of the original's names.
    beside = data.path.parent / PureWindowsPath(data.written["names"]).name
    if not data.holds(found) and is_file(beside) and _name_lines(beside) != _name_lines(found):
        raise SourceError(
            f"{data.path} points to {found}, but {beside} lies beside it and has other names. "
            f"Correct its names= line, or give the right file as {named('names')}"
        )
    return found


def _name_lines(path: Path) -> list[str]:
    """Line n names class n, so a blank line before the last name keeps its place, as in Darknet."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return list(read_data_yaml(path).names)
    lines = [line.strip() for line in read_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _count(lines: list[str]) -> str:
    blank = f" (line {lines.index('') + 1} is blank, which Darknet counts as a name)" if "" in lines else ""
    return f"{len(lines)} names{blank}"
