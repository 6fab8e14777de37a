"""The three stages joined, for one batch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from weakref import ref

from dark2onnx.base.errors import Dark2OnnxError, ModelError
from dark2onnx.detection.decoding import Decoder, Found, joined
from dark2onnx.detection.preparing import Preparer, View
from dark2onnx.detection.results import Result
from dark2onnx.detection.running import Outputs, Runner
from dark2onnx.detection.saccade import OVERVIEW_SCORE, closer_crops
from dark2onnx.detection.timings import Timings
from dark2onnx.model.info import ModelInfo
from dark2onnx.runtime.session import Session
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.reading import Entry

Outcome = Result | Dark2OnnxError
Lend = Callable[[], AbstractContextManager[Session]]  # gives the session to run on


@dataclass(frozen=True, eq=False)
class Prepared:
    """A picture that is ready to run. One that could not be read has no views."""

    entry: Entry
    frame: Frame
    views: list[View]


@dataclass(frozen=True, eq=False)
class Pipeline:
    """One model under one set of filters."""

    info: ModelInfo
    preparer: Preparer
    runner: Runner
    decoder: Decoder
    timings: Timings

    def prepare(self, entries: Sequence[Entry], frames: Sequence[Frame]) -> list[Prepared]:
        start = perf_counter()
        batch = [
            Prepared(entry, frame, [] if frame.error else self.preparer.views(frame.pixels))
            for entry, frame in zip(entries, frames, strict=True)
        ]
        self.timings.add(Timings(prepare=perf_counter() - start))
        return batch

    def finish(self, batch: Sequence[Prepared], lend: Lend | None = None) -> list[Outcome]:
        """Run and decode. An error takes a picture's place, so that those before it keep their results."""
        spent = Timings(sum(not item.frame.error for item in batch))
        try:
            outputs = iter(self._run([view for item in batch for view in item.views], lend, spent))
        except Dark2OnnxError as error:
            return [error] * len(batch)
        start, run_before, outcomes = perf_counter(), spent.run, list[Outcome]()
        for item in batch:
            try:
                outcomes.append(self._result(item, [next(outputs) for _ in item.views], lend, spent))
            except ModelError as error:
                outcomes.append(_about(item.frame, error))
        spent.decode = perf_counter() - start - (spent.run - run_before)
        self.timings.add(spent)
        return outcomes

    def _run(self, views: Sequence[View], lend: Lend | None, spent: Timings) -> list[Outputs]:
        with lend() if lend else nullcontext(self.runner.session) as session:
            start = perf_counter()
            outputs = self.runner.run([view.fed for view in views], session)
            spent.run += perf_counter() - start
        return outputs

    def _result(self, item: Prepared, outputs: list[Outputs], lend: Lend | None, spent: Timings) -> Result:
        frame, has_boxes = item.frame, self.info.task == "detect"
        if frame.error:
            found = Found.nothing()
        else:
            found = self._detect(item, outputs, lend, spent) if has_boxes else self.decoder.top_classes(outputs)
        return Result(
            frame.path,
            *frame.size,
            found.boxes,
            found.scores,
            found.class_ids,
            names=self.info.names,
            has_boxes=has_boxes,
            error=frame.error,
            frame=frame.number,
            time=frame.time,
            dropped=frame.dropped,
            file=frame.file,
            _decoded=ref(frame),
            _read_again=item.entry.again,
        )

    def _detect(self, item: Prepared, outputs: list[Outputs], lend: Lend | None, spent: Timings) -> Found:
        decoder, picture = self.decoder, item.frame.size

        def candidates(views: list[View], outputs: list[Outputs], above: float) -> list[Found]:
            return [decoder.candidates(*pair, picture, above) for pair in zip(outputs, views, strict=True)]

        if self.info.resize.views != "saccade":
            return decoder.detections(joined(candidates(item.views, outputs, decoder.score_threshold)), picture)
        first = joined(candidates(item.views, outputs, OVERVIEW_SCORE))
        closer = self.preparer.crops(item.frame.pixels, closer_crops(picture, first.boxes, first.scores, outputs))
        second = candidates(closer, self._run(closer, lend, spent), decoder.score_threshold)
        return decoder.detections(joined([first.take(first.scores > decoder.score_threshold), *second]), picture)


def _about(frame: Frame, error: Dark2OnnxError) -> Dark2OnnxError:
    where = [frame.path, None if frame.number is None else f"frame {frame.number}"]
    return type(error)(f"{', '.join(filter(None, where)) or 'a picture in memory'}: {error}")
