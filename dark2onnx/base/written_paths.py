"""What a path in a cfg, .data or list file means here, also if it was written on another machine."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import is_file, is_folder, real_path


def folder_and_name(written: str) -> tuple[str, str]:
    # Windows puts quotes around a copied path.
    folder, slash, name = written.strip().strip('"').replace("\\", "/").rstrip("/").rpartition("/")
    return folder + slash, name


def find_written_path(written: str, holder: Path, *, folder: bool = False) -> Path | None:
    """The file or `folder` that a path in the file `holder` means, if it is there."""
    parent, name = folder_and_name(written)
    place = local_folders({parent: [name]}, holder, is_folder if folder else is_file).get(parent)
    return place / name if place else None


def local_folders(
    names: dict[str, list[str]], holder: Path, exists: Callable[[Path], bool] = is_file
) -> dict[str, Path]:
    """The folder here for each written one. `names` has the files that `holder` names in each.

    A folder is placed as a whole, so a namesake never fills a gap in it.
    """
    beside, above, here = _working_folders(holder)

    def holding(written: str, places: Iterable[Path]) -> list[Path]:
        return [place for place in places if is_folder(place) and any(exists(place / name) for name in names[written])]

    def moved_to(written: str) -> Path | None:
        """By the longest end of its path that is found."""
        parts = PurePosixPath(written).parts
        for start in range(1, len(parts)):
            places = holding(written, (base.joinpath(*parts[start:]) for base in (beside, above)))
            if len(set(map(real_path, places))) > 1:
                raise FileError(f"{holder}: {written} could be {places[0]} or {places[1]}. Correct the paths in it")
            if places:
                return places[0]
        return next(iter(holding(written, (beside, above))), None)

    folders: dict[str, Path] = {}
    moved = []
    for written in names:
        if places := holding(written, (base / written for base in (beside, above, here))):
            folders[written] = places[0]
        elif place := moved_to(written):
            folders[written] = place
            moved.append(written)
    if moved:
        _refuse_shared_files(folders, moved, names, holder)
    return folders


def _working_folders(holder: Path) -> list[Path]:
    """What a path in `holder` may be relative to: Darknet ran in that file's folder, the one above, or this one."""
    above = real_path(holder).parent.parent
    # A relative path reads better in results and messages. But through a link, ".." may be another folder.
    written_above = Path(os.path.normpath(holder.parent / ".."))
    return [holder.parent, written_above if real_path(written_above) == above else above, Path()]


def _refuse_shared_files(
    folders: dict[str, Path], moved: Sequence[str], names: dict[str, list[str]], holder: Path
) -> None:
    claims = defaultdict(list)
    for written, place in folders.items():
        claims[real_path(place)].append(written)
    for written in moved:
        for other in claims[real_path(folders[written])]:
            if other != written and (shared := set(names[written]) & set(names[other])):
                name = min(shared)
                raise FileError(
                    f"{holder}: {written}{name} and {other}{name} would both be {folders[written] / name}. "
                    "Correct the paths in it"
                )
