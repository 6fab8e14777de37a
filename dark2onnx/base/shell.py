"""Quoting a printed command, so that it can be pasted into the user's shell."""

import re
import shlex
import sys
from collections.abc import Iterable

# Backslashes go with the character that follows: before a quotation mark they would escape it.
_SPECIAL_RUN = re.compile(r"(?:\\*[^\w\\/.:=+-])+")
_VARIABLE = re.compile(r"\$|%.*%")
_NOT_IN_DOUBLE_QUOTES = re.compile(r'[`"“”„]|\$[^\w\\/.:=+-]|^(?=\\*[^\w\\/.:=+-]).*(\$|%.*%)')


def join(words: Iterable[object]) -> str:
    return " ".join(map(quote, words))


def quote(word: object) -> str:
    return quote_for_windows(str(word)) if sys.platform == "win32" else shlex.quote(str(word))


def quote_for_windows(word: str) -> str:
    """One form for cmd.exe and PowerShell, or PowerShell's where no form suits both."""
    if word and not _SPECIAL_RUN.search(word):
        return word
    if _NOT_IN_DOUBLE_QUOTES.search(word):
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    if _VARIABLE.search(word):  # they expand inside quotes too, unless a quotation mark breaks the name
        return _SPECIAL_RUN.sub(r'"\g<0>"', word)
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", word) + '"'
