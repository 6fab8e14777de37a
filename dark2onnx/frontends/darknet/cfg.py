"""The text of a cfg, as sections of keys. What the values mean depends on the fork: see reader.py."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, SourceError
from dark2onnx.base.files import read_lines

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "lrn": "normalization",
    "local_avg": "local_avgpool",
    "silence": "empty",
    "deconv": "deconvolutional",
}
_FAULTS_SHOWN = 40
_ROW_OF_NUMBERS = re.compile(r"[-+0-9.,()\[\]][-+0-9.,()\[\]e]*(dtype=.*)?")


@dataclass(frozen=True)
class CfgLine:
    line: int
    text: str | None  # None for a line without "=", which hides later keys of that name from Darknet


@dataclass(frozen=True)
class Section:
    name: str
    line: int
    entries: dict[str, CfgLine] = field(default_factory=dict)  # the first of each key, which Darknet reads
    repeats: dict[str, CfgLine] = field(default_factory=dict)  # the last of each key that is given again
    empty: dict[str, int] = field(default_factory=dict)  # the line of each key with no value, which Darknet drops
    rows: dict[str, list[str]] = field(default_factory=dict)  # lines of bare numbers, by the key before them


@dataclass(frozen=True)
class Fault:
    line: int
    message: str


def one_per_line(faults: Iterable[Fault]) -> list[Fault]:
    """Each line's first fault, in the order of the lines. One typo in a list can cause a fault for every item."""
    first: dict[int, Fault] = {}
    for fault in faults:
        first.setdefault(fault.line, fault)
    return sorted(first.values(), key=lambda fault: fault.line)


class CfgError(SourceError):
    """All the faults of one cfg."""

    def __init__(self, path: Path, faults: Iterable[Fault], advice: str = "") -> None:
        lines_by_message: dict[str, list[int]] = defaultdict(list)
        for fault in one_per_line(faults):
            lines_by_message[fault.message].append(fault.line)
        reports = [f"{path}, {show_lines(lines)}: {message}" for message, lines in lines_by_message.items()]
        if len(reports) > _FAULTS_SHOWN:
            reports[_FAULTS_SHOWN:] = [f"and {len(reports) - _FAULTS_SHOWN} more faults"]
        super().__init__("\n".join([*reports, advice] if advice else reports))


def show_lines(lines: Sequence[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]}"
    listed = [*map(str, lines)] if len(lines) <= 6 else [*map(str, lines[:5]), f"{len(lines) - 5} more"]
    return f"lines {', '.join(listed[:-1])} and {listed[-1]}"


def quote(text: str) -> str:
    """A short, printable excerpt for a message."""
    return "".join(char if char.isprintable() else "?" for char in text[:60]) + ("…" if len(text) > 60 else "")


def squeeze(text: str) -> str:
    """Without spaces and tabs, as Darknet reads it. A non-breaking space stays."""
    return re.sub("[ \t]", "", text)


def without_comment(text: str, marks: str = "#|;|//") -> str:
    """`text` up to the first comment mark. No Darknet knows another than #, but people write all three."""
    return re.split(marks, text, maxsplit=1)[0].strip()


def has_brackets(rows: Iterable[str]) -> bool:
    """Whether Darknet takes one of these lines of numbers for the start of a section."""
    return any(row.lstrip().startswith("[") for row in rows)


def read_cfg(path: Path) -> list[Section]:
    """The sections of a cfg, `[net]` first."""
    sections: list[Section] = []
    key = ""
    # Comments come in many encodings, and nothing outside ASCII has a meaning.
    for number, line in enumerate(read_lines(path, errors="replace"), 1):
        content = squeeze(without_comment(line, "#|;"))
        if not content:
            continue
        if key and _ROW_OF_NUMBERS.fullmatch(content):
            sections[-1].rows.setdefault(key, []).append(line)
        elif content.startswith("["):
            # White space that Darknet does not remove makes the name unknown to it.
            is_header = re.fullmatch(r"\[[^\]]*\]", content) and squeeze(line).startswith("[")
            name = content[1:-1] if is_header else squeeze(line)
            key = ""
            sections.append(Section(_ALIASES.get(name, name), number))
            if len(sections) > limits.LAYERS + 1:
                raise LimitError(f"{path}: past the limit of {limits.LAYERS:,} layers")
        elif sections:
            key = _add_line(sections[-1], number, line)
        else:
            break
    if not sections or sections[0].name != "net":
        raise SourceError(f"{path}: not a Darknet cfg: it must start with a [net] section")
    if len(sections) == 1:
        raise SourceError(f"{path}: there are no layers after [net]")
    return sections


def _add_line(section: Section, number: int, line: str) -> str:
    """Gives the line's key."""
    written, equals, text = line.partition("=")
    key = squeeze(written)
    if equals and not text.strip():
        section.empty.setdefault(key, number)
    else:
        target = section.repeats if key in section.entries else section.entries
        target[key] = CfgLine(number, text.strip(" \t") if equals else None)
    return key


def fingerprint(sections: Sequence[Section]) -> str:
    """A SHA-256 that line ends, spacing and comments do not change."""
    content = [
        (section.name, [(key, squeeze(without_comment(e.text))) for key, e in section.entries.items() if e.text])
        for section in sections
    ]
    return hashlib.sha256(ascii(content).encode()).hexdigest()
