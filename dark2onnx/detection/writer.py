"""Writes annotated pictures, annotated videos and label files, from results as they come."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from PIL import Image

from dark2onnx.base.errors import OptionError
from dark2onnx.base.files import is_folder, real_path, writing
from dark2onnx.base.types import Array
from dark2onnx.detection.destinations import Destinations, SharedOutputError, numbered
from dark2onnx.detection.labels import LABEL_SUFFIX, LabelFinder
from dark2onnx.detection.results import Result
from dark2onnx.vision.drawing import annotations
from dark2onnx.vision.parallel import usable_cores
from dark2onnx.vision.pictures.finding import PictureFile, is_list_file
from dark2onnx.vision.pictures.formats import VIDEO_SUFFIXES
from dark2onnx.vision.video.sources import WRITTEN_SUFFIXES, Source, Video, is_video, is_video_file

Write = Callable[[Result], None]

_MOST_THREADS = 4


class ResultWriter:
    """Outputs are named after their sources, in the same subfolders.

    Args:
        sources: All that the run reads.
        annotated: A folder for annotated JPEGs and videos, or for a single source the file itself.
        labels: A folder for Darknet label files, or for a single picture the file itself.
        overwrite: Whether files that are already there may be replaced. A source never is.
        font: A font file for the captions.

    Attributes:
        targets: The folders or files that it writes to.
        seconds: The time spent on drawing and writing, summed over threads.
        notes: What the user should hear about the outputs.
    """

    def __init__(
        self, sources: Sequence[Source], annotated: Path | None, labels: Path | None, overwrite: bool, font: Path | None
    ) -> None:
        self._annotated, self._labels, self._font = annotated, labels, font
        self.targets = list(dict.fromkeys(filter(None, (annotated, labels))))
        self._annotated_is_file = annotated is not None and _names_annotated_file(annotated, sources)
        self._labels_is_file = labels is not None and _names_label_file(labels, sources)
        files = [Path(str(source)) for source in sources if is_video_file(source) or not is_video(source)]
        self.destinations = Destinations(files, overwrite)
        if annotated and not self._annotated_is_file:
            self.destinations.check_not_searched(annotated)
        self._truths, self._has_second_truth = LabelFinder(), False
        self._streams = 0
        self._drawn_classes = set[int]()
        self.seconds = 0.0
        self.notes: list[str] = []
        annotations.readable_name("", 0, font)  # a bad font is refused before any work

    @contextmanager
    def pictures(self) -> Iterator[Write]:
        """Gives a function that writes one picture's outputs. All are complete when the block ends."""
        with self._background(min(_MOST_THREADS, usable_cores())) as later:

            def write(result: Result) -> None:
                assert result.file
                self._require_boxes_for_labels(result)
                if result.frame is not None and (self._annotated_is_file or self._labels_is_file):
                    raise OptionError(f"{result.path} has several pages. Give a folder to write them to")
                relative = self.destinations.relative(result.file)
                if target := self._claim_annotated(relative, ".jpg", str(result.path), result.frame):
                    pixels = self._pixels_to_draw(result)
                    later(lambda: annotations.save_picture(Image.fromarray(self._draw(pixels, result)), target))
                self._write_labels(result, relative, str(result.path))

            yield write if self.targets else lambda _: None

    @contextmanager
    def video(self, video: Video) -> Iterator[Write]:
        """As `pictures`, for the frames of one video. However the block ends, the frames so far can be played."""
        if video.path:
            relative = self.destinations.relative(PictureFile(video.path, video.path, Path(video.path.name)))
            source = video.name
        else:  # an address may hold secrets, so no file is named after one
            self._streams += 1
            relative = Path(source := f"stream-{self._streams}")
        target = self._claim_annotated(relative, ".mp4", source, None)
        with video.writing_copy(target) if target else nullcontext() as add, self._background(1) as later:

            def write(result: Result) -> None:
                self._require_boxes_for_labels(result)
                if add:
                    pixels = self._pixels_to_draw(result)
                    later(lambda: add(self._draw(pixels, result), result.time or 0))
                self._write_labels(result, relative, source)

            yield write

    def _require_boxes_for_labels(self, result: Result) -> None:
        if self._labels and not result.has_boxes:
            raise OptionError("--labels needs a detector, and this model is a classifier")

    def _claim_annotated(self, relative: Path, suffix: str, source: str, page: int | None) -> Path | None:
        if self._annotated is None:
            return None
        if self._annotated_is_file:
            return self._annotated if self.destinations.claim(self._annotated, source) else None
        target = numbered(self._annotated / relative.with_suffix(suffix), page)
        try:
            return target if self.destinations.claim(target, source) else None
        except SharedOutputError:
            longer = numbered(self._annotated / f"{relative}{suffix}", page)
            self.notes.append(f"{source} is drawn in {longer}, since {target.name} is taken")
            return longer if self.destinations.claim(longer, source) else None

    def _write_labels(self, result: Result, relative: Path, source: str) -> None:
        if self._labels is None:
            return
        started = time.perf_counter()
        named = numbered(self._labels / relative.with_suffix(LABEL_SUFFIX), result.frame)
        target = self._labels if self._labels_is_file else named
        if self.destinations.claim(target, source, series=result.file is None):
            with writing(target) as file:
                file.write(result.as_darknet_labels().encode())
            if result.file and not self._has_second_truth:
                self._note_second_truth(result.file.path, target)
        self.seconds += time.perf_counter() - started

    def _note_second_truth(self, picture: Path, written: Path) -> None:
        others = [file for file in self._truths.files_of(picture) if real_path(file) != real_path(written)]
        if not others or written.stem != picture.stem:
            return
        # A new finder, since the folder may have been made just now.
        if real_path(written.parent) in map(real_path, LabelFinder().folders_of(picture.parent)):
            self._has_second_truth = True
            self.notes.append(
                f"{picture} now has two label files, {written} and {others[0]}. "
                "eval will refuse them, and a trainer may take the predictions for the truth"
            )

    def _pixels_to_draw(self, result: Result) -> Array:
        """Taken now, as the Detector keeps only its latest picture."""
        for class_id in set(result.class_ids.tolist()) - self._drawn_classes:
            self._drawn_classes.add(class_id)
            name = result.names[class_id]
            caption, _ = annotations.readable_name(name, class_id, self._font)
            if caption == f"class {class_id}" and name.strip() not in ("", caption):
                self.notes.append(f"no font here can show {name}, so its caption is {caption}. Name one with --font")
        return result.pixels()

    def _draw(self, pixels: Array, result: Result) -> Array:
        boxes = result.boxes if result.has_boxes else None
        return annotations.draw(pixels, boxes, result.scores, result.class_ids, result.names, font=self._font)

    @contextmanager
    def _background(self, threads: int) -> Iterator[Callable[[Callable[[], None]], None]]:
        """Gives a function that queues a job. It waits when the queue is full, and raises what an earlier job did."""
        pending = deque[Future[float]]()

        def timed(job: Callable[[], None]) -> float:
            started = time.perf_counter()
            job()
            return time.perf_counter() - started

        def wait(most: int) -> None:
            while len(pending) > most or (pending and pending[0].done()):
                self.seconds += pending.popleft().result()

        def later(job: Callable[[], None]) -> None:
            wait(threads)
            pending.append(pool.submit(timed, job))

        with ThreadPoolExecutor(threads, "dark2onnx-writer") as pool:
            yield later
            wait(0)


def _names_annotated_file(path: Path, sources: Sequence[Source]) -> bool:
    suffix = path.suffix.lower()
    if is_folder(path) or not (suffix in VIDEO_SUFFIXES or annotations.picture_format(path)):
        return False
    if suffix not in VIDEO_SUFFIXES:
        _require(_is_one_picture(sources), path, "one picture")
    elif suffix not in WRITTEN_SUFFIXES:
        raise OptionError(f"{path}: a video can be written as {', '.join(WRITTEN_SUFFIXES)}")
    else:
        _require(len(sources) == 1 and is_video(sources[0]), path, "one video")
    return True


def _names_label_file(path: Path, sources: Sequence[Source]) -> bool:
    if is_folder(path) or path.suffix.lower() != LABEL_SUFFIX:
        return False
    _require(_is_one_picture(sources), path, "one picture")
    return True


def _is_one_picture(sources: Sequence[Source]) -> bool:
    first = Path(str(sources[0]))
    return len(sources) == 1 and not (is_video(sources[0]) or is_folder(first) or is_list_file(first))


def _require(holds: bool, path: Path, what: str) -> None:
    if not holds:
        raise OptionError(f"{path} can only be written from {what}. For anything else, give a folder")
