"""Finding the files that lie beside a source, whatever the case of their suffixes."""

from pathlib import Path

from dark2onnx.base.files import is_file


def namesake(source: Path, suffix: str) -> Path | None:
    """The file with the source's stem and this suffix."""
    exact = source.with_suffix(suffix)
    if is_file(exact):
        return exact
    return next((path for path in _all_beside(source, suffix) if path.stem == source.stem), None)


def only_one_beside(source: Path, suffix: str) -> Path | None:
    """The file with this suffix, if the source's folder has just one."""
    # macOS leaves a hidden ._ twin of each file in archives and on memory sticks.
    found = [path for path in _all_beside(source, suffix) if not path.name.startswith(".")]
    return found[0] if len(found) == 1 else None


def _all_beside(source: Path, suffix: str) -> list[Path]:
    either_case = "".join(f"[{letter}{letter.upper()}]" for letter in suffix)
    return sorted(filter(is_file, source.parent.glob(f"*{either_case}")))
