"""Quoting a printed command, so that it can be pasted into the user's shell."""

import re
import shlex
import sys
from collections.abc import Iterable

_SPECIAL = r"[^\w\\/.:=+-]"
# Backslashes go with the character that follows: before a quotation mark they would escape it.
_SPECIAL_RUN = re.compile(rf"(?:\\*{_SPECIAL})+")
_LIST = re.compile(r"\w+(,\w+)+")
# Variables expand inside double quotes too, unless a quotation mark breaks their name.
_QUOTED_IN_PARTS = re.compile(r"\$|%.*%|\\$")
_ALWAYS_READ_BY_POWERSHELL = re.compile(rf'[`"“”„]|\${_SPECIAL}')


def join(words: Iterable[object]) -> str:
    return " ".join(map(quote, words))


def quote(word: object) -> str:
    return quote_for_windows(str(word)) if sys.platform == "win32" else shlex.quote(str(word))


def quote_for_windows(word: str) -> str:
    """One form for cmd.exe and PowerShell, or PowerShell's where no form suits both."""
    if (word and not _SPECIAL_RUN.search(word)) or _LIST.fullmatch(word):
        return word
    in_parts = _QUOTED_IN_PARTS.search(word)
    # PowerShell ends a word that starts with a quotation mark at the next one.
    if _ALWAYS_READ_BY_POWERSHELL.search(word) or (in_parts and _SPECIAL_RUN.match(word)):
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return _SPECIAL_RUN.sub(r'"\g<0>"', word) if in_parts else f'"{word}"'
