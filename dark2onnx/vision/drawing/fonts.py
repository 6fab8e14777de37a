"""Finding an installed font that has the letters of a caption."""

import os
import threading
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

import platformdirs
from PIL import ImageFont, features

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import reading

BUILT_IN = ""  # Pillow's own font, which has little more than ASCII
FONT_LOCK = threading.Lock()  # a FreeType font cannot be used by two threads at once

_SUFFIXES = {".ttf", ".otf", ".ttc"}
# Plain fonts of wide coverage on Linux, Windows and macOS. Any other is tried after them.
_PREFERRED = ("dejavusans", "notosans-regular", "arial", "notosanscjk-regular", "msyh", "arial unicode")
_STYLES = ("bold", "italic", "oblique", "light", "thin", "black", "serif", "mono")
_NO_LETTER = "\uffff"
_TRIAL_SIZE = 24


@lru_cache(maxsize=64)
def load_font(file: str, size: int) -> ImageFont.FreeTypeFont:
    """A font file, or BUILT_IN, at a height in pixels."""
    if file == BUILT_IN:
        font = ImageFont.load_default(size)
        assert isinstance(font, ImageFont.FreeTypeFont)
        return font
    with reading(Path(file)):
        try:
            return ImageFont.FreeTypeFont(file, size)
        except OSError as error:
            raise FileError(f"{file}: not a TrueType or OpenType font") from error


@lru_cache(maxsize=4096)
def find_font(text: str, chosen: str | None = None) -> str | None:
    """The first font that can show `text`: the chosen file, the built-in font, or an installed one."""
    if chosen is not None:
        load_font(chosen, _TRIAL_SIZE)
    # Without the Raqm library, Pillow sets right-to-left scripts backwards.
    if any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text) and not features.check("raqm"):
        return None
    letters = sorted(set(text) - {" "}, reverse=True)  # the rarest first
    return next((file for file in _candidates(chosen) if all(_has(file, letter) for letter in letters)), None)


def _candidates(chosen: str | None) -> Iterator[str]:
    if chosen is not None:
        yield chosen
    yield BUILT_IN
    yield from _installed()


@cache
def _has(file: str, letter: str) -> bool:
    """A font draws every letter that it lacks as the same box."""
    try:
        font = load_font(file, _TRIAL_SIZE)
        return bytes(font.getmask(letter)) != bytes(font.getmask(_NO_LETTER))
    except (FileError, OSError):  # a damaged font, or one of fixed sizes
        return False


@cache
def _installed() -> list[str]:
    data = [platformdirs.user_data_dir(), *platformdirs.site_data_dir(multipath=True).split(os.pathsep)]
    folders = [
        *(f"{folder}/fonts" for folder in data),
        *("~/.fonts", "~/Library/Fonts", "/Library/Fonts", "/System/Library/Fonts"),
        *("$WINDIR/Fonts", "$LOCALAPPDATA/Microsoft/Windows/Fonts"),
    ]
    files = (file for folder in folders for file in Path(os.path.expandvars(folder)).expanduser().rglob("*"))
    # macOS's LastResort has a placeholder for every letter.
    fonts = (file for file in files if file.suffix.lower() in _SUFFIXES and file.stem != "LastResort")
    return [str(file) for file in sorted(fonts, key=_rank)]


def _rank(file: Path) -> tuple[int, int, str]:
    name = file.stem.lower()
    place = _PREFERRED.index(name) if name in _PREFERRED else len(_PREFERRED)
    return place, sum(style in name for style in _STYLES), name
