"""The options that say what another converter's file does not record."""

from dataclasses import dataclass
from typing import Literal

from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import file_path, one_of
from dark2onnx.ir.rules import Fit

Pixels = Literal["rgb", "bgr", "rgb-255", "bgr-255"]

GROUP = "Another converter's file"


@dataclass(frozen=True, kw_only=True)
class ForeignOnlyOptions(OptionSet):
    """Those that mean nothing for a source."""

    cfg: PathLike | None = option(
        None, file_path, "Its Darknet cfg, for the resize and NMS rules and the anchors of raw heads.", GROUP, "FILE"
    )
    pixels: Pixels | None = option(
        None, one_of(Pixels), "What it takes, from 0 to 1 or to 255. Default: rgb, as in every known layout.", GROUP
    )


@dataclass(frozen=True, kw_only=True)
class ForeignOptions(ForeignOnlyOptions):
    resize: Fit | None = option(None, one_of(Fit), "How pictures were fitted to its input in training.", GROUP)
    names: PathLike | None = option(None, file_path, "A .names or .data file with its class names.", GROUP, "FILE")
