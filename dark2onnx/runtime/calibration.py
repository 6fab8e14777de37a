"""The range of each tensor over some inputs, from ONNX Runtime's calibration tools."""

import io
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import onnx

from dark2onnx.base.types import Array
from dark2onnx.model.file import save
from dark2onnx.runtime.providers import onnxruntime


def tensor_ranges(
    model: onnx.ModelProto, operators: Iterable[str], feeds: Iterable[Mapping[str, Array]], typical: bool
) -> dict[str, tuple[float, float]]:
    """Around the given operators: the extremes, or the `typical` ones, which are their mean over the feeds."""
    onnxruntime()
    tools = import_module("onnxruntime.quantization")
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        save(model, Path(folder, "model.onnx"))
        calibrator = tools.create_calibrator(
            Path(folder, "model.onnx"),
            sorted(operators),
            augmented_model_path=str(Path(folder, "augmented.onnx")),
            calibrate_method=tools.CalibrationMethod.MinMax,
            extra_options={"moving_average": typical},
        )
        remaining = iter(feeds)
        calibrator.collect_data(SimpleNamespace(get_next=lambda: next(remaining, None)))
        found = calibrator.compute_data()
    return {name: (data.lowest.item(), data.highest.item()) for name, data in found.data.items()}
