"""The options of `bundle`."""

import re
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from dark2onnx.base import limits
from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.types import PathLike, SizeOption
from dark2onnx.base.values import between, file_path, fraction, input_size, one_of, switch

Target = Literal["triton", "deepstream", "frigate"]


def triton_name(option: str, name: object) -> str:
    """It becomes a folder and part of every request's URL."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII):
        raise OptionError(f"{name!r} cannot name a Triton model. Give a {option} of ASCII letters, digits, _, - and .")
    return name


def _remote_path(option: str, value: object) -> str:
    """A path on the machine that the bundle goes to."""
    text = value.as_posix() if isinstance(value, Path) else value
    if not isinstance(text, str) or not text or not text.isprintable():
        raise OptionError(f"{option} must be a path on one line, not {value!r}")
    return text


def absolute_remote_path(option: str, value: object) -> str:
    if not (text := _remote_path(option, value)).startswith("/"):
        raise OptionError(f"{option} must be an absolute path, not {value!r}")
    return text


@dataclass(frozen=True, kw_only=True)
class BundleOptions(OptionSet):
    overwrite: bool = option(
        False, switch, "Write into a folder in use, replacing only the bundle's own files.", "Options"
    )
    batch: int | None = option(
        None,
        between(1, limits.BATCH),
        "The largest batch, if it is dynamic. Default: 8 for Triton, 1 for DeepStream.",
        "Options",
    )
    name: str | None = option(None, triton_name, "The model's name. Default: that of its file.", "Triton", "NAME")
    size: SizeOption = option(
        None,
        input_size,
        "For TensorRT: the largest input, if its size is free. Default: the model's; for pictures, 2048x2048.",
        "Triton",
        "WxH",
    )
    engine_cache: PathLike | None = option(
        None,
        absolute_remote_path,
        "Where the server keeps what TensorRT has built. Default: /var/tmp.",
        "Triton",
        "PATH",
    )
    parser_library: PathLike | None = option(
        None, _remote_path, "DeepStream-Yolo's built library. Default: in the bundle's folder.", "DeepStream", "PATH"
    )
    score_threshold: float | None = option(None, fraction, "The lowest score. Default: the model's.", "DeepStream")
    iou_threshold: float | None = option(
        None, fraction, "Suppress overlaps above this. Default: the model's.", "DeepStream"
    )
    container_path: PathLike | None = option(
        None,
        absolute_remote_path,
        "Where Frigate sees the folder. Default: /config/model_cache/DIR.",
        "Frigate",
        "PATH",
    )


@dataclass(frozen=True, kw_only=True)
class BundleKeywords(BundleOptions):
    """With the two that have no default."""

    target: Target = option(MISSING, one_of(Target), "What will run the model: triton, deepstream or frigate.", None)
    output: PathLike = option(MISSING, file_path, "A new or empty folder.", None)
