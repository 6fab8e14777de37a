"""From a decoded frame to the RGB bytes that a player shows on an ordinary screen."""

import threading
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, ColorTrc, VideoReformatter

from dark2onnx.base.types import Array
from dark2onnx.vision.video.tone_mapping import tone_map

_TAGS = ("colorspace", "color_trc", "color_primaries")
_UNTAGGED = 2  # in each of these
_DOLBY_VISION_MATRIX = 15
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ, as in HDR10, and HLG


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.reformatter = VideoReformatter()


_own = _PerThread()


def usual_matrix(width: int, height: int) -> Colorspace:
    """What players assume where a file does not say: BT.709 for HD, and BT.601 below it."""
    return Colorspace.ITU709 if width >= 1280 or height > 576 else Colorspace.ITU601


def tags_of(codec: av.VideoCodecContext) -> dict[str, int]:
    return {name: getattr(codec, name) for name in _TAGS}


def fill_in_tags(image: av.VideoFrame, tags: dict[str, int]) -> None:
    """Players take from the container what the codec's own headers leave open. FFmpeg's decoders may drop it."""
    for name, value in tags.items():
        if getattr(image, name) == _UNTAGGED:
            setattr(image, name, value)


def needs_dolby_vision(image: av.VideoFrame) -> bool:
    """Profile 5 has colours that only Dolby's own mapping restores. The others are also HDR10, HLG or SDR."""
    is_untagged = image.colorspace == image.color_trc == _UNTAGGED
    return image.colorspace == _DOLBY_VISION_MATRIX or (is_untagged and "DOVI_RPU_BUFFER" in image.side_data)


def to_rgb(image: av.VideoFrame) -> Array:
    """[H, W, 3] bytes. Any thread may call it."""
    is_hdr = image.color_trc in _HDR
    matrix = None
    if image.colorspace == _UNTAGGED:
        matrix = Colorspace.BT2020 if is_hdr else usual_matrix(image.width, image.height)
    pixel_format = "gbrp10le" if is_hdr else "rgb24"
    converted = _own.reformatter.reformat(image, format=pixel_format, src_colorspace=matrix, threads=1)
    if not is_hdr:
        return converted.to_ndarray()
    planes: Any = converted.planes  # PyAV 18's types do not say that a plane is a buffer
    green, blue, red = (np.frombuffer(plane, "<u2").reshape(image.height, -1)[:, : image.width] for plane in planes)
    return tone_map([red, green, blue], image.color_trc == ColorTrc.ARIB_STD_B67, image.color_primaries)
