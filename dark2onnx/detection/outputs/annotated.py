"""Writing pictures and videos with their detections drawn on them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dark2onnx.base.types import Array
from dark2onnx.detection.outputs.destinations import Destinations, SharedOutputError, numbered
from dark2onnx.detection.outputs.request import OutputPath, OutputRequest
from dark2onnx.detection.results import Result
from dark2onnx.vision.drawing import annotations
from dark2onnx.vision.parallel import WorkQueue

# Draws a result on another thread, and there hands the pixels to a function.
Draw = Callable[[Result, Callable[[Array], None]], None]


class AnnotatedFiles:
    """`seconds` is the time spent on drawing and writing, summed over threads."""

    def __init__(
        self, target: OutputPath, request: OutputRequest, destinations: Destinations, notes: list[str]
    ) -> None:
        self._target = target
        self._font = request.font
        self._captions = request.captions
        self._destinations = destinations
        self._notes = notes
        self._drawn_classes = set[int]()
        self.seconds = 0.0
        annotations.readable_name("", 0, request.font)  # a bad font is refused before any work
        if not target.is_file:
            destinations.keep_out_of_search(target.path)

    def path_of(self, name: str, number: int | None, suffix: str) -> Path:
        return self._target.path if self._target.is_file else self._target.path / numbered(name, number, suffix)

    def claim(self, name: str, number: int | None, suffix: str, source: str) -> tuple[Path, bool]:
        """Its file, and whether that is still to be written. The second of a.png and a.tif keeps its suffix."""
        path = self.path_of(name, number, suffix)
        try:
            return path, self._destinations.claim(path, source)
        except SharedOutputError:
            longer = self.path_of(name + suffix, number, suffix)
            self._notes.append(f"{source} is drawn in {longer}, since {path.name} is taken")
            return longer, self._destinations.claim(longer, source)

    @contextmanager
    def drawing(self, threads: int) -> Iterator[Draw]:
        """All that was handed in is done when the block ends, also by an interruption."""

        def draw(result: Result, then: Callable[[Array], None]) -> None:
            self._note_missing_fonts(result)
            pixels = result.pixels()  # now, as the Detector keeps only its latest picture
            self.seconds += sum(queue.put(partial(self._draw, pixels, result, then), size=2 * pixels.nbytes))

        with WorkQueue[float](threads) as queue:
            try:
                yield draw
            finally:
                self.seconds += sum(queue.drain())

    def _draw(self, pixels: Array, result: Result, then: Callable[[Array], None]) -> float:
        started = time.perf_counter()
        found = (result.boxes if result.has_boxes else None, result.scores, result.class_ids, result.names)
        then(annotations.draw(pixels, *found, font=self._font, captions=self._captions))
        return time.perf_counter() - started

    def _note_missing_fonts(self, result: Result) -> None:
        for class_id in set(result.class_ids.tolist()) - self._drawn_classes if self._captions else ():
            self._drawn_classes.add(class_id)
            name = result.names[class_id]
            caption, _ = annotations.readable_name(name, class_id, self._font)
            if caption == f"class {class_id}" and name.strip() not in ("", caption):
                self._notes.append(f"no font here can show {name}, so its caption is {caption}. Name one with --font")
