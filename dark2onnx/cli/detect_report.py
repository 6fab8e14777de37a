"""What `detect` prints: each result as it comes, and the totals at the end."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from rich.cells import cell_len

from dark2onnx.cli import output as out
from dark2onnx.cli.process import Stopped
from dark2onnx.detection.results import Result

Style = Literal["text", "quiet", "json", "jsonl"]

_SECONDS_BETWEEN_NOTES = 1


@dataclass
class DetectReport:
    """Counts and prints the results of one run."""

    style: Style
    targets: list[Path]  # where files are written
    stages: Callable[[], dict[str, float]] = dict  # the seconds in each so far
    notes: Callable[[], list[str]] = list  # all so far, of which each is printed once
    found: int = 0
    done: Counter[str] = field(default_factory=lambda: Counter(picture=0, frame=0))
    passed_over: Counter[str] = field(default_factory=lambda: Counter(picture=0, frame=0, video=0))
    dropped: int = 0
    failures: int = 0
    cut_short: str | None = None  # why the first video that did not reach its end stopped
    _add_item: Callable[[Any], None] | None = None
    _needs_title: bool = False
    _noted: set[str] = field(default_factory=set)
    _notes_due: float = 0

    @property
    def status(self) -> int:
        return 2 if self.failures else 0

    def begin_video(self) -> None:
        self._needs_title = True

    def add_failed_video(self, name: str, error: str) -> None:
        self.cut_short = self.cut_short or error
        self.add(Result(name, error=error))

    def add(self, result: Result, problem: str | None = None) -> None:
        """`problem` is why the outputs of a good result were not written."""
        if time.monotonic() > self._notes_due:
            self._print_notes()
        if error := result.error or problem:
            self.failures += 1
            out.complain(error)
        if not result.error:
            self.found += len(result)
            self.dropped += result.dropped
            self.done["picture" if result.time is None else "frame"] += 1
        if self._add_item:
            self._add_item(_item(result, error))
        elif self.style == "text" and not result.error:
            title = f"{_one_line(result.path)}\n" if self._needs_title else ""
            out.emit(_picture_table(result) if result.time is None else title + _frame_line(result))
            self._needs_title = False

    @contextmanager
    def printing(self, provider: str) -> Iterator[None]:
        """The totals follow also after Ctrl-C, which is how a camera is ended."""
        document: AbstractContextManager[Callable[[Any], None] | None]
        if self.style == "json":
            document = out.json_list("pictures", self._ending, provider=provider)
        else:
            document = out.json_lines() if self.style == "jsonl" else nullcontext()
        self._print_notes()
        started = time.perf_counter()
        try:
            with document as self._add_item:
                yield
        except Stopped:
            self._print_totals(provider, time.perf_counter() - started)
            raise
        self._print_totals(provider, time.perf_counter() - started)

    def _print_notes(self) -> None:
        new = [note for note in self.notes() if note not in self._noted]
        out.notes(new)
        self._noted.update(new)
        self._notes_due = time.monotonic() + _SECONDS_BETWEEN_NOTES

    def _ending(self) -> dict[str, object]:
        """Without the timings, so that two runs on the same files give the same document."""
        ending: dict[str, object] = {}
        if self.done["frame"]:
            ending["dropped"] = self.dropped
        if self.passed_over.total():
            ending["passed_over"] = {f"{noun}s": number for noun, number in self.passed_over.items()}
        if self.cut_short:
            ending["error"] = self.cut_short
        return ending

    def _print_totals(self, provider: str, seconds: float) -> None:
        self._print_notes()
        done = self.done.total()
        if self.style not in ("text", "quiet") or not (done or self.passed_over.total()):
            return
        parts = [f"{self.found:,} found in {_counted(self.done)}, on {provider}"] if done else []
        if self.passed_over.total():
            parts.append(f"{_counted(self.passed_over)} done before")
        if self.dropped:
            parts.append(f"{out.count(self.dropped, 'stale frame')} dropped")
        if self.failures:
            parts.append(out.count(self.failures, "error"))
        out.say("; ".join(parts + [f"wrote to {target}" for target in self.targets if done]))
        if done:
            stages = ", ".join(f"{name} {spent / done * 1000:,.1f}" for name, spent in self.stages().items())
            out.say(f"{done / seconds:,.1f} a second" + (f"; ms each: {stages}" if stages else ""))


def _counted(counts: Counter[str]) -> str:
    return " and ".join(out.count(number, noun) for noun, number in counts.items() if number)


def _item(result: Result, error: str | None) -> dict[str, Any]:
    item = result.as_dict()
    if result.time is not None:
        item["dropped"] = result.dropped
    if error:  # the input may be an address whose scheme is missing or mistyped
        item |= {"path": out.without_secrets(str(result.path)), "error": out.without_secrets(error)}
    return item


def _picture_table(result: Result) -> str:
    """Set by hand, since a table from rich takes longer than a small model does."""
    page = "" if result.frame is None else f", page {result.frame}"
    title = f"{_one_line(result.path)}{page} ({result.width}×{result.height})"
    if not len(result):
        return f"{title}: nothing found\n\n"
    names = [_cell(result.names[class_id]) for class_id in result.class_ids.tolist()]
    width = max(len("class"), *(cells for _, cells in names))
    lines = [title, f"  {'class':{width}}  score{'    x1    y1    x2    y2' if result.has_boxes else ''}"]
    row = "  %s%s  %.3f" + " %5d" * (4 * result.has_boxes)
    boxes = result.boxes.round().tolist() if result.has_boxes else [()] * len(result)
    for (name, cells), score, box in zip(names, result.scores.tolist(), boxes, strict=True):
        lines.append(row % (name, " " * (width - cells), score, *box))
    return "\n".join([*lines, "", ""])


def _frame_line(result: Result) -> str:
    class_ids = result.class_ids.tolist()
    if result.has_boxes:
        found = [f"{class_ids.count(class_id)} {result.names[class_id]}" for class_id in sorted(set(class_ids))]
    else:
        found = [f"{item.name} {item.score:.3f}" for item in result[:1]]
    return f"frame {result.frame} at {result.time:.2f} s: {_one_line(', '.join(found)) or 'nothing found'}\n"


@cache
def _cell(name: str) -> tuple[str, int]:
    """A class name as it is printed, and its width on a terminal."""
    shown = _one_line(name)
    return shown, cell_len(shown)


def _one_line(text: object) -> str:
    return out.printable(str(text).replace("\n", "\\n"))
