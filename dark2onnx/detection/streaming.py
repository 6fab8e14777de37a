"""Many pictures through one or more pipelines: on several threads, in order, and in bounded memory."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from time import perf_counter

from dark2onnx.base.errors import Dark2OnnxError
from dark2onnx.detection.pipeline import Outcome, Pipeline, Prepared
from dark2onnx.detection.preparing import Preparer
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.parallel import in_order
from dark2onnx.vision.reading import Entry, Inputs, Reader

_MOST_WORKERS = 8  # more would mostly wait for Python's global lock
_MOST_SESSIONS = 8

# A batch as each pipeline takes it, and the outcomes of those that have run it.
Done = tuple[dict[Preparer, list[Prepared]], dict[Pipeline, list[Outcome]]]


class Stream:
    """Reads each picture once. A pipeline that fails gives its error for that picture and for all that follow."""

    def __init__(self, pipelines: Sequence[Pipeline], cores: int) -> None:
        self._pipelines, self._workers = pipelines, min(cores, _MOST_WORKERS)
        has_room = len(pipelines) * self._workers <= _MOST_SESSIONS
        self._threads_per_session = cores // self._workers if has_room else None
        self._prepared_bytes = sum(preparer.bytes_per_view for preparer in {item.preparer for item in pipelines})
        self._turn = threading.Lock()
        self._errors: dict[Pipeline, Dark2OnnxError] = {}
        is_recurrent = any(pipeline.runner.recurrent for pipeline in pipelines)
        self._batch = 1 if is_recurrent else max(pipeline.runner.batch for pipeline in pipelines)

    def run(self, inputs: Inputs, bgr: bool, separate: bool) -> Generator[tuple[Frame, list[Outcome]], None, None]:
        """Each frame with every pipeline's outcome. With `separate`, each folder or video starts a new sequence."""
        channels = max(pipeline.preparer.channels for pipeline in self._pipelines)
        entries = Reader(channels, bgr, copies=self._batch > 1).entries(inputs)
        sequence = object()
        work = partial(self._work, caller=threading.get_ident())
        jobs = in_order(work, self._batches(entries), self._workers, self._size, lambda batch: batch[-1].urgent)
        with closing(entries), closing(jobs):
            for prepared, outcomes in jobs:
                batch = prepared[self._pipelines[0].preparer]
                # Recurrent models run here, so that they see the frames in order and none ahead of the caller.
                for pipeline in (item for item in self._pipelines if item not in outcomes):
                    if separate and batch[0].entry.sequence != sequence:
                        pipeline.runner.reset()
                    outcomes[pipeline] = self._finish(pipeline, prepared[pipeline.preparer], is_alone=True)
                sequence = batch[0].entry.sequence
                for index, item in enumerate(batch):
                    yield item.frame, [self._settled(each, outcomes[each][index]) for each in self._pipelines]

    def _settled(self, pipeline: Pipeline, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Dark2OnnxError):
            self._errors.setdefault(pipeline, outcome)
        return self._errors.get(pipeline, outcome)

    def _batches(self, entries: Iterator[Entry]) -> Iterator[list[Entry]]:
        """If the source fails, what it has given is still run."""
        batch = []
        try:
            for entry in entries:
                batch.append(entry)
                if entry.live or len(batch) == self._batch:
                    yield batch
                    batch = []
        except Exception:
            if batch:
                yield batch
            raise
        if batch:
            yield batch

    def _size(self, entries: list[Entry]) -> int:
        return sum(entry.size + self._prepared_bytes for entry in entries)

    def _work(self, entries: list[Entry], caller: int) -> Done:
        start = perf_counter()
        frames = [entry.read() for entry in entries]
        seconds = perf_counter() - start + sum(entry.seconds for entry in entries)
        prepared, outcomes = dict[Preparer, list[Prepared]](), dict[Pipeline, list[Outcome]]()
        for pipeline in self._pipelines:
            pipeline.timings.add(read=seconds)
            if pipeline.preparer not in prepared:
                prepared[pipeline.preparer] = pipeline.prepare(entries, frames)
            if pipeline in self._errors:
                outcomes[pipeline] = [self._errors[pipeline]] * len(entries)
            elif not pipeline.runner.recurrent:
                is_alone = threading.get_ident() == caller
                outcomes[pipeline] = self._finish(pipeline, prepared[pipeline.preparer], is_alone)
        return prepared, outcomes

    def _finish(self, pipeline: Pipeline, batch: list[Prepared], is_alone: bool) -> list[Outcome]:
        if is_alone:
            return pipeline.decode(batch, pipeline.run(batch))
        with pipeline.runner.session_for_worker(self._turn, self._threads_per_session) as session:
            seen = pipeline.run(batch, session)
        return pipeline.decode(batch, seen)
