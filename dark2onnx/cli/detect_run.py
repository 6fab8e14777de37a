"""One run of `detect`: each input through the model, and its results to the writer and the report."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path

from dark2onnx.base.errors import OptionError, PictureError, VideoError
from dark2onnx.base.files import is_file, is_folder, reading
from dark2onnx.base.types import PathLike
from dark2onnx.cli import output as out
from dark2onnx.cli.detect_report import DetectReport, Style
from dark2onnx.cli.process import Stopped, has_reader, uninterrupted
from dark2onnx.detection.cluster import stream_on_ray
from dark2onnx.detection.detector import Detector
from dark2onnx.detection.options import DetectOptions
from dark2onnx.detection.outputs.destinations import SharedOutputError
from dark2onnx.detection.outputs.journal import Settings
from dark2onnx.detection.outputs.request import OutputRequest
from dark2onnx.detection.outputs.writer import ResultWriter, Write
from dark2onnx.detection.results import Result
from dark2onnx.model.options.running import RunOptions
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.pictures.finding import PictureFile, find_files, search_folder
from dark2onnx.vision.video.sources import Video, is_video, is_video_file


class DetectRun:
    """Each way to run returns the exit status."""

    def __init__(
        self, model: Path, sources: Sequence[str], options: DetectOptions, request: OutputRequest, style: Style
    ) -> None:
        self._model = model
        self._sources = sources
        self._options = options
        self._request = request
        self._writer = ResultWriter(sources, request, _settings(model, options, request) if request.targets else {})
        self._report = DetectReport(style, [target.path for target in request.targets])
        self._video_seconds = 0.0
        self._has_videos = False

    def here(self) -> int:
        detector = Detector(self._model, **self._options.keywords())
        self._report.notes = lambda: detector.notes
        self._report.stages = lambda: self._stages(detector)
        with self._running(detector.provider):
            # Neighbouring files share a stream, so that they too are read while the model runs.
            for are_videos, group in groupby(self._sources, is_video):
                if are_videos:
                    for source in group:
                        self._video(
                            source, PictureFile.named(Path(source)) if is_video_file(source) else None, detector
                        )
                else:
                    self._pictures(group, detector)
            if self._request.every > 1 and not self._has_videos:
                out.notes(["--every is for videos, and there were none. Every picture was run"])
        return self._report.status

    def on_ray(self, address: str) -> int:
        videos: list[PictureFile] = []
        named = [source for source in self._sources if is_video(source)]  # for it to refuse
        files: Sequence[PathLike] = named or [*self._picture_files(self._sources, videos, may_pass_over=True)]
        notes: list[str] = []
        self._report.notes = notes.copy
        results, provider = stream_on_ray(self._model, files, address, notes, **self._options.keywords())
        if videos:
            out.notes([f"--ray takes only pictures, so it leaves out {len(videos):,} videos, such as {videos[0].path}"])
        with self._running(provider), self._writer.pictures() as write, closing(results):
            self._hand_over(results, write)
        return self._report.status

    @contextmanager
    def _running(self, provider: str) -> Iterator[None]:
        with self._report.printing(provider):
            try:
                yield
            except BaseException as error:
                with uninterrupted():  # Ctrl-C is how a camera is ended
                    self._writer.close(has_ended=False, keep_annotations=isinstance(error, Stopped))
                raise
            with uninterrupted():
                self._writer.close(has_ended=True)

    def _pictures(self, sources: Iterable[str], detector: Detector) -> None:
        """The videos that lie in folders follow the pictures."""
        videos: list[PictureFile] = []
        # A recurrent model's state depends on every picture before.
        files = self._picture_files(sources, videos, may_pass_over=not detector.recurrent)
        with self._writer.pictures() as write, closing(detector.stream(files, separate=True)) as results:
            self._hand_over(results, write)
        for file in videos:
            if not self._writer.is_output(file.path):
                self._video(str(file.path), file, detector)

    def _picture_files(
        self, sources: Iterable[str], videos: list[PictureFile], may_pass_over: bool
    ) -> Iterator[PictureFile]:
        for source in sources:
            for file in _search(Path(source), videos) if is_folder(source) else find_files([source]):
                if self._writer.is_output(file.path):
                    continue
                if may_pass_over and self._writer.has_picture(file):
                    self._report.passed_over["picture"] += 1
                else:
                    yield file

    def _video(self, source: str, file: PictureFile | None, detector: Detector) -> None:
        """A video that fails is reported, and the other inputs are still done."""
        self._has_videos = True
        video = Video(source)
        every = self._request.every
        if file and self._writer.has_video(file, video):
            self._report.passed_over["video"] += 1
            return
        self._report.begin_video()
        try:
            with ExitStack() as stack:
                frames: Iterator[Frame] = stack.enter_context(closing(video.open().frames(every)))
                if video.live and (self._options.batch or 1) > 1:
                    raise OptionError(f"{video.name} is live, so its frames cannot wait for a --batch")
                if file and self._request.resume and not detector.recurrent:
                    frames = self._frames_to_do(frames, file)
                write = stack.enter_context(self._writer.video(video, file))
                results = stack.enter_context(closing(detector.stream(frames, separate=True)))
                self._hand_over(results, write, video.length and len(range(0, video.length, every)), "frames")
                with uninterrupted():  # a video cannot be played until its last bytes are written
                    stack.close()
        except (VideoError, SharedOutputError) as error:
            self._report.add_failed_video(video.name, str(error))
        finally:
            self._video_seconds += video.seconds

    def _frames_to_do(self, frames: Iterable[Frame], file: PictureFile) -> Iterator[Frame]:
        for frame in frames:
            if self._writer.has_frame(file, frame.number or 0):
                self._report.passed_over["frame"] += 1
            else:
                yield frame

    def _hand_over(
        self, results: Iterable[Result], write: Write, total: int | None = None, unit: str = "pictures"
    ) -> None:
        # Results that scroll by on a terminal show the progress themselves.
        scrolls = sys.stdout.isatty() and self._report.style != "quiet"
        for result in results if scrolls else out.progress(results, total, unit):
            problem = None
            with uninterrupted():  # so that what is printed is also what is written
                try:
                    if not result.error:
                        write(result)
                except SharedOutputError as error:
                    problem = str(error)
                self._report.add(result, problem)
            if self._writer.notes:
                out.notes(self._writer.notes)
                self._writer.notes.clear()
            if not has_reader() and not self._report.targets:
                raise SystemExit(self._report.status)

    def _stages(self, detector: Detector) -> dict[str, float]:
        spent = detector.timings
        stages = {"read": spent.read + self._video_seconds, "prepare": spent.prepare, "run": spent.run}
        return stages | {"decode": spent.decode} | ({"write": self._writer.seconds} if self._report.targets else {})


def _search(folder: Path, videos: list[PictureFile]) -> Iterator[PictureFile]:
    """The pictures in and below a folder. Its videos are added to `videos`."""
    found: list[Path] = []
    has_pictures = False
    for file in search_folder(folder, found.append):
        has_pictures = True
        yield file
    if not has_pictures and not found:
        raise PictureError(f"{folder}: there are no pictures or videos in this folder")
    videos += [PictureFile(path, folder, path.relative_to(folder)) for path in found]


def _settings(model: Path, options: DetectOptions, request: OutputRequest) -> Settings:
    """Where and how fast it runs is left out, so that a run can be resumed on another machine."""
    given = options.keywords().items()
    settings = {name: str(value) for name, value in given if name not in (*RunOptions.declarations(), "batch")}
    if request.every > 1:
        settings["every"] = str(request.every)
    if not request.captions:
        settings["no_captions"] = "given"
    files = [model]
    if model.suffix.lower() == ".cfg":
        from dark2onnx.frontends import weights_beside  # a converted model need not wait for the front ends

        files.append(weights_beside(model) or model)
    digests = []
    for path in filter(is_file, files):
        with reading(path) as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())  # type: ignore[call-overload]
    return settings | {"model": " ".join(digests)}
