"""Whether a PyTorch port trained a cfg, and which. Where the files do not tell, the user is asked."""

from collections.abc import Sequence
from dataclasses import dataclass

from dark2onnx.base.errors import SourceError
from dark2onnx.base.spelling import named
from dark2onnx.frontends.darknet import diagnosis
from dark2onnx.frontends.darknet.attempt import Cfg, build
from dark2onnx.frontends.darknet.cfg import Section, without_comment
from dark2onnx.frontends.darknet.forks import ALEXEYAB, ULTRALYTICS, WONGKINYIU, Fork, refused_keys
from dark2onnx.frontends.darknet.reader import Findings, SectionReader
from dark2onnx.frontends.darknet.sections import SECTIONS, sections_of
from dark2onnx.frontends.darknet.state_dict_weights import has_early_keys
from dark2onnx.frontends.darknet.weights import WeightsFile
from dark2onnx.frontends.torch.checkpoint import Checkpoint

_READINGS = {
    ALEXEYAB.name: "Darknet: sizes and scale_x_y as the cfg says, epsilon 1e-5",
    ULTRALYTICS.name: "ultralytics/yolov3: sizes exp(t), no scale_x_y, epsilon 1e-4 (1e-5 before March 2020)",
    WONGKINYIU.name: "ScaledYOLOv4, YOLOR, PyTorch_YOLOv4: sizes (2σ(t))², epsilon 1e-4",
}
# The ports write only these versions. darknet53.conv.74 and yolov3.weights have the first.
_PORT_VERSIONS = ((0, 2, 0), (0, 2, 5))
_YOLOV3_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
_TINY_ANCHORS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)
_YOLOV4_ANCHORS = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
# The counts of pictures in published headers, and the classes and anchors of the files that have each.
_PUBLISHED: dict[int, set[tuple[int, tuple[float, ...]]]] = {
    32_013_312: {(80, _YOLOV3_ANCHORS), (80, _TINY_ANCHORS), (601, _YOLOV3_ANCHORS)},
    32_032_000: {(80, _YOLOV4_ANCHORS), (80, _YOLOV3_ANCHORS)},
}


@dataclass(frozen=True)
class Origin:
    """Which code trained a cfg."""

    fork: Fork | None  # None for one of the Darknets
    evidence: str
    doubt: str | None = None  # what would have been asked, had the model not been converted already


def origin_of_weights_file(cfg: Cfg, file: WeightsFile, allow_extra: bool, was_converted: bool) -> Origin:
    """A model that `was_converted` without a fork was read as Darknet's, where that fits."""
    ports = _ports_that_read(cfg.sections)
    rules_out_darknet = _rules_out_darknet(cfg.sections)
    if not ports or not (rules_out_darknet or _has_keys_that_ports_need(cfg.sections)):
        return Origin(None, "no PyTorch port reads this cfg")
    if rules_out_darknet:
        sign = "Darknet does not read its cfg"
    else:
        may_be_port, sign = _read_header(cfg.sections, file)
        if not may_be_port:
            return Origin(None, sign)
    forks = ports if rules_out_darknet else [ALEXEYAB, *ports]
    attempts = [build(cfg, fork) for fork in forks]
    fitting = [attempt.fork for attempt in attempts if attempt.network and diagnosis.fits(attempt, file, allow_extra)]
    if lost_in_weights_file(cfg.sections):
        # Only Darknet can have written all of it. As a port's, it is refused.
        return Origin(None if ALEXEYAB in fitting else ports[-1], "no PyTorch port writes all of these weights")
    if len(fitting) < 2:
        settled = (fitting or forks)[0]
        return Origin(settled if settled.is_port else None, "no other code reads this cfg with these weights")
    finding = f"{file.path} was probably written by a PyTorch port of Darknet, as {sign}"
    if was_converted and ALEXEYAB in fitting:
        return Origin(None, "the model was converted so", finding)
    raise _ask(finding, fitting)


def _read_header(sections: Sequence[Section], file: WeightsFile) -> tuple[bool, str]:
    """Whether a port may have written the file, and why. A port keeps the header of the file that it started from."""
    if file.version not in _PORT_VERSIONS:
        return False, f"the weights have version {'.'.join(map(str, file.version))}"
    if file.seen == 0:
        return True, "its header counts no training pictures"
    if file.seen not in _PUBLISHED:
        return False, f"the weights count {file.seen:,} training pictures"
    heads = (SectionReader(section, ALEXEYAB, Findings()) for section in sections if section.name == "yolo")
    found = {
        (head.integer("classes", 20), tuple(head.numbers("anchors", whole=False, ends_at_comment=True)))
        for head in heads
    }
    if found <= _PUBLISHED[file.seen]:
        return False, f"the weights count {file.seen:,} training pictures and have the heads of a published file"
    return True, f"its header counts a published file's {file.seen:,} training pictures, but it has other heads"


def origin_of_state_dict(cfg: Cfg, checkpoint: Checkpoint) -> tuple[Fork, str]:
    ports = _ports_that_read(cfg.sections)
    if ULTRALYTICS in ports and has_early_keys(checkpoint):
        return ULTRALYTICS, "the state dict has the keys of 2019"
    if WONGKINYIU in ports and "best_fitness_ap50" in checkpoint.beside:
        return WONGKINYIU, "the checkpoint has best_fitness_ap50"
    if _rules_out_darknet(cfg.sections):
        if len(ports) < 2:
            return WONGKINYIU, "no other code reads this cfg"  # if it cannot read the cfg either, it says why
    else:
        # Weights that Darknet trained are often saved as a state dict on their way to TensorRT.
        ports = [ALEXEYAB, *ports]
    raise _ask(f"{checkpoint.path} is a PyTorch state dict", ports)


def lost_in_weights_file(sections: Sequence[Section]) -> Section | None:
    """The first section whose weights the ports leave out of a .weights file, which has only their convolutions."""
    for section in sections:
        is_weighted_shortcut = section.name == "shortcut" and "weights_type" in section.entries
        if is_weighted_shortcut or section.name in ("implicit_add", "implicit_mul", "BatchNorm2d"):
            return section
    return None


def _ask(finding: str, forks: list[Fork]) -> SourceError:
    lines = [f"  {named('fork', fork.name):<19} {_READINGS[fork.name]}" for fork in forks]
    question = (
        f"{finding}. The boxes depend on the code that trained it, and nothing in the files tells which. Name it:"
    )
    return SourceError("\n".join([question, *lines]))


def _uses_silu(sections: Sequence[Section]) -> bool:
    entries = (section.entries.get("activation") for section in sections if section.name == "convolutional")
    return any(entry and without_comment(entry.text or "") == "silu" for entry in entries)


def _rules_out_darknet(sections: Sequence[Section]) -> bool:
    only_in_ports = sections_of(WONGKINYIU).keys() - SECTIONS.keys()
    return _uses_silu(sections) or any(section.name in only_in_ports for section in sections)


def _ports_that_read(sections: Sequence[Section]) -> list[Fork]:
    names = {section.name for section in sections[1:]}
    if "yolo" not in names or any(refused_keys(section) for section in sections[1:]):
        return []
    ports = [WONGKINYIU] if _uses_silu(sections) else [ULTRALYTICS, WONGKINYIU]
    return [port for port in ports if names <= sections_of(port).keys()]


def _has_keys_that_ports_need(sections: Sequence[Section]) -> bool:
    """Darknet has defaults for these. The ports have none, and stop."""
    needed = {"yolo": {"mask"}, "convolutional": {"stride", "stride_x"}}
    return all(needed[section.name] & section.entries.keys() for section in sections if section.name in needed)
