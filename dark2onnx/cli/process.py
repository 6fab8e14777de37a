"""How a command meets its arguments, signals, and standard streams that fail."""

import errno
import glob
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from dark2onnx.base.guest import environment_variable

# `timeout` and other launchers deliver one signal twice, and the second must not cut the cleaning up short.
_SECONDS_TO_CLEAN_UP = 3
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)
_ASCII_SIGNS = {"→": "->", "×": "x", "−": "-", "±": "+/-", "≤": "<=", "≥": ">=", "…": "..."}


class Stopped(SystemExit):
    """Ctrl-C or a request to end. As an exception, it lets files and documents be closed on its way out."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.name = signal.Signals(number).name

    def __str__(self) -> str:
        return f"interrupted by {self.name}"


@dataclass
class _Signals:
    first_at: float | None = None
    postponing: bool = False
    postponed: int | None = None

    def receive(self, number: int, _frame: object) -> None:
        if self.first_at is None:
            self.first_at = time.monotonic()
            if not self.postponing:
                raise Stopped(number)
            self.postponed = number
        elif time.monotonic() - self.first_at > _SECONDS_TO_CLEAN_UP:
            raise Stopped(number)


_signals = _Signals()
command_arguments: list[str] = []  # of the running command


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that comes during this block takes effect after it."""
    outer, _signals.postponing = _signals.postponing, True
    try:
        yield
    finally:
        _signals.postponing = outer
    if not outer and (number := _signals.postponed):
        _signals.postponed = None
        raise Stopped(number)


def encodable(text: str, stream: TextIO) -> str:
    """On Windows a pipe takes the local code page, which lacks most of Unicode."""
    if text.isascii():
        return text
    encoding = stream.encoding or "utf-8"
    with suppress(UnicodeEncodeError):
        return text.encode(encoding).decode(encoding)
    spelled = (char if char.encode(encoding, "ignore") else _ASCII_SIGNS.get(char, char) for char in text)
    return "".join(spelled).encode(encoding, "backslashreplace").decode(encoding)


class _Stream:
    """A standard stream that discards what is printed once its reader has gone, so that the work is still done."""

    def __init__(self, stream: TextIO | None) -> None:
        self.has_reader = stream is not None  # Python gives None for one that was closed at the start
        self._stream = stream or Path(os.devnull).open("w")  # noqa: SIM115

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._guarded(self._stream.write, encodable(text, self._stream))
        return len(text)

    def flush(self) -> None:
        self._guarded(self._stream.flush)

    def _guarded(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.has_reader = False
            # Python flushes the stream again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if error.errno not in _CLOSED_PIPE:
                print(f"error: the output cannot be written: {error.strerror}", file=sys.stderr)
                raise SystemExit(2) from error


def typed_arguments() -> list[str]:
    """Windows' shells leave ~, * and ? to the program. Click would also read photo[1].jpg as photo1.jpg."""
    if sys.platform != "win32":
        return sys.argv[1:]
    words = []
    for word in sys.argv[1:]:
        if word.startswith(("~/", "~\\")):
            word = f"{Path.home()}{word[1:]}"
        matches = glob.glob(word.replace("[", "[[]")) if {"*", "?"} & set(word) else []  # noqa: PTH207
        words += sorted(matches) or [word]
    return words


def has_reader() -> bool:
    """Whether anything still reads standard output. `head` does not, once it has its lines."""
    return getattr(sys.stdout, "has_reader", True)


@contextmanager
def as_program(arguments: list[str]) -> Iterator[None]:
    """Run a command with signals as exceptions, and with standard streams that survive a closed pipe."""
    command_arguments[:] = arguments
    _signals.first_at = _signals.postponed = None
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")):
                if number and signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    stack.callback(signal.signal, number, signal.signal(number, _signals.receive))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"PIL\.")  # a picture that cannot be used gets an error of our own
        stack.enter_context(environment_variable("OPENCV_FOR_THREADS_NUM", "1"))  # our own threads use every core
        stack.enter_context(redirect_stderr(_Stream(sys.stderr)))
        stack.callback(stack.enter_context(redirect_stdout(_Stream(sys.stdout))).flush)
        yield
