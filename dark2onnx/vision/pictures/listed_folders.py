"""Where the folders that a list file names are, also if it was written on another machine."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from dark2onnx.base.errors import PictureError
from dark2onnx.base.files import is_file, is_folder, real_path, search_folders


def local_folders(names: dict[str, list[str]], holder: Path) -> dict[str, Path]:
    """The folder here for each written one. `names` has the files that the list `holder` names in each.

    A folder is placed as a whole, so a namesake never fills a gap in it.
    """
    beside, above, here = search_folders(holder)
    folders, moved = {}, []
    for written, held in names.items():
        places = _holding([base / written for base in (beside, above, here)], held)
        if places:
            folders[written] = places[0]
        elif place := _moved_folder(written, held, holder, (beside, above)):
            folders[written] = place
            moved.append(written)
    claims = defaultdict(list)
    for written, place in folders.items() if moved else ():
        claims[real_path(place)].append(written)
    for written in moved:
        for other in claims[real_path(folders[written])]:
            if other != written and (shared := set(names[written]) & set(names[other])):
                name = min(shared)
                raise PictureError(
                    f"{holder}: {written}{name} and {other}{name} would both be {folders[written] / name}. "
                    "Correct the paths in this list"
                )
    return folders


def _moved_folder(written: str, names: Sequence[str], holder: Path, bases: Sequence[Path]) -> Path | None:
    """Another machine's folder, by the longest end of its path that is found below one of `bases`."""
    parts = PurePosixPath(written).parts
    for start in range(1, len(parts)):
        places = _holding([base.joinpath(*parts[start:]) for base in bases], names)
        if len({real_path(place) for place in places}) > 1:
            raise PictureError(
                f"{holder}: {written} could be {places[0]} or {places[1]}. Correct the paths in this list"
            )
        if places:
            return places[0]
    return holder.parent if _holding([holder.parent], names) else None


def _holding(folders: Iterable[Path], names: Sequence[str]) -> list[Path]:
    return [folder for folder in folders if is_folder(folder) and any(is_file(folder / name) for name in names)]
