"""The addresses of streams, and showing them without their secrets. A file's name is never changed."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "udp", "tcp", "rtp")

# A Path leaves one of the two slashes, and on Windows turns it around. So does a folder named like "run1:".
_START = rf"(?:[a-z][a-z0-9]+://|(?:{'|'.join(SCHEMES)}):[/\\])"
_ADDRESS = re.compile(rf"({_START})(.*)", re.DOTALL | re.IGNORECASE)
_IN_TEXT = re.compile(rf"(?<![\w/\\.-]){_START}[^\s'\"]*[@?=]\S*", re.IGNORECASE)
# An address whose scheme is missing or mistyped. A name such as 12:30@door.jpg has a suffix in place of a host.
_BARE_LOGIN = re.compile(r"(?:\w+//)?(?P<login>[^\s:/\\@]+:[^\s/\\]+@)(?P<host>[^/\\]+)")
_FILE_SUFFIX = re.compile(r"\.(?!(?:local|lan|home|com|net|org|[a-z]{2})$)[a-z]\w*$|\.(?:pt|ts)$", re.IGNORECASE)
_HIDDEN = "***"


def split_address(text: str) -> tuple[str, str] | None:
    """The scheme in lower case and what follows its slashes, if `text` is an address."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match:
        return None
    start, rest = match.groups()
    return start.partition(":")[0].lower(), rest.replace("\\", "/") if start.endswith("\\") else rest


def hide_secrets(address: str) -> str:
    """An address without its user, password and parameters. Any other text is given back as it is."""
    if not (parts := split_address(address)) or os.path.lexists(address):
        return address
    scheme, rest = parts
    login, at, place = rest.rpartition("@")
    if re.search("[/?]", login):  # there is no telling whether that @ ends a password or lies in one
        return f"{scheme}://{_HIDDEN}"
    # Many cameras take the password as a parameter, in the query or in the path.
    place = re.sub(r"([/?])[^/?]*=.*|(\?).*", rf"\1\2{_HIDDEN}", place, count=1, flags=re.DOTALL)
    return f"{scheme}://{_HIDDEN + at if at else ''}{place}"


def hide_secrets_in(message: str, arguments: Iterable[str] = ()) -> str:
    """For a message that may quote an address, such as one of a command's `arguments` given where a file belongs."""
    for argument in arguments:
        given = argument.partition("=")[2] if argument.startswith("--") else argument
        if (shown := hide_secrets(given)) != given:
            message = message.replace(given, shown).replace(str(Path(given)), shown)
        elif login := _bare_login(given):
            message = message.replace(login, f"{_HIDDEN}@")
    return _IN_TEXT.sub(lambda match: match[0] if _exists(match[0]) else hide_secrets(match[0]), message)


def _exists(word: str) -> bool:
    return os.path.lexists(word.rstrip(":,."))


def _bare_login(argument: str) -> str | None:
    match = _BARE_LOGIN.match(argument)
    if not match or os.path.lexists(match[0]) or (match[0] == argument and _FILE_SUFFIX.search(match["host"])):
        return None
    return match["login"]
