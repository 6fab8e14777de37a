"""The choices that `load` and `convert` take, and their validation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from dark2onnx.base import limits
from dark2onnx.base.errors import OptionError

ForkName = Literal["alexeyab", "pjreddie", "hank-ai"]
Tune = Literal["portable", "cpu", "cuda", "tensorrt", "none"]
Precision = Literal["fp32", "fp16", "int8"]
Layout = Literal["default", "nms", "raw", "boxes-confs", "deepstream"]
InputKind = Literal["float", "uint8", "picture"]
Fit = Literal["stretch", "letterbox", "crop", "pad"]
ProviderName = Literal["cpu", "cuda", "tensorrt", "tensorrt-rtx"]
Size = tuple[int, int]  # width, height

SCORE_THRESHOLD = 0.25
LOWEST_SCORE = 0.005  # that counts towards Darknet's mAP
IOU_THRESHOLD = 0.45
MAX_DETECTIONS = 300
MAX_LOSS = 0.05
NMS_ROUNDS = 32
_CANDIDATE_CAP_ON_CPU = 8192
_CANDIDATE_CAP_ON_GPU = 2048
_TENSORRT_TOP_K = 3840
_INNER_NAME = re.compile(r"(\d+_\w+|input|output|decode|suppress)/|.*\|")


def check_choice(option: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise OptionError(f"--{option} must be one of {', '.join(get_args(choices))}, not {value!r}")


def check_fraction(option: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise OptionError(f"--{option} must be between 0 and 1, not {value!r}")


def whole_number(option: str, value: object, low: int, high: int) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,18}", text) or not low <= int(text) <= high:
        raise OptionError(f"--{option} must be a whole number from {low} to {high}, not {value!r}")
    return int(text)


def parse_size(size: object) -> Size | Literal["dynamic"] | None:
    """Read `WxH`, one side of a square, a (width, height) pair or `dynamic`."""
    if size is None:
        return None
    if isinstance(size, str) and size == "dynamic":
        return "dynamic"
    sides = re.split("[xX×]", str(size)) if isinstance(size, str | Integral) else size
    if not isinstance(sides, Sequence) or len(sides) not in (1, 2):
        raise OptionError(f"--size must be WxH, such as 608x416, or dynamic, not {size!r}")
    width, height = (whole_number("size", side, 1, limits.TENSOR_ELEMENTS) for side in (sides[0], sides[-1]))
    return width, height


@dataclass(frozen=True)
class Options:
    """What shapes the ONNX file. Stored in its metadata, so that no later command asks again."""

    tune: Tune = "portable"
    precision: Precision = "fp32"
    layout: Layout = "default"
    input: InputKind = "float"
    batch: int | Literal["dynamic"] = 1
    tap: Sequence[int] = ()
    score_threshold: float = SCORE_THRESHOLD
    iou_threshold: float = IOU_THRESHOLD
    max_detections: int = MAX_DETECTIONS
    max_candidates: int | None = None
    nms_rounds: int = NMS_ROUNDS
    input_name: str = "images"
    output_names: Sequence[str] = ()
    inline_functions: bool = False
    cpu_block: int | None = None  # floats in a vector of the CPU that `tune="cpu"` aims at

    def __post_init__(self) -> None:
        check_choice("tune", self.tune, Tune)
        check_choice("precision", self.precision, Precision)
        check_choice("layout", self.layout, Layout)
        check_choice("input", self.input, InputKind)
        check_fraction("score-threshold", self.score_threshold)
        check_fraction("iou-threshold", self.iou_threshold)
        most_candidates = _TENSORRT_TOP_K if self.tune == "tensorrt" else 32768
        default_cap = _CANDIDATE_CAP_ON_GPU if self.for_gpu else _CANDIDATE_CAP_ON_CPU
        cap = default_cap if self.max_candidates is None else self.max_candidates
        plain: dict[str, object] = {
            "batch": "dynamic" if self.batch == "dynamic" else whole_number("batch", self.batch, 1, limits.BATCH),
            "tap": tuple(sorted({whole_number("tap", layer, 0, limits.LAYERS) for layer in _items(self.tap)})),
            "score_threshold": float(self.score_threshold),
            "iou_threshold": float(self.iou_threshold),
            "max_detections": whole_number("max-detections", self.max_detections, 1, most_candidates),
            "max_candidates": whole_number("max-candidates", cap, 1, most_candidates),
            "nms_rounds": whole_number("nms-rounds", self.nms_rounds, 1, 1024),
            "output_names": tuple(_items(self.output_names)),
        }
        if self.cpu_block not in (None, 8, 16):
            raise OptionError(f"--cpu-block must be 8 (AVX2) or 16 (AVX-512), not {self.cpu_block!r}")
        plain["cpu_block"] = (self.cpu_block or _block_of_this_cpu()) if self.tune == "cpu" else None
        for field, value in plain.items():
            object.__setattr__(self, field, value)
        for name in (self.input_name, *self.output_names):
            if not isinstance(name, str) or not name.strip() or not name.isprintable() or _INNER_NAME.match(name):
                raise OptionError(
                    f"{name!r} cannot name a tensor: it is empty, unprintable or like a name inside the model"
                )

    @property
    def for_gpu(self) -> bool:
        return self.tune in ("cuda", "tensorrt")

    def thresholds(self, score: float | None, iou: float | None) -> tuple[float, float]:
        """The score and IoU thresholds to run with: the given ones if the model allows them, or else its own."""
        score = self.score_threshold if score is None else score
        iou = self.iou_threshold if iou is None else iou
        check_fraction("score-threshold", score)
        check_fraction("iou-threshold", iou)
        if self.layout == "nms" and (score < self.score_threshold or iou != self.iou_threshold):
            raise OptionError(
                f"this model's NMS keeps scores above {self.score_threshold:g} at IoU {self.iou_threshold:g}. "
                f"Convert it again with `--score-threshold {score:g} --iou-threshold {iou:g}`"
            )
        return float(score), float(iou)


def _block_of_this_cpu() -> int:
    import numpy as np  # not at the top, so that --help stays instant

    features = np.show_config("dicts")["SIMD Extensions"]
    return 16 if {"AVX512F", "X86_V4"} & {*features["baseline"], *features.get("found", ())} else 8


def _items(value: Any) -> list[Any]:
    """A list as Python or the command line gives it: a sequence, one value, or text with commas."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")] if value else []
    if value is None or isinstance(value, Real):
        return [] if value is None else [value]
    return list(value)
