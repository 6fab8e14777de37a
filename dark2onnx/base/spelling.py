"""How a message names an option: as a keyword to a Python program, and as a flag on the command line."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_on_command_line = False  # not a context variable, which a command's worker threads would not inherit


@contextmanager
def naming_flags() -> Iterator[None]:
    """For the command line, while a command runs."""
    global _on_command_line
    before = _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = before


def named(name: str, value: object = None) -> str:
    """`named("max_loss")` is max_loss or --max-loss, and `named("tune", "cuda")` is tune="cuda" or --tune cuda."""
    if _on_command_line:
        return flag_of(name) if value is None else " ".join(flags_for({name: value}))
    if value is None:
        return name
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def flags_for(options: Mapping[str, object]) -> list[str]:
    """The words of a command line that gives these options."""
    words = []
    for name, value in options.items():
        words.append(flag_of(name))
        if isinstance(value, tuple):
            words.append(("x" if name.endswith("size") else ",").join(map(str, value)))
        elif value is not True:
            words.append(str(value))
    return words
