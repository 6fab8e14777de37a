"""Writes each result's files as it comes, and knows which of them an earlier run has written."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from dark2onnx.base.errors import FileError, OptionError
from dark2onnx.base.files import is_file
from dark2onnx.detection.outputs import coco
from dark2onnx.detection.outputs.annotated import AnnotatedFiles
from dark2onnx.detection.outputs.destinations import Destinations, SharedOutputError, numbered
from dark2onnx.detection.outputs.journal import Journal, JournalHeader, Settings, check_same_settings, journal_path
from dark2onnx.detection.outputs.label_files import LabelFiles
from dark2onnx.detection.outputs.request import OutputRequest
from dark2onnx.detection.results import Result
from dark2onnx.vision.drawing.annotations import save_picture
from dark2onnx.vision.parallel import usable_cores
from dark2onnx.vision.pictures.finding import PictureFile
from dark2onnx.vision.video.sources import Video, is_video, is_video_file

Write = Callable[[Result], None]


class ResultWriter:
    """Outputs are named after their sources, in the same subfolders. End it with `close`.

    Args:
        sources: All that the run reads.
        request: What to write.
        settings: What decides the results. A run is resumed only with the same.

    Attributes:
        notes: What the user should hear about the outputs.
    """

    def __init__(self, sources: Sequence[str], request: OutputRequest, settings: Settings) -> None:
        self._request = request
        self._settings = settings
        self._streams = 0
        self._copies = set[Path]()
        self._seconds = 0.0
        self._has_begun = False
        self.notes: list[str] = []
        files = [Path(source) for source in sources if is_video_file(source) or not is_video(source)]
        self._destinations = places = Destinations(files, request.overwrite, request.resume)
        self._annotated = request.annotated and AnnotatedFiles(request.annotated, request, places, self.notes)
        self._labels = request.labels and LabelFiles(request.labels, places, self.notes)
        self._journal = Journal(path) if (path := journal_path(request)) else None
        if request.resume:
            self._resume()
        if request.coco:
            self._destinations.claim(request.coco.path, "the annotations")

    @property
    def seconds(self) -> float:
        """The time spent on drawing and writing, summed over threads."""
        return self._seconds + (self._annotated.seconds if self._annotated else 0)

    def is_output(self, path: Path) -> bool:
        return self._destinations.is_output(path)

    def has_picture(self, file: PictureFile) -> bool:
        """Whether the run that is resumed has written all its outputs."""
        if file.error or not self._request.resume:
            return False
        name = self._destinations.relative(file)
        paths = [self._annotated.path_of(name, None, ".jpg")] if self._annotated else []
        paths += [self._labels.path_of(name, None)] if self._labels else []
        if not (all(map(self._destinations.is_done, paths)) and self._has_record(name, None)):
            return False
        try:
            return not any(self._destinations.claim(path, str(file.path)) for path in paths)
        except SharedOutputError:  # they are those of a picture with the same stem
            return False

    def has_frame(self, file: PictureFile, number: int) -> bool:
        """As `has_picture`. It is never so where an annotated video needs every frame."""
        return not self._annotated and self._has_boxes(file, number)

    def has_video(self, file: PictureFile, video: Video) -> bool:
        """As `has_picture`. An interrupted copy can be played, so only its count of frames gives it away."""
        if not self._has_boxes(file, 0):
            return False
        copy = self._annotated and self._annotated.path_of(self._destinations.relative(file), None, ".mp4")
        if (copy and not self._destinations.is_done(copy)) or not (count := video.count_frames()):
            return False
        numbers = range(0, count, self._request.every)
        if not all(self._has_boxes(file, number) for number in numbers):
            return False
        try:
            return not copy or (
                Video(copy).count_frames() == len(numbers) and not self._destinations.claim(copy, str(file.path))
            )
        except SharedOutputError:
            return False

    @contextmanager
    def pictures(self) -> Iterator[Write]:
        """Gives a function that writes one picture's outputs. All are complete when the block ends."""
        with ExitStack() as stack:
            draw = self._annotated and stack.enter_context(self._annotated.drawing(usable_cores()))

            def write(result: Result) -> None:
                assert result.file
                self._check_fits(result)
                name = self._destinations.relative(result.file)
                if self._annotated and draw:
                    path, is_new = self._annotated.claim(name, result.frame, ".jpg", str(result.path))
                    if is_new:
                        self._begin(result.names)
                        draw(result, partial(save_picture, path=path))
                self._write_boxes(result, name, str(result.path))

            yield write if self._request.targets else lambda _: None

    @contextmanager
    def video(self, video: Video, file: PictureFile | None) -> Iterator[Write]:
        """As `pictures`, for the frames of one video. However the block ends, the frames so far can be played."""
        if file:
            name = self._destinations.relative(file)
            source = video.name
        else:  # an address may hold secrets, so no file is named after one
            self._streams += 1
            name = source = f"stream-{self._streams}"
        self._reserve_frames(name, source)
        with ExitStack() as stack:
            draw = None
            if self._annotated and (copy := self._claim_copy(self._annotated, name, source)):
                add = stack.enter_context(video.writing_copy(copy, self._request.every))
                draw = stack.enter_context(self._annotated.drawing(1))

            def write(result: Result) -> None:
                self._check_fits(result)
                if draw:
                    self._begin(result.names)
                    draw(result, lambda pixels: add(pixels, result.time or 0))
                self._write_boxes(result, name, source)

            yield write if self._request.targets else lambda _: None

    def close(self, *, has_ended: bool, keep_annotations: bool = True) -> None:
        """The journal stays unless the run `has_ended`, and holds the annotations even if their file is not written."""
        is_written = False
        try:
            if self._request.coco and self._journal and self._journal.header and keep_annotations:
                coco.write_annotations(self._request.coco.path, self._journal)
            is_written = True
        finally:
            if self._journal:
                self._journal.close(has_ended and is_written)

    def _resume(self) -> None:
        journal = self._journal
        annotations = self._request.coco
        if journal:
            self._destinations.reserve(journal.path, "the journal")
            journal.load()
        if journal and journal.header:
            check_same_settings(journal.header.settings, self._settings, self._request.targets[-1].path)
            self._destinations.overwrite |= journal.header.overwrite
        elif journal and annotations and is_file(annotations.path) and not self._request.overwrite:
            header, records = coco.read_annotations(annotations.path)
            check_same_settings(header.settings, self._settings, annotations.path)
            journal.begin(header, records)
        # A run that overwrites has not done the files that are older than it.
        if not self._destinations.overwrite:
            self._destinations.done_since = 0
        elif journal and journal.header:
            self._destinations.done_since = journal.header.began

    def _begin(self, names: Sequence[str]) -> None:
        """Before the first file, so that a run that is refused leaves nothing."""
        if self._has_begun:
            return
        self._has_begun = True
        if self._labels:
            self._labels.write_names(names)
        if self._journal and not self._journal.header:
            self._journal.begin(JournalHeader(self._settings, list(names), self._request.overwrite), {})

    def _check_fits(self, result: Result) -> None:
        request = self._request
        if not result.has_boxes and (request.labels or request.coco):
            raise OptionError(f"{'--labels' if request.labels else '--coco'} needs a detector, not a classifier")
        is_page = result.frame is not None and result.time is None
        if is_page and any(target and target.is_file for target in (request.annotated, request.labels)):
            raise OptionError(f"{result.path} has several pages. Give a folder to write them to")

    def _claim_copy(self, annotated: AnnotatedFiles, name: str, source: str) -> Path | None:
        """A resumed run makes an unfinished copy again. Any other program's video is left alone."""
        path, is_new = annotated.claim(name, None, ".mp4", source)
        if path in self._copies:  # the video was given twice
            return None
        if not is_new and not Video(path).is_copy():
            raise FileError(f"{path} exists, and detect did not write it. Write to another folder")
        self._copies.add(path)
        return path

    def _write_boxes(self, result: Result, name: str, source: str) -> None:
        started = time.perf_counter()
        series = result.time is not None
        if self._labels:
            path = self._labels.path_of(name, result.frame)
            if self._destinations.claim(path, source, series=series):
                self._begin(result.names)
                self._labels.write(path, result)
        if self._request.coco and self._journal:
            image = _image_name(name, result.frame)
            self._destinations.reserve(f"{self._request.coco.path}/{image}", source, series=series)
            if image not in self._journal.offsets:
                self._begin(result.names)
                self._journal.add(image, coco.record_of(result))
        self._seconds += time.perf_counter() - started

    def _has_boxes(self, file: PictureFile, number: int) -> bool:
        """Whether a frame's label file and annotations are done, where they are asked for."""
        if not self._request.resume:
            return False
        name = self._destinations.relative(file)
        if not self._has_record(name, number):
            return False
        try:
            self._reserve_frames(name, str(file.path), number)
        except SharedOutputError:
            return False
        return not self._labels or self._destinations.is_done(self._labels.path_of(name, number))

    def _reserve_frames(self, name: str, source: str, number: int = 0) -> None:
        """The name of one frame reserves those of all."""
        if self._labels:
            self._destinations.reserve(self._labels.path_of(name, number), source, series=True)
        if self._request.coco:
            self._destinations.reserve(f"{self._request.coco.path}/{_image_name(name, number)}", source, series=True)

    def _has_record(self, name: str, number: int | None) -> bool:
        return not self._request.coco or bool(self._journal and _image_name(name, number) in self._journal.offsets)


def _image_name(name: str, number: int | None) -> str:
    """In the annotations. A frame or page has no file, and is called what it would be as one."""
    return name if number is None else numbered(name, number, ".jpg")
