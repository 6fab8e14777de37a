"""Whether a PyTorch port trained a cfg, and which. Where the files do not tell, the user is asked."""

from collections.abc import Sequence

from dark2onnx.base.errors import SourceError
from dark2onnx.frontends.darknet import diagnosis
from dark2onnx.frontends.darknet.cfg import Section, without_comment
from dark2onnx.frontends.darknet.forks import ALEXEYAB, ULTRALYTICS, WONGKINYIU, Fork, refused_keys
from dark2onnx.frontends.darknet.plan import Cfg, build
from dark2onnx.frontends.darknet.sections import SECTIONS, sections_of
from dark2onnx.frontends.darknet.state_dict_weights import has_early_keys
from dark2onnx.frontends.darknet.weights import WeightsFile
from dark2onnx.frontends.torch.checkpoint import Checkpoint

_READINGS = {
    ALEXEYAB.name: "Darknet: sizes and scale_x_y as the cfg says, epsilon 1e-5",
    ULTRALYTICS.name: "ultralytics/yolov3: sizes exp(t), no scale_x_y, epsilon 1e-4",
    WONGKINYIU.name: "ScaledYOLOv4, YOLOR, PyTorch_YOLOv4: sizes (2σ(t))², epsilon 1e-4",
}


def port_of_weights_file(cfg: Cfg, file: WeightsFile, allow_extra: bool, was_converted: bool) -> Fork | None:
    """None for a Darknet. A model that `was_converted` without a fork was read as Darknet's, where that fits."""
    ports, rules_out_darknet = _ports_that_read(cfg.sections), _rules_out_darknet(cfg.sections)
    if not ports or not (rules_out_darknet or (file.has_port_header and _has_keys_that_ports_need(cfg.sections))):
        return None
    forks = ports if rules_out_darknet else [ALEXEYAB, *ports]
    plans = [build(cfg, fork) for fork in forks]
    fitting = [plan.fork for plan in plans if plan.network and diagnosis.fits(plan, file, allow_extra)]
    if lost_in_weights_file(cfg.sections):
        # Only Darknet can have written all of it. As a port's, it is refused.
        return None if ALEXEYAB in fitting else ports[-1]
    if was_converted and ALEXEYAB in fitting:
        return None
    if len(fitting) > 1:
        sign = "only they read its cfg" if rules_out_darknet else "its header counts no training pictures"
        raise _ask(f"{file.path} was probably written by a PyTorch port of Darknet, as {sign}", fitting)
    settled = (fitting or forks)[0]
    return settled if settled.is_port else None


def port_of_state_dict(cfg: Cfg, checkpoint: Checkpoint) -> Fork:
    ports = _ports_that_read(cfg.sections)
    if ULTRALYTICS in ports and has_early_keys(checkpoint):
        return ULTRALYTICS
    if WONGKINYIU in ports and "best_fitness_ap50" in checkpoint.beside:
        return WONGKINYIU
    if _rules_out_darknet(cfg.sections):
        if len(ports) < 2:
            return WONGKINYIU  # if it cannot read the cfg either, it says why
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
    lines = [f"  --fork {fork.name:<12} {_READINGS[fork.name]}" for fork in forks]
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
