"""The text of a cfg, as sections of keys. What the values mean depends on the fork: see reader.py."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Entry:
    line: int
    text: str | None  # None for a line without "=", which hides later keys of that name from Darknet


@dataclass(frozen=True)
class Section:
    name: str
    line: int
    entries: Mapping[str, Entry]  # the first of each key, which is the one Darknet reads
    repeats: Mapping[str, Entry]


@dataclass(frozen=True)
class Fault:
    line: int
    message: str


class CfgError(SourceError):
    """All the faults of one cfg."""

    def __init__(self, path: Path, faults: Iterable[Fault], advice: str = "") -> None:
        lines_by_message: dict[str, list[int]] = defaultdict(list)
        for fault in sorted(set(faults), key=lambda fault: (fault.line, fault.message)):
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
    """Darknet removes only these, so a non-breaking space stays."""
    return re.sub("[ \t]", "", text)


def without_comment(text: str) -> str:
    return re.split("[#;]|//", text, maxsplit=1)[0].strip()


def read_cfg(path: Path) -> list[Section]:
    """The sections of a cfg, `[net]` first."""
    sections: list[Section] = []
    entries: dict[str, Entry] = {}
    repeats: dict[str, Entry] = {}
    # Comments come in many encodings, and nothing outside ASCII has a meaning.
    for number, line in enumerate(read_lines(path, errors="replace"), 1):
        bare = squeeze(line)
        if not bare.strip() or bare.lstrip()[0] in "#;":
            continue
        if bare.lstrip()[0] == "[":
            header = re.fullmatch(r"\[([^\]]*)\]\s*([#;].*)?", bare)
            name = header[1] if header else bare
            entries, repeats = {}, {}
            sections.append(Section(_ALIASES.get(name, name), number, entries, repeats))
            if len(sections) > limits.LAYERS + 1:
                raise LimitError(f"{path}: past the limit of {limits.LAYERS:,} layers")
        elif not sections:
            break
        else:
            key, equals, text = line.partition("=")
            if text.strip() or not equals:
                target = repeats if squeeze(key) in entries else entries
                target.setdefault(squeeze(key), Entry(number, text.strip(" \t") if equals else None))
    if not sections or sections[0].name != "net":
        raise SourceError(f"{path}: not a Darknet cfg: it must start with a [net] section")
    if len(sections) == 1:
        raise SourceError(f"{path}: there are no layers after [net]")
    return sections


def fingerprint(sections: Sequence[Section]) -> str:
    """A SHA-256 that line ends, spacing and comments do not change."""
    content = [
        (section.name, [(key, squeeze(without_comment(e.text))) for key, e in section.entries.items() if e.text])
        for section in sections
    ]
    return hashlib.sha256(ascii(content).encode()).hexdigest()
