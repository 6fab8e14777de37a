"""From HDR to the ordinary pictures that models are trained on.

FFmpeg's own mapping takes seconds to start, and either clips all that is brighter than white or darkens the rest.
"""

from collections.abc import Sequence

import numpy as np
from av.video.reformatter import ColorPrimaries

from dark2onnx.base.types import Array

_WHITE_NITS = 203  # what HDR gives a white object, by ITU-R BT.2408
_GAMMA = 2.4
_CURVE_STEPS = 4095
_SAMPLED_ROWS = 64
_STRIP_PIXELS = 1 << 16  # so that the floats stay in the cache
# Linear light in each set of primaries, to BT.709's.
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_FROM_OTHERS: dict[int, list[list[float]]] = {
    ColorPrimaries.BT709: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    ColorPrimaries.SMPTE432: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)

# The transfer functions of ITU-R BT.2100, for each 10-bit level.
_SIGNAL = np.linspace(0, 1, 1024, dtype=np.float32)
_PQ_POWER = _SIGNAL ** (32 / 2523)
_PQ_NITS = 10_000 * ((_PQ_POWER - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * _PQ_POWER)) ** (8192 / 1305)
_HLG_SCENE = np.where(_SIGNAL <= 0.5, _SIGNAL**2 / 3, (np.exp((_SIGNAL - 0.55991073) / 0.17883277) + 0.28466892) / 12)


def tone_map(planes: Sequence[Array], is_hlg: bool, primaries: int) -> Array:
    """[H, W, 3] bytes from 10-bit planes of red, green and blue in PQ or HLG.

    The curve is Reinhard's, ending at the frame's own peak. So a frame with nothing brighter than white is unchanged.
    """
    to_bt709 = np.array(_FROM_OTHERS.get(primaries, _FROM_BT2020), np.float32) / _WHITE_NITS

    def light_of(area: tuple[slice, ...]) -> Array:
        """Rows of red, green and blue, in which white is 1."""
        levels = np.stack([plane[area] for plane in planes]).reshape(3, -1)
        linear = (_HLG_SCENE if is_hlg else _PQ_NITS).take(levels, mode="clip")
        if is_hlg:  # as its reference screen of 1,000 nits shows it
            linear *= 1000 * np.einsum("c,cn->n", _LUMINANCE, linear) ** 0.2
        return np.asarray(np.einsum("oc,cn->on", to_bt709, linear))

    height, width = planes[0].shape
    sampled = slice(None, None, max(1, height // _SAMPLED_ROWS))
    # A few lamps or glints may clip, so that they do not dim all the rest.
    peak = max(1.0, float(np.percentile(light_of((sampled, sampled)).max(axis=0), 99)))
    light = peak * np.linspace(0, 1, _CURVE_STEPS + 1) ** 2  # in steps that are finer in the shadows
    curve = np.rint(255 * (light * (1 + light / peak**2) / (1 + light)) ** (1 / _GAMMA)).astype(np.uint8)
    pixels = np.empty((height, width, 3), np.uint8)
    rows = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, rows):
        strip = slice(top, top + rows)
        steps = np.sqrt(light_of((strip,)).clip(0, peak)) * (_CURVE_STEPS / peak**0.5) + 0.5
        for channel, levels in enumerate(curve.take(steps.astype(np.intp), mode="clip")):
            pixels[strip, :, channel] = levels.reshape(-1, width)
    return pixels
