"""The hidden file that stands beside a run's outputs until the run has ended, so that it can be resumed."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from dark2onnx.base.errors import FileError, OptionError
from dark2onnx.base.files import is_file, reading, write_error, writing
from dark2onnx.base.spelling import flag_of
from dark2onnx.detection.outputs.request import OutputRequest

Settings = dict[str, str]  # what decides a run's results, by the option's name


class JournalHeader(msgspec.Struct):
    settings: Settings
    names: list[str]
    overwrite: bool
    began: int = msgspec.field(default_factory=time.time_ns)


def journal_path(request: OutputRequest) -> Path | None:
    """None where a single picture or video is written, which needs no journal."""
    if request.coco:
        return request.coco.path.with_name(f".{request.coco.path.name}.unfinished")
    return next((target.path / ".detect.unfinished" for target in request.targets if not target.is_file), None)


def check_same_settings(earlier: Settings, now: Settings, holder: Path) -> None:
    for name in sorted(earlier.keys() | now.keys()):
        if earlier.get(name) != now.get(name):
            other = "model" if name == "model" else f"{flag_of(name)} ({earlier.get(name, 'not given')})"
            raise OptionError(
                f"{holder} is from a run with another {other}. Resume it with the same, "
                "or start again with --overwrite and without --resume"
            )


class Journal:
    """Lines of JSON: a header, and then records that each have a name. A kill can tear only the last line.

    Attributes:
        header: None until the run has begun to write.
        offsets: Where each record is.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: JournalHeader | None = None
        self.offsets: dict[str, int] = {}
        self._size = 0  # of its whole lines
        self._file: BinaryIO | None = None

    def load(self) -> None:
        """Take up an earlier run's journal, if there is one."""
        if not is_file(self.path):
            return
        with reading(self.path) as file:
            try:
                self.header = msgspec.convert(json.loads(file.readline()), JournalHeader)
                self._size = file.tell()
                for line in file:
                    if line.endswith(b"\n"):
                        self.offsets[json.loads(line)[0]] = self._size
                        self._size += len(line)
            except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
                raise FileError(f"{self.path}: is damaged. Delete it, and resume again") from error

    def begin(self, header: JournalHeader, records: Mapping[str, object]) -> None:
        with writing(self.path) as file:
            file.write(_line(msgspec.to_builtins(header)))
            file.writelines(map(_line, records.items()))
        self.load()

    def add(self, name: str, record: object) -> None:
        line = _line([name, record])
        with self._opened() as file:
            file.write(line)
            file.flush()
        self.offsets[name] = self._size
        self._size += len(line)

    def record(self, name: str) -> Any:
        with self._opened() as file:
            file.seek(self.offsets[name])
            return json.loads(file.readline())[1]

    def close(self, has_ended: bool) -> None:
        try:
            if self._file:
                self._file.close()
            if has_ended and self.header:
                self.path.unlink(missing_ok=True)
        except OSError as error:
            raise write_error(self.path, error) from error

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            if self._file is None:
                self._file = self.path.open("a+b")
                self._file.truncate(self._size)
            yield self._file
        except OSError as error:
            raise write_error(self.path, error) from error


def _line(value: object) -> bytes:
    return f"{json.dumps(value)}\n".encode()
