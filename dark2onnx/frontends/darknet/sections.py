"""Which sections each fork has, and the function that builds each."""

from collections.abc import Callable
from difflib import get_close_matches

from dark2onnx.base.spelling import named
from dark2onnx.frontends.darknet import combining, elementwise, heads, recurrent, spatial, weighted
from dark2onnx.frontends.darknet.cfg import quote
from dark2onnx.frontends.darknet.context import Context
from dark2onnx.frontends.darknet.forks import FORKS, Fork
from dark2onnx.frontends.darknet.port_sections import PORT_SECTIONS
from dark2onnx.ir.builder import Value

SECTIONS: dict[str, Callable[[Context], Value | None]] = {
    "convolutional": weighted.convolutional,
    "deconvolutional": weighted.deconvolutional,
    "connected": weighted.connected,
    "local": weighted.local,
    "batchnorm": weighted.batchnorm,
    "implicit": weighted.implicit,
    "maxpool": spatial.maxpool,
    "local_avgpool": spatial.local_avgpool,
    "avgpool": spatial.avgpool,
    "cornerpool": spatial.cornerpool,
    "upsample": spatial.upsample,
    "crop": spatial.crop,
    "reorg": spatial.reorg,
    "reorg3d": spatial.reorg3d,
    "route": combining.route,
    "shortcut": combining.shortcut,
    "scale_channels": combining.scale_channels,
    "sam": combining.sam,
    "dropout": elementwise.identity,
    "empty": elementwise.identity,
    "activation": elementwise.activation,
    "logistic": elementwise.logistic,
    "iseg": elementwise.iseg,
    "l2norm": elementwise.l2norm,
    "normalization": elementwise.normalization,
    "softmax": elementwise.softmax,
    "rnn": recurrent.rnn,
    "crnn": recurrent.crnn,
    "gru": recurrent.gru,
    "lstm": recurrent.lstm,
    "conv_lstm": recurrent.conv_lstm,
    "history": recurrent.history,
    "yolo": heads.yolo,
    "Gaussian_yolo": heads.gaussian_yolo,
    "region": heads.region,
    "detection": heads.detection,
    "cost": lambda context: None,
    "contrastive": lambda context: None,
}
_PYTORCH_SECTIONS = {
    "se": "Write it as [avgpool], two [convolutional] and [scale_channels]",
    "depthwise": "Darknet's form is [convolutional] with groups= equal to filters=",
    **dict.fromkeys(
        [
            *("deformableconvolutional", "jde", "dwt", "implicit_cat", "alternate_channels", "select_channels"),
            *(f"implicit_{kind}_2d" for kind in ("add", "mul", "cat")),
            *(f"{kind}_channels_2d" for kind in ("shift", "control", "alternate", "select")),
        ],
        "Export the model with the code that trained it",
    ),
}


def sections_of(fork: Fork) -> dict[str, Callable[[Context], Value | None]]:
    """How this fork builds each section that it has."""
    table = PORT_SECTIONS if fork.is_port else SECTIONS
    return {name: builder for name, builder in table.items() if name not in fork.missing_sections}


def why_unknown(name: str, fork: Fork) -> str:
    if owners := [other.name for other in FORKS.values() if name in sections_of(other)]:
        return f"{fork.name} has no [{name}]. It needs {' or '.join(named('fork', owner) for owner in owners)}"
    if name in _PYTORCH_SECTIONS:
        return f"[{name}] is from a PyTorch dialect of cfg, and is not supported. {_PYTORCH_SECTIONS[name]}"
    if name == "net":
        return "[net] can only be the first section"
    close = get_close_matches(name[:40].lower(), SECTIONS, 1, 0.75)
    hint = f" Was [{close[0]}] meant?" if close else ""
    return f"[{quote(name)}] is not a section of any main Darknet fork.{hint}"
