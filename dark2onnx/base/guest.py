"""Settings of the whole process that a library reads as it starts. Each is put back, as the process is not ours."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock

Undo = Callable[[], object]

_lock = Lock()
_users: Counter[str] = Counter()
_undo: dict[str, Undo] = {}


@contextmanager
def temporarily(setting: str, change: Callable[[], Undo]) -> Iterator[None]:
    """Where threads overlap, the first makes the change and the last undoes it."""
    with _lock:
        if not _users[setting]:
            _undo[setting] = change()
        _users[setting] += 1
    try:
        yield
    finally:
        with _lock:
            _users[setting] -= 1
            if not _users[setting]:
                _undo.pop(setting)()


def environment_variable(name: str, value: str | None) -> AbstractContextManager[None]:
    """None leaves it as it is, and only takes back what happens to it meanwhile."""

    def change() -> Undo:
        before = os.environ.get(name)
        if value is not None:
            os.environ[name] = value
        return lambda: os.environ.pop(name, None) if before is None else os.environ.update({name: before})

    return temporarily(name, change)
