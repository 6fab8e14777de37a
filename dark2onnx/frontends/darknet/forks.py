"""All that differs between Darknet's forks and its PyTorch ports, and the signs that tell them apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from dark2onnx.frontends.darknet.cfg import Fault, Section, without_comment
from dark2onnx.frontends.darknet.reader import Findings, SectionReader
from dark2onnx.frontends.torch.rules import BEST_CLASS_NMS, LETTERBOX
from dark2onnx.ir.network import Network
from dark2onnx.ir.rules import Fit, NmsRule, ResizeRule


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALEXEYAB_SECTIONS = _words(
    "local_avgpool scale_channels sam reorg3d implicit empty contrastive Gaussian_yolo conv_lstm history"
)
_PJREDDIE_SECTIONS = _words("deconvolutional l2norm logistic iseg")
_DROPPED_BY_HANK_AI = _words(
    "reorg local batchnorm crop normalization activation detection gru conv_lstm history implicit empty"
)
_ALEXEYAB_ACTIVATIONS = _words(
    "relu6 revleaky gelu swish mish hard_mish"
    " normalize_channels normalize_channels_softmax normalize_channels_softmax_maxval"
)
_ALEXEYAB_KEYS = {
    "net": _words("letter_box mosaic"),
    "convolutional": _words("dilation stride_x stride_y antialiasing share_index cbn bin_output coordconv"),
    "maxpool": _words("stride_x stride_y antialiasing maxpool_depth out_channels maxpool_zero_nonmax"),
    "route": _words("groups group_id"),
    "shortcut": _words("weights_type weights_normalization"),
    "yolo": _words("scale_x_y new_coords nms_kind beta_nms iou_loss embedding_layer"),
    "rnn": _words("logistic"),
    "crnn": _words("hidden output size stride pad padding dilation groups xnor"),
}
_PJREDDIE_KEYS = {
    "convolutional": _words("numload"),
    "shortcut": _words("alpha beta"),
    "reorg": _words("flatten extra"),
    "region": _words("background"),
    "gru": _words("tanh"),
    "crnn": _words("hidden_filters output_filters"),
}
# The ports stop at any other key outside [net].
_PORT_KEYS = _words(
    "batch_normalize filters size stride stride_x stride_y pad groups activation layers from probability atoms"
    " weights_type weights_normalization mask anchors classes num na nc scale_x_y nms_kind beta_nms jitter random"
    " ignore_thresh truth_thresh iou_thresh iou_loss iou_normalizer cls_normalizer"
)
_IGNORED_BY_PORTS = {
    **dict.fromkeys(("route", "route2", "route3"), _words("groups")),
    **dict.fromkeys(("scale_channels", "sam"), _words("activation")),
}
# route_lhalf is not among these: PyTorch_YOLOv4 had it while it still decoded boxes as ultralytics does.
_WONGKINYIU_SECTIONS = _words(
    "local_avgpool avgpool reorg empty route2 route3 scale_channels sam"
    " implicit_add implicit_mul shift_channels control_channels"
)


@dataclass(frozen=True)
class Fork:
    name: str
    title: str
    missing_sections: frozenset[str]
    ignored_keys: Mapping[str, frozenset[str]]
    missing_activations: frozenset[str] = frozenset()
    is_port: bool = False  # has the sections of port_sections.py, and takes the last of a repeated key
    # Text
    strict_text: bool = False  # strips trailing comments; refuses repeated keys, bad numbers and unknown activations
    # Weights file
    transposed_files_have_short_header: bool = False
    batchnorm_has_bias: bool = True
    gru_records: tuple[str, ...] = ("Uz", "Ur", "Uh", "Wz", "Wr", "Wh")
    lstm_records: tuple[str, ...] = ("Wf", "Wi", "Wg", "Wo", "Uf", "Ui", "Ug", "Uo")
    # Layers
    epsilon: float = 1e-5
    squares_boxes: bool = False  # in a port: sizes are (2σ(t))² and not exp(t)
    shortcut_resamples: bool = False  # one source, of any size
    shortcut_takes_raw_weights: bool = False
    rnn_has_hidden_size: bool = True
    crnn_is_always_3x3: bool = False
    xnor_padding: float = -1.0
    region: Literal["alexeyab", "pjreddie"] = "alexeyab"
    # Pictures and boxes
    detector_resize: ResizeRule = field(default_factory=ResizeRule)  # unless letter_box=1 changes its fit
    classifier_fit: Fit = "crop"
    port_nms: NmsRule = BEST_CLASS_NMS  # a Darknet reads its rule from the cfg


ALEXEYAB = Fork("alexeyab", "AlexeyAB's Darknet", _PJREDDIE_SECTIONS, _PJREDDIE_KEYS)
HANK_AI = replace(
    ALEXEYAB,
    name="hank-ai",
    title="hank-ai's Darknet",
    missing_sections=_PJREDDIE_SECTIONS | _DROPPED_BY_HANK_AI,
    strict_text=True,
    shortcut_takes_raw_weights=True,
)
PJREDDIE = Fork(
    "pjreddie",
    "pjreddie's Darknet",
    _ALEXEYAB_SECTIONS,
    _ALEXEYAB_KEYS,
    _ALEXEYAB_ACTIVATIONS,
    transposed_files_have_short_header=True,
    batchnorm_has_bias=False,
    gru_records=("Wz", "Wr", "Wh", "Uz", "Ur", "Uh"),
    lstm_records=("Wi", "Wf", "Wo", "Wg", "Ui", "Uf", "Uo", "Ug"),
    shortcut_resamples=True,
    rnn_has_hidden_size=False,
    crnn_is_always_3x3=True,
    xnor_padding=0.0,
    region="pjreddie",
    detector_resize=ResizeRule("letterbox"),
    classifier_fit="letterbox",
)
ULTRALYTICS = Fork(
    "ultralytics",
    "ultralytics/yolov3",
    _WONGKINYIU_SECTIONS,
    _IGNORED_BY_PORTS,
    _words("silu logistic"),
    is_port=True,
    epsilon=1e-4,
    detector_resize=LETTERBOX,
)
WONGKINYIU = replace(
    ULTRALYTICS,
    name="wongkinyiu",
    title="WongKinYiu's ports (wongkinyiu)",
    missing_sections=frozenset(),
    missing_activations=frozenset(),
    squares_boxes=True,
    port_nms=replace(BEST_CLASS_NMS, best_class_only=False),
)
FORKS = {fork.name: fork for fork in (ALEXEYAB, PJREDDIE, HANK_AI, ULTRALYTICS, WONGKINYIU)}
# pjreddie's fork never writes this version.
ALEXEYAB_HEADER = (0, 2, 5)


def refused_keys(section: Section) -> list[str]:
    """The keys and stray lines of a layer at which the PyTorch ports stop."""
    return [key for key, entry in section.entries.items() if key not in _PORT_KEYS or entry.text is None]


def signs_against(fork: Fork, sections: Sequence[Section]) -> Iterator[Fault]:
    """The places that use something this fork does not know."""
    for section in sections:
        options = SectionReader(section, ALEXEYAB, Findings())
        if section.name in fork.missing_sections:
            yield Fault(section.line, f"[{section.name}]")
        for key in sorted(fork.ignored_keys.get(section.name, frozenset()) & section.entries.keys()):
            yield Fault(options.line(key), f"{key}=")
        if (activation := without_comment(options.word("activation", ""))) in fork.missing_activations:
            yield Fault(options.line("activation"), f"activation={activation}")
        if (
            section.name == "shortcut"
            and fork.shortcut_resamples
            and "," in without_comment(options.word("from", "")).rstrip(",")
        ):
            yield Fault(options.line("from"), "a shortcut with several sources")
        if section.name == "rnn" and not fork.rnn_has_hidden_size:
            outputs = options.integer("output", 1)
            if options.integer("hidden", outputs) != outputs:
                yield Fault(options.line("hidden"), "hidden= other than output=")


def disputes(sections: Sequence[Section], network: Network, has_weights: bool) -> Iterator[Fault]:
    """The places where AlexeyAB's and pjreddie's forks both build a cfg, and compute different things."""
    needed = {name for node in network.nodes_for([network.output]) for name in node.inputs}
    for section, layer in zip(sections[1:], network.layers, strict=True):
        options = SectionReader(section, ALEXEYAB, Findings())
        line = section.line
        if section.name in ("gru", "lstm"):
            yield Fault(line, f"alexeyab and pjreddie store the gates of [{section.name}] in different orders")
        elif section.name == "rnn" and not options.has("hidden") and not has_weights:
            yield Fault(line, "without hidden=, alexeyab's [rnn] has 1 hidden unit and pjreddie's has output=")
        elif section.name == "crnn":
            yield Fault(line, "alexeyab and pjreddie give [crnn] different default sizes")
        elif section.name == "region":
            if not options.has("tree") and not options.flag("softmax"):
                yield Fault(line, "without softmax=1, alexeyab leaves the classes raw and pjreddie takes a sigmoid")
            if options.integer("classfix", 0) == -1:
                yield Fault(line, "with classfix=-1, alexeyab zeroes objectness under 0.5 and pjreddie does not")
            if layer.output in needed:
                yield Fault(line, "a later layer reads this one, which alexeyab and pjreddie lay out differently")
