"""The options that choose a model's precision."""

from dataclasses import dataclass
from typing import Literal

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import option
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import file_path, fraction, one_of
from dark2onnx.model.options.tuning import SPEED, TuningOptions
from dark2onnx.model.precisions import PRECISIONS, Precision

PrecisionChoice = Literal["fp32", "fp16", "bf16", "int8", "auto"]


@dataclass(frozen=True, kw_only=True)
class PrecisionOptions(TuningOptions):
    precision: PrecisionChoice = option(
        "fp32",
        one_of(PrecisionChoice),
        "Checked against float32 before it is written. bf16 is for OpenVINO. auto lets --tune auto choose.",
        SPEED,
        stored=True,
    )
    calibration: PathLike | None = option(
        None, file_path, "A folder or list of pictures like those in use. int8 and auto need them.", SPEED, "PICTURES"
    )
    max_loss: float = option(
        0.05, fraction, "How far a reduced precision may disagree with float32, from 0 to 1.", SPEED
    )

    @property
    def number_format(self) -> Precision:
        """The properties of the precision. `auto` has those of float32, which it starts from."""
        return PRECISIONS["fp32" if self.precision == "auto" else self.precision]

    def check_precision(self) -> None:
        """Refuse what is missing, cannot work or would have no effect."""
        if (self.precision, self.tune) == ("int8", "cuda"):
            raise OptionError("the CUDA provider has no INT8 convolutions. Use --tune tensorrt, or --precision fp16")
        if self.precision == "bf16" and self.for_gpu:
            raise OptionError(f"--precision bf16 is for OpenVINO on a CPU. With --tune {self.tune}, use fp16")
        if self.precision == "auto" and self.tune != "auto":
            raise OptionError("--precision auto chooses by timing, so it needs --tune auto")
        if self.precision in ("int8", "auto") and self.calibration is None:
            raise OptionError(
                f"--precision {self.precision} needs --calibration, with pictures like those the model will see"
            )
        if self.precision == "fp32" and self.calibration is not None:
            raise OptionError("--calibration has no effect at float32: add a --precision, such as int8")
        if "max_loss" in self.given() and self.calibration is None and self.precision != "bf16":
            raise OptionError("--max-loss has no effect without --calibration or --precision bf16")
