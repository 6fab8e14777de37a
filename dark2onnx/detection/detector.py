"""Runs a model on pictures. How to resize them and suppress boxes comes from the model's metadata."""

import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from dark2onnx.base.errors import OptionError, PictureError
from dark2onnx.base.files import is_folder
from dark2onnx.base.options import takes
from dark2onnx.base.values import switch, whole_number
from dark2onnx.detection.decoding import Decoder
from dark2onnx.detection.opening import keep_model, open_pipeline
from dark2onnx.detection.options import DetectOptions, FilterOptions, Filters
from dark2onnx.detection.pipeline import Pipeline
from dark2onnx.detection.results import Result
from dark2onnx.ir.network import Network
from dark2onnx.model.file import Model
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.pictures.arrays import Picture, is_collection
from dark2onnx.vision.pictures.finding import is_list_file
from dark2onnx.vision.reading import FrameReader, Inputs
from dark2onnx.vision.video.sources import is_video, is_video_file


class Detector:
    """Finds objects in pictures and videos, or classifies them. Threads may share one, and it can be pickled.

    A recurrent model sees all its pictures as consecutive frames of one sequence, until `reset`.

    Attributes:
        names: The class names, by number.
        info: What the model records about itself.
        provider: Where it runs.
        recurrent: Whether it carries a state from one picture to the next.
        score_threshold: The one in use where a call gives none. It can be set, as can `iou_threshold`.
        timings: The seconds that each stage has taken so far.
    """

    @takes(DetectOptions)
    def __init__(self, model: Model | Network, options: DetectOptions) -> None:
        """Open a model.

        Args:
            model: A converted model, as a path, its bytes or an `onnx.ModelProto`. Or a source such as a cfg, or a
                Network from `load`, which is then converted with the default options.
        """
        self._options = options
        self._kept = keep_model(model, options)
        self._pipeline = open_pipeline(self._kept, options)
        # A generator may be a camera, so its frames wait only for a batch that somebody has asked for.
        gathers = (options.batch or self._kept.info.plan.batch) not in (1, "dynamic")
        self._reader = FrameReader(self._kept.info.input_shape[0], options.color == "bgr", gathers)
        self._latest: Frame | None = None  # results refer to their pixels only weakly
        self.info = self._kept.info
        self.names = self.info.names
        self.provider = self._pipeline.runner.session.provider
        self.recurrent = self._pipeline.runner.recurrent
        self.timings = self._pipeline.runner.timings

    @property
    def notes(self) -> list[str]:
        """What the user should know, such as a provider that was passed over. Pictures can add to these."""
        return [*self._kept.notes, *self._pipeline.runner.notes, *self._pipeline.views.notes.values()]

    @property
    def score_threshold(self) -> float:
        """Scores above this are kept."""
        return self._pipeline.decoder.score_threshold

    @score_threshold.setter
    def score_threshold(self, value: float) -> None:
        self._set_filters({"score_threshold": value})

    @property
    def iou_threshold(self) -> float:
        """Overlaps above this are suppressed."""
        return self._pipeline.decoder.iou_threshold

    @iou_threshold.setter
    def iou_threshold(self, value: float) -> None:
        self._set_filters({"iou_threshold": value})

    @overload
    def detect(self, pictures: Picture | Frame, **filters: Unpack[Filters]) -> Result: ...  # type: ignore[overload-overlap]

    @overload
    def detect(self, pictures: Iterable[Picture | Frame], **filters: Unpack[Filters]) -> list[Result]: ...

    def detect(self, pictures: Inputs, **filters: Unpack[Filters]) -> Result | list[Result]:
        """A Result for one picture, or a list of them for several.

        One unreadable picture raises PictureError. Among several, it gets a Result with `error` set.

        Args:
            pictures: One is a path, a uint8 array of [H, W, 3] or [H, W], a Pillow image, or an encoded picture as
                bytes or a file object. Several are a folder, a list file, a video file, a batch array of
                [N, H, W, 3], or any iterable of all these. For a type checker's sake, put such a path in a list.
            filters: `score_threshold`, `class_thresholds`, `classes`, `iou_threshold`, `agnostic_nms` and
                `max_detections`, for this call only.
        """
        if not _is_one_picture(pictures):
            return list(self.stream(pictures, **filters))
        pipeline = self._with_filters(filters)
        frame = self._reader.one(pictures)
        with pipeline.runner.turn:
            frame, result = next(pipeline.results([frame]))
        if result.error:
            raise PictureError(result.error)
        self._latest = frame
        return result

    def stream(
        self, pictures: Inputs, *, separate: bool = False, every: int = 1, **filters: Unpack[Filters]
    ) -> Generator[Result, None, None]:
        """One Result after another, in order and in bounded memory.

        Files, lists and videos are read a few pictures ahead, on every core. A generator of arrays or a live source is
        asked for a frame only when its result is wanted.

        Args:
            pictures: As for `detect`. Also a stream's address or a camera's number.
            separate: Start a recurrent model afresh at each folder and video.
            every: Run on frames 0, `every`, 2 × `every`… of a video. Pictures are all run.
            filters: As for `detect`.
        """
        pipeline = self._with_filters(filters)
        reader = replace(self._reader, every=whole_number("every", every, 1, 10**9))
        return self._stream(pipeline, reader.frames(pictures), switch("separate", separate))

    def reset(self) -> None:
        """Start a new sequence: a recurrent model forgets the frames that it has seen."""
        self._pipeline.runner.reset()

    def __repr__(self) -> str:
        kind = "detects" if self.info.task == "detect" else "classifies"
        return f"<Detector: {kind} {len(self.names)} classes {self._pipeline.views}, on {self.provider}>"

    def __getstate__(self) -> dict[str, Any]:
        options = self._options.keywords_once_kept()
        return {"model": self._kept.as_bytes(), "options": options, "state": self._pipeline.runner.state}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        Detector.__init__(self, pickled["model"], **pickled["options"])
        self._pipeline.runner.state = pickled["state"]

    def _stream(
        self, pipeline: Pipeline, frames: Generator[Frame, None, None], separate: bool
    ) -> Generator[Result, None, None]:
        with closing(frames), closing(pipeline.stream(frames, separate)) as results:
            for frame, result in results:
                self._latest = frame
                yield result

    def _with_filters(self, filters: Filters) -> Pipeline:
        if not filters:
            return self._pipeline
        return replace(self._pipeline, decoder=Decoder(self.info, self._options_with(filters)))

    def _set_filters(self, filters: Filters) -> None:
        self._pipeline = self._with_filters(filters)
        self._options = self._options_with(filters)

    def _options_with(self, filters: Filters) -> DetectOptions:
        if unknown := filters.keys() - FilterOptions.declarations():
            raise OptionError(f"a call takes {', '.join(FilterOptions.declarations())}, and not {min(unknown)}")
        given: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
        return replace(self._options, **given)


def _is_one_picture(pictures: Inputs) -> bool:
    if isinstance(pictures, np.ndarray):
        return pictures.ndim != 4
    if is_video(pictures) and not is_video_file(pictures):
        raise PictureError("a camera or a stream's address may give frames without end. Use `stream` for it")
    if isinstance(pictures, str | os.PathLike):
        return not (is_video_file(pictures) or is_folder(pictures) or is_list_file(Path(pictures)))
    return not is_collection(pictures)
