"""What `detect` prints: each result as it comes, and the totals at the end."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rich.cells import cell_len

from dark2onnx.cli import output as out
from dark2onnx.cli.process import Stopped
from dark2onnx.detection.results import Result

Style = Literal["text", "json", "jsonl"]


@dataclass
class Report:
    """Counts and prints the results of one run."""

    style: Style
    provider: str
    targets: list[Path]  # where files are written
    stages: Callable[[], dict[str, float]]  # the seconds in each so far
    found: int = 0
    pictures: int = 0
    frames: int = 0
    dropped: int = 0
    failures: int = 0
    cut_short: str | None = None  # why the first video that did not reach its end stopped
    _started: float = field(default_factory=time.perf_counter)
    _add_item: Callable[[Any], None] | None = None

    @property
    def status(self) -> int:
        return 2 if self.failures else 0

    def add_failed_video(self, name: str, error: str) -> None:
        self.cut_short = self.cut_short or error
        self.add(Result(name, error=error))

    def add(self, result: Result, problem: str | None = None) -> None:
        """`problem` is why the outputs of a good result were not written."""
        error = out.without_secrets(result.error or problem or "")
        if error:
            self.failures += 1
            out.complain(error)
        if not result.error:
            self.found += len(result)
            self.dropped += result.dropped
            if result.time is None:
                self.pictures += 1
            else:
                self.frames += 1
        if self._add_item:
            item = result.as_dict()
            if result.time is not None:
                item["dropped"] = result.dropped
            self._add_item(item | {"path": out.without_secrets(str(result.path)), "error": error} if error else item)
        elif not result.error:
            out.emit(_picture_table(result) if result.time is None else _frame_line(result))

    @contextmanager
    def printing(self) -> Iterator[None]:
        """The totals follow also after Ctrl-C, which is how a camera is ended."""
        document: AbstractContextManager[Callable[[Any], None] | None]
        if self.style == "json":
            document = out.json_list("pictures", self._ending, provider=self.provider)
        else:
            document = out.json_lines() if self.style == "jsonl" else nullcontext()
        try:
            with document as self._add_item:
                yield
        except Stopped:
            self._print_totals()
            raise
        self._print_totals()

    def _ending(self) -> dict[str, object]:
        """Without the timings, so that two runs on the same files give the same document."""
        ending: dict[str, object] = {}
        if self.frames:
            ending["dropped"] = self.dropped
        if self.cut_short:
            ending["error"] = self.cut_short
        return ending

    def _print_totals(self) -> None:
        done, seconds = self.pictures + self.frames, time.perf_counter() - self._started
        if self.style != "text" or not done:
            return
        counts = [out.count(n, noun) for n, noun in ((self.pictures, "picture"), (self.frames, "frame")) if n]
        parts = [f"{self.found:,} found in {' and '.join(counts)}, on {self.provider}"]
        if self.dropped:
            parts.append(f"{out.count(self.dropped, 'stale frame')} dropped")
        if self.failures:
            parts.append(out.count(self.failures, "error"))
        out.say("; ".join(parts + [f"wrote to {target}" for target in self.targets]))
        stages = ", ".join(f"{name} {spent / done * 1000:,.1f}" for name, spent in self.stages().items())
        out.say(f"{done / seconds:,.1f} a second" + (f"; ms each: {stages}" if stages else ""))


def _picture_table(result: Result) -> str:
    """Set by hand, since a table from rich takes longer than a small model does."""
    page = "" if result.frame is None else f", page {result.frame}"
    title = f"{_one_line(result.path)}{page} ({result.width}×{result.height})"
    if not len(result):
        return out.printable(f"{title}: nothing found\n\n")
    rows = [("class", "score", *(("x1", "y1", "x2", "y2") if result.has_boxes else ()))]
    rows += [(_one_line(item.name), f"{item.score:.3f}", *(f"{x:z.0f}" for x in item.box or ())) for item in result]
    width = max(cell_len(name) for name, *_ in rows)
    lines = [
        f"  {name}{' ' * (width - cell_len(name))} " + "".join(f" {number:>5}" for number in numbers)
        for name, *numbers in rows
    ]
    return "\n".join([out.printable(title), *lines, "", ""])


def _frame_line(result: Result) -> str:
    if result.has_boxes:
        found = [f"{n} {result.names[class_id]}" for class_id, n in sorted(Counter(result.class_ids.tolist()).items())]
    else:
        found = [f"{item.name} {item.score:.3f}" for item in result[:1]]
    line = f"frame {result.frame} at {result.time:.2f} s: {_one_line(', '.join(found)) or 'nothing found'}\n"
    is_first = result.frame == result.dropped
    return f"{_one_line(result.path)}\n{line}" if is_first else line


def _one_line(text: object) -> str:
    return out.printable(str(text).replace("\n", "\\n"))
