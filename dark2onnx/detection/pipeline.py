"""The three stages joined, for one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from weakref import ref

from dark2onnx.base.errors import Dark2OnnxError, ModelError
from dark2onnx.detection.decoding import Decoder, Found, Seen
from dark2onnx.detection.preparing import Preparer, View
from dark2onnx.detection.results import Result
from dark2onnx.detection.running import Runner
from dark2onnx.detection.saccade import closer_crops
from dark2onnx.detection.timings import Timings
from dark2onnx.model.info import ModelInfo
from dark2onnx.runtime.session import Session
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.reading import Entry

Outcome = Result | Dark2OnnxError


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
        views = iter(self.preparer.views([frame.pixels for frame in frames if not frame.error]))
        batch = [
            Prepared(entry, frame, [] if frame.error else next(views))
            for entry, frame in zip(entries, frames, strict=True)
        ]
        self.timings.add(prepare=perf_counter() - start)
        return batch

    def run(self, batch: Sequence[Prepared], session: Session | None = None) -> list[Seen] | Dark2OnnxError:
        """What the model gave for each picture's views, or else why it could not run."""
        session, start = session or self.runner.session, perf_counter()
        try:
            outputs = iter(self.runner.run([view.fed for item in batch for view in item.views], session))
            seen = [[(view, next(outputs)) for view in item.views] for item in batch]
            if self.info.resize.views == "saccade":
                seen = [self._look_closer(item.frame, first, session) for item, first in zip(batch, seen, strict=True)]
        except Dark2OnnxError as error:
            return error
        self.timings.add(pictures=sum(map(bool, seen)), run=perf_counter() - start)
        return seen

    def decode(self, batch: Sequence[Prepared], seen: list[Seen] | Dark2OnnxError) -> list[Outcome]:
        """An error takes a picture's place, so that those before it keep their results."""
        if isinstance(seen, Dark2OnnxError):
            return [seen] * len(batch)
        start, outcomes = perf_counter(), list[Outcome]()
        for item, views in zip(batch, seen, strict=True):
            try:
                outcomes.append(self._result(item, self.decoder.decode(views, item.frame.size)))
            except ModelError as error:
                outcomes.append(_about(item.frame, error))
        self.timings.add(decode=perf_counter() - start)
        return outcomes

    def _look_closer(self, frame: Frame, overviews: Seen, session: Session) -> Seen:
        if not overviews:
            return []
        found = self.decoder.candidates(overviews, frame.size, 0)
        crops = closer_crops(frame.size, found.boxes, found.scores, [outputs for _, outputs in overviews])
        views = self.preparer.crops(frame.pixels, crops)
        return [*overviews, *zip(views, self.runner.run([view.fed for view in views], session), strict=True)]

    def _result(self, item: Prepared, found: Found) -> Result:
        frame = item.frame
        return Result(
            frame.path,
            *frame.size,
            found.boxes,
            found.scores,
            found.class_ids,
            names=self.info.names,
            has_boxes=self.info.task == "detect",
            error=frame.error,
            frame=frame.number,
            time=frame.time,
            dropped=frame.dropped,
            file=frame.file,
            _decoded=ref(frame),
            _read_again=item.entry.again,
        )


def _about(frame: Frame, error: Dark2OnnxError) -> Dark2OnnxError:
    where = [frame.path, None if frame.number is None else f"frame {frame.number}"]
    return type(error)(f"{', '.join(filter(None, where)) or 'a picture in memory'}: {error}")
