"""Times a model as `Detector` runs it, from a picture's pixels to its boxes."""

import time
from collections.abc import Callable

import onnx

from dark2onnx.detection.opening import keep_model, open_pipeline
from dark2onnx.detection.options import DetectOptions
from dark2onnx.model.metadata import info_of
from dark2onnx.model.options.running import ProviderName
from dark2onnx.runtime.timing import CPU_CLOCK, Runnable, Turn, turn_of
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.pictures.arrays import synthetic_picture

PICTURE_SIZE = (640, 480)
_MOST_DETECTIONS = 100  # an untrained network's NMS would take longer than the network


class EndToEnd(Runnable):
    def __init__(
        self, make: Callable[[], onnx.ModelProto], provider: ProviderName, device: int | None, threads: int | None
    ) -> None:
        super().__init__(make, {}, provider, device, threads)

    def _opened(self, threads: int | None) -> Turn:
        model = self.make()
        info = info_of(model)
        options = DetectOptions(
            provider=self.provider,
            device=self.device,
            threads=self.threads or threads,
            batch=info.plan.checked_batch(None),
            max_detections=_MOST_DETECTIONS,
            score_threshold=1 if info.layout.suppresses else None,  # so that an NMS that is full stops nothing
        )
        pipeline = open_pipeline(keep_model(model, options), options, quick_start=False)
        frames = [Frame(synthetic_picture(0, PICTURE_SIZE, info.input_shape[0]))] * info.plan.checked_batch(None)
        clock = CPU_CLOCK if threads == 1 and not pipeline.runner.session.is_gpu else time.perf_counter
        return turn_of(lambda: list(pipeline.results(frames)), clock)
