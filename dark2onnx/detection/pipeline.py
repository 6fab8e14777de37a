"""The way of a picture through one model: source, Frame, views, outputs, merge, Result."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from weakref import ref

from dark2onnx.base.errors import Dark2OnnxError, ModelError
from dark2onnx.detection.decoding import Decoder, Found
from dark2onnx.detection.results import Result
from dark2onnx.detection.running import Runner
from dark2onnx.detection.views import Views
from dark2onnx.model.info import ModelInfo
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.parallel import in_order
from dark2onnx.vision.pictures.arrays import with_channels
from dark2onnx.vision.reading import bytes_held, is_urgent

# A Result refers to its frame only weakly, so the two travel together.
Finished = tuple[Frame, Result]

_JOB_SECONDS = 0.03
_MOST_PICTURES_IN_JOB = 16


@dataclass(frozen=True, eq=False)
class Pipeline:
    """One model under one set of filters."""

    info: ModelInfo
    views: Views
    runner: Runner
    decoder: Decoder

    def results(self, frames: Sequence[Frame]) -> Iterator[Finished]:
        """On the calling thread, with the frames in shared batches."""
        frames = self._loaded(frames)
        pictures = [with_channels(frame.pixels, self.info.input_shape[0]) for frame in frames if not frame.error]
        findings = self.views.find(pictures, self.runner, self.decoder)
        self.runner.timings.add(pictures=len(pictures))
        for frame in frames:
            try:
                found = Found.nothing() if frame.error else next(findings)
            except ModelError as error:
                raise _about(frame, error) from error
            yield frame, self._result(frame, found)

    def stream(self, frames: Iterator[Frame], separate: bool) -> Generator[Finished, None, None]:
        """On every core, in order, and in bounded memory. With `separate`, each folder or video is a new sequence."""
        if self.runner.recurrent:
            yield from self._one_by_one(frames, separate)
            return
        outcomes = in_order(
            self._results_until_error,
            self._jobs(frames),
            self.runner.workers,
            size=lambda job: sum(map(bytes_held, job)),
            is_urgent=lambda job: any(map(is_urgent, job)),
        )
        with closing(outcomes):
            for finished, error in outcomes:
                yield from finished
                if error:
                    raise error

    def _jobs(self, frames: Iterator[Frame]) -> Iterator[list[Frame]]:
        """The frames that one worker takes at a time. If the source fails, what it has given is still run."""
        batch = self.views.pictures_per_batch(self.runner.batch)
        job: list[Frame] = []
        length = batch
        try:
            for frame in frames:
                job.append(frame)
                if frame.live or len(job) >= (batch if frame.from_iterator else length):
                    yield job
                    job = []
                    length = batch * self._batches_per_job(batch)
        except Exception:
            if job:
                yield job
            raise
        if job:
            yield job

    def _batches_per_job(self, batch: int) -> int:
        """Handing a job to another thread holds Python's lock for as long as a picture does, so quick ones combine."""
        if self.runner.workers == 1:
            return 1
        spent = self.runner.timings
        quick_enough = _JOB_SECONDS * spent.pictures / max(spent.seconds, 1e-9)
        return max(1, int(min(quick_enough, _MOST_PICTURES_IN_JOB)) // batch)

    def _results_until_error(self, frames: Sequence[Frame]) -> tuple[list[Finished], Dark2OnnxError | None]:
        """So that the pictures before a failing one keep their results."""
        finished: list[Finished] = []
        try:
            finished.extend(self.results(frames))
        except Dark2OnnxError as error:
            return finished, error
        return finished, None

    def _one_by_one(self, frames: Iterator[Frame], separate: bool) -> Iterator[Finished]:
        """Only decoding runs ahead, so that a recurrent model sees no frame before the caller asks for its result."""
        sequence = object()
        loaded = in_order(lambda frame: self._loaded([frame])[0], frames, self.runner.workers, bytes_held, is_urgent)
        with closing(loaded):
            for frame in loaded:
                if separate and frame.sequence != sequence:
                    self.runner.reset()
                sequence = frame.sequence
                yield from self.results([frame.changed(seconds=0)])

    def _loaded(self, frames: Sequence[Frame]) -> list[Frame]:
        start = perf_counter()
        loaded = [frame.loaded() for frame in frames]
        self.runner.timings.add(read=perf_counter() - start + sum(frame.seconds for frame in frames))
        return loaded

    def _result(self, frame: Frame, found: Found) -> Result:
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
            _read_again=frame.reload,
        )


def _about(frame: Frame, error: ModelError) -> ModelError:
    where = [frame.path, None if frame.number is None else f"frame {frame.number}"]
    return type(error)(f"{', '.join(filter(None, where)) or 'a picture in memory'}: {error}")
