"""Writing a bundle's files: all of them or none."""

import secrets
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from dark2onnx.base.errors import FileError
from dark2onnx.base.spelling import named


def write_folder(
    folder: Path, files: Mapping[str, bytes], overwrite: bool, model_file: str, overriding: str = ""
) -> None:
    """`overriding` is a glob for files that the target would load in place of `model_file`."""
    try:
        if folder.exists() and not folder.is_dir():
            raise FileError(f"{folder}: exists and is not a folder")
        if not overwrite and folder.exists() and any(folder.iterdir()):
            raise FileError(
                f"{folder} is not empty. Choose another {named('output')}, "
                f"or add {named('overwrite', True)} to replace the bundle's own files"
            )
        if overriding:
            _check_not_overridden(folder / model_file, files[model_file], sorted(folder.glob(overriding)))
        _replace_all({folder / name: data for name, data in files.items()})
    except OSError as error:
        raise FileError(f"{folder}: cannot be written: {error.strerror}") from error


def _check_not_overridden(model: Path, data: bytes, found: list[Path]) -> None:
    others = [path for path in found if path != model]
    if others and not (model.is_file() and model.read_bytes() == data):
        raise FileError(
            f"{others[0]} comes from another model, and would be loaded in place of this one. "
            f"Remove it, or choose another {named('output')}"
        )


def _replace_all(files: Mapping[Path, bytes]) -> None:
    """Write beside each file, then swap by renaming. Each step records how to take it back."""
    token = secrets.token_hex(6)
    new, old = ({path: path.with_name(f".{token}.{path.name}.{kind}") for path in files} for kind in ("new", "old"))
    with ExitStack() as undo:
        for path, data in files.items():
            if path.exists() and not path.is_file():
                raise FileError(f"{path}: exists and is not a regular file")
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            undo.callback(new[path].unlink, missing_ok=True)
            new[path].write_bytes(data)
        for path in files:
            if path.exists() or path.is_symlink():
                path.rename(old[path])
                undo.callback(old[path].rename, path)
            new[path].rename(path)
            undo.callback(path.unlink)
        undo.pop_all()
    for path in old.values():
        path.unlink(missing_ok=True)
