"""One run of `detect`: each input through the model, and its results to the writer and the report."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path

from dark2onnx.base.errors import OptionError, VideoError
from dark2onnx.cli import output as out
from dark2onnx.cli.detect_report import Report, Style
from dark2onnx.cli.process import has_reader, uninterrupted
from dark2onnx.detection.cluster import stream_on_ray
from dark2onnx.detection.destinations import SharedOutputError
from dark2onnx.detection.detector import Detector
from dark2onnx.detection.options import DetectOptions
from dark2onnx.detection.results import Result
from dark2onnx.detection.writer import ResultWriter, Write
from dark2onnx.vision.pictures.finding import find_files
from dark2onnx.vision.video.sources import Video, is_video


class Run:
    def __init__(self, model: Path, options: DetectOptions, writer: ResultWriter, style: Style) -> None:
        self._model, self._options, self._writer, self._style = model, options, writer, style
        self._video_seconds = 0.0

    def here(self, sources: Sequence[str]) -> Report:
        detector = Detector(self._model, **self._options.keywords())
        out.notes(detector.notes)
        report = Report(self._style, detector.provider, self._writer.targets, lambda: self._stages(detector))
        with report.printing():
            # Neighbouring files share a stream, so that they too are read while the model runs.
            for are_videos, group in groupby(sources, is_video):
                if are_videos:
                    for source in group:
                        self._video(source, detector, report)
                else:
                    self._pictures(group, detector, report)
        return report

    def on_ray(self, sources: Sequence[str], address: str) -> Report:
        results, provider = stream_on_ray(self._model, sources, address, **self._options.keywords())
        report = Report(self._style, provider, self._writer.targets, dict)
        with report.printing(), self._writer.pictures() as write:
            self._hand_over(results, write, report)
        return report

    def _pictures(self, sources: Iterable[str], detector: Detector, report: Report) -> None:
        videos: list[Path] = []
        is_output = self._writer.destinations.is_output
        files = (file for file in find_files(sources, videos.append) if not is_output(file.path))
        try:
            with self._writer.pictures() as write, closing(detector.stream(files, separate=True)) as results:
                self._hand_over(results, write, report)
        finally:  # also where a folder has nothing but videos
            if videos:
                out.notes(
                    [f"videos in a folder are left out: {len(videos):,}, such as {videos[0]}. Name them as inputs"]
                )

    def _video(self, source: str, detector: Detector, report: Report) -> None:
        """A video that fails is reported, and the other inputs are still done."""
        video = Video(source)
        try:
            with ExitStack() as stack:
                frames = stack.enter_context(closing(video.open().frames()))
                if video.live and (self._options.batch or 1) > 1:
                    raise OptionError(f"{video.name} is live, so its frames cannot wait for a --batch")
                write = stack.enter_context(self._writer.video(video))
                results = stack.enter_context(closing(detector.stream(frames, separate=True)))
                self._hand_over(results, write, report, video.length, "frames")
                with uninterrupted():  # a video cannot be played until its last bytes are written
                    stack.close()
        except VideoError as error:
            report.add_failed_video(video.name, str(error))
        finally:
            self._video_seconds += video.seconds

    def _hand_over(
        self, results: Iterable[Result], write: Write, report: Report, total: int | None = None, unit: str = "pictures"
    ) -> None:
        # Results that scroll by on a terminal show the progress themselves.
        for result in results if sys.stdout.isatty() else out.progress(results, total, unit):
            problem = None
            with uninterrupted():  # so that what is printed is also what is written
                try:
                    if not result.error:
                        write(result)
                except SharedOutputError as error:
                    problem = str(error)
                report.add(result, problem)
            out.notes(self._writer.notes)
            self._writer.notes.clear()
            if not has_reader() and not self._writer.targets:
                raise SystemExit(report.status)

    def _stages(self, detector: Detector) -> dict[str, float]:
        spent = detector.timings
        stages = {"read": spent.read + self._video_seconds, "prepare": spent.prepare, "run": spent.run}
        return stages | {"decode": spent.decode} | ({"write": self._writer.seconds} if self._writer.targets else {})
