"""The values of one section, as one fork reads them."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from dark2onnx.frontends.darknet.cfg import CfgLine, Fault, Section, has_brackets, quote, squeeze, without_comment

if TYPE_CHECKING:
    from dark2onnx.frontends.darknet.forks import Fork

_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_MOST_NUMBERS_SHOWN = 100
_LARGEST_INTEGER = 2**31 - 1
_LARGEST_NUMBER = float(np.finfo(np.float32).max)


@dataclass
class Findings:
    faults: list[Fault] = field(default_factory=list)
    doubts: list[Fault] = field(
        default_factory=list
    )  # lines that Darknet accepts, but computes otherwise than was meant
    notes: list[Fault] = field(default_factory=list)
    misread: list[Fault] = field(default_factory=list)  # doubts that can change the shapes of later layers
    first_misread: int | None = None  # the line of the first section with a misread line

    def precedes_misread(self, fault: Fault) -> bool:
        return self.first_misread is None or fault.line < self.first_misread


class SectionReader:
    """A bad value is recorded and replaced by a usable one, so that one run finds all the faults of a cfg."""

    def __init__(self, section: Section, fork: "Fork", findings: Findings) -> None:
        self.section = section
        self._fork = fork
        self._findings = findings
        self.asked: set[str] = set()
        self.failed = False
        if fork.strict_text:
            for key, entry in section.repeats.items():
                findings.faults.append(Fault(entry.line, f"{fork.name} refuses a second {quote(key)}= in a section"))

    def line(self, key: str) -> int:
        entry = self.section.entries.get(key)
        return entry.line if entry else self.section.empty.get(key, self.section.line)

    def fault(self, key: str, message: str) -> None:
        self._findings.faults.append(Fault(self.line(key), message))
        self.failed = True

    def doubt(self, key: str, message: str) -> None:
        self._findings.doubts.append(Fault(self.line(key), message))

    def misread(self, line: int, message: str) -> None:
        """Record a line that Darknet drops, or reads as other numbers."""
        self._findings.misread.append(Fault(line, message))
        self._findings.first_misread = self._findings.first_misread or self.section.line

    def note(self, key: str, message: str) -> None:
        self._findings.notes.append(Fault(self.line(key), message))

    def has(self, key: str) -> bool:
        return self._text(key) is not None

    def word(self, key: str, default: str) -> str:
        text = self._text(key)
        if text is None:
            return default
        return without_comment(text, "#") if self._fork.strict_text else squeeze(text)

    def bare_word(self, key: str, default: str) -> str:
        """A word without its trailing comment."""
        return without_comment(self.word(key, default), "#")

    def choice(self, key: str, default: str, choices: tuple[str, ...]) -> str:
        """One of `choices`. Darknet takes anything else for the default."""
        word = self.word(key, default)
        if word in choices:
            return word
        meant = without_comment(word)
        if meant not in choices:
            self.doubt(key, f"{key}={quote(word)} is none of {', '.join(choices)}, so Darknet uses {default}")
        elif meant != default:
            self.doubt(key, f"what follows {key}={meant} makes Darknet use {default}. Put it on its own line")
        return default

    def flag(self, key: str) -> bool:
        return self.integer(key, 0) != 0

    def integer(self, key: str, default: int, minimum: int = -_LARGEST_INTEGER) -> int:
        text = self._text(key)
        value = default if text is None else int(self._parse(key, text, whole=True))
        if value < minimum:
            self.fault(key, f"{key} must be at least {minimum}, but Darknet reads {value}")
        return max(value, minimum)

    def positive(self, key: str, default: int = 1) -> int:
        return self.integer(key, default, minimum=1)

    def number(self, key: str, default: float) -> float:
        text = self._text(key)
        return default if text is None else self._parse(key, text, whole=False)

    def numbers(self, key: str, *, whole: bool, ends_at_comment: bool = False, used: int | None = None) -> list[float]:
        """A list. Only the first `used` items matter; `ends_at_comment` says that commas after a # do not count."""
        text = self._text(key)
        if printed := self._printed_array(key):
            return printed[:used]
        if text is None:
            return []
        content = without_comment(text, "#")
        if self._fork.strict_text:
            return [self._parse(key, item, whole) for item in content.replace(",", " ").split()[:used]]
        items = (content if ends_at_comment else text).split(",")[:used]
        if len(items) > len(without_comment(text).split(",")):
            message = f"Darknet reads each comma in the comment after {key}= as one more item. Remove the comment"
            self.misread(self.line(key), message)
        return [self._parse(key, item, whole) for item in items]

    def _printed_array(self, key: str) -> list[float]:
        """Reports a list that was pasted from NumPy. Gives its numbers where Darknet would stop at it."""
        if key in self.section.entries and (key in self.section.repeats or key in self.section.empty):
            return []  # any rows belong to a line that does not count
        entry = self.section.entries.get(key)
        rows = self.section.rows.get(key, [])
        written = " ".join(without_comment(line) for line in [(entry and entry.text) or "", *rows])
        if not rows and "[" not in written:
            return []
        numbers = [float(found[0]) for found in _NUMBER.finditer(written.partition("dtype")[0])]
        listed = ",".join(f"{number:g}" for number in numbers[:_MOST_NUMBERS_SHOWN])
        advice = f"Write them on one line, with commas: {key}={listed}"
        if has_brackets(rows):
            self.fault(key, f"{key}= is printed as an array, whose rows Darknet takes for sections. {advice}")
            return [number for number in numbers if abs(number) <= _LARGEST_INTEGER]
        self.misread(self.line(key), f"Darknet does not read {key}= in brackets or over several lines. {advice}")
        return []

    def _text(self, key: str) -> str | None:
        entry = self.section.entries.get(key)
        first_time = key not in self.asked
        self.asked.add(key)
        if entry is None or key in self._fork.ignored_keys.get(self.section.name, ()):
            return None
        if self._fork.is_port:
            return self.section.repeats.get(key, entry).text
        if first_time and key in self.section.repeats:
            self._report_repeat(key, entry, self.section.repeats[key])
        return entry.text

    def _report_repeat(self, key: str, first: CfgLine, second: CfgLine) -> None:
        if first.text is None:
            self.doubt(key, f"the bare word {key} hides {key}= on line {second.line} from Darknet. Remove one of them")
        elif squeeze(first.text) != squeeze(second.text or ""):
            self.note(key, f"{key}= is given again on line {second.line}. As in Darknet, the first one counts")

    def _parse(self, key: str, text: str, whole: bool) -> float:
        """C's atoi or atof: the longest prefix that is a number, else 0."""
        prefix = (_INTEGER if whole else _NUMBER).match(squeeze(text))
        value = float(prefix[0]) if prefix else 0.0
        if abs(value) > (_LARGEST_INTEGER if whole else _LARGEST_NUMBER):
            self.fault(key, f"{key}={quote(text)} is too large")
            return 1.0
        written = without_comment(text)
        if not _NUMBER.fullmatch(written) or float(written) != value:
            what = f"'{quote(written)}' in {key}=" if written else f"the empty item in {key}="
            if self._fork.strict_text:
                self.fault(key, f"{what} is not a {'whole number' if whole else 'number'}")
            else:
                self.misread(self.line(key), f"Darknet reads {what} as {value:g}. Write the number that is meant")
        return value
