"""The addresses of streams, and showing them without their secrets."""

import re

# A Path leaves one of the two slashes. A Windows drive has only one letter.
_ADDRESS = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9]+)://?(?P<rest>.*)", re.DOTALL)
_IN_TEXT = re.compile(r"[A-Za-z][A-Za-z0-9]+:/[^\s'\"]*[@?=]\S*")
_BARE_LOGIN = re.compile(r"[^\s:/@]+:[^\s/\\]+@")  # in an address whose scheme is missing or mistyped
_HIDDEN = "***"


def split_address(text: str) -> tuple[str, str] | None:
    """The scheme in lower case and what follows its slashes, if `text` is an address."""
    match = _ADDRESS.fullmatch(text.strip())
    return (match["scheme"].lower(), match["rest"]) if match else None


def hide_secrets(address: str) -> str:
    """An address without its user, password and parameters. Any other text is given back as it is."""
    if not (parts := split_address(address)):
        return address
    scheme, rest = parts
    login, at, place = rest.rpartition("@")
    if re.search("[/?]", login):  # there is no telling whether that @ ends a password or lies in one
        return f"{scheme}://{_HIDDEN}"
    # Many cameras take the password as a parameter, in the query or in the path.
    place = re.sub(r"([/?])[^/?]*=.*|(\?).*", rf"\1\2{_HIDDEN}", place, count=1, flags=re.DOTALL)
    return f"{scheme}://{_HIDDEN + at if at else ''}{place}"


def hide_secrets_in(message: str) -> str:
    """For a message that quotes an argument, which may be an address given where a file belongs."""
    return _BARE_LOGIN.sub(f"{_HIDDEN}@", _IN_TEXT.sub(lambda match: hide_secrets(match[0]), message))
