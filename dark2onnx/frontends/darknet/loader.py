"""From a cfg and its weights to a network: settles the fork, checks the fit, then reads the values."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import DivergedError, SourceError
from dark2onnx.base.types import Array, Size
from dark2onnx.frontends.darknet import diagnosis, forks, ports
from dark2onnx.frontends.darknet.cfg import CfgError, Fault, fingerprint, one_per_line, read_cfg, show_lines
from dark2onnx.frontends.darknet.plan import Cfg, Plan, build
from dark2onnx.frontends.darknet.state_dict_weights import StateDictStream, has_early_keys, has_port_keys
from dark2onnx.frontends.darknet.weights import WeightsFile, WeightStream
from dark2onnx.frontends.torch.checkpoint import Checkpoint
from dark2onnx.ir.network import Network
from dark2onnx.ir.source import Source
from dark2onnx.model.options.source import ReadingOptions

_HOW_TO_CHOOSE = "pass --fork alexeyab, pjreddie or hank-ai to compute what that Darknet computes."


def load_darknet(
    path: Path, weights: Path | Checkpoint | None, size: Size | None, options: ReadingOptions, was_converted: bool
) -> Network:
    """Without `weights`, the network holds placeholders and is only good for inspection."""
    cfg = Cfg(path, read_cfg(path), size)
    if isinstance(weights, Checkpoint):
        plan, digest, notes = _with_state_dict(cfg, weights, options)
    elif weights:
        plan, digest, notes = _with_weights_file(cfg, WeightsFile.open(weights), options, was_converted)
    else:
        plan = build(cfg, forks.FORKS[options.fork]) if options.fork else _settle_fork(cfg, None, False)
        digest, notes = None, []
    network = _accept(plan, fork_given=options.fork is not None)
    hashes = {"cfg": fingerprint(cfg.sections)} | ({"weights": digest} if digest else {})
    source = Source("darknet", hashes, options.fork, options.allow_extra_weights)
    return replace(network, source=source, notes=(*_cfg_notes(plan, options.fork is not None), *notes))


def _with_weights_file(
    cfg: Cfg, file: WeightsFile, options: ReadingOptions, was_converted: bool
) -> tuple[Plan, str, list[str]]:
    """The plan with its values, their hash, and notes."""
    allow_extra = options.allow_extra_weights
    if options.fork:
        plan = build(cfg, forks.FORKS[options.fork])
    elif port := ports.port_of_weights_file(cfg, file, allow_extra, was_converted):
        plan = build(cfg, port)
    else:
        plan = _settle_fork(cfg, file, allow_extra)
    if plan.fork.is_port and (lost := ports.lost_in_weights_file(cfg.sections)):
        raise SourceError(
            f"{file.path} cannot hold all of this model: the PyTorch ports write only convolutions to a .weights file, "
            f"and not the weights of [{lost.name}] on line {lost.line} of {cfg.path}. Give the .pt file instead"
        )
    network = _accept(plan, fork_given=options.fork is not None)
    if not diagnosis.fits(plan, file, allow_extra):
        raise SourceError(diagnosis.explain_misfit(plan, network, file))
    values, digest = file.read(plan.fork, plan.floats)
    _check_finite(values, network, file)
    notes = []
    if plan.fork is forks.PJREDDIE and not options.fork and file.version == forks.ALEXEYAB_HEADER:
        notes.append("yet AlexeyAB's wrote the weights (version 0.2.5). If it trained them, pass --fork alexeyab")
    if surplus := diagnosis.surplus_bytes(plan, file):
        notes.append(f"the last {surplus:,} bytes of the weights file are not used")
    with np.errstate(all="ignore"):
        return build(cfg, plan.fork, WeightStream(values, file.transposed)), digest, notes


def _with_state_dict(cfg: Cfg, checkpoint: Checkpoint, options: ReadingOptions) -> tuple[Plan, str, list[str]]:
    if not has_port_keys(checkpoint):
        raise SourceError(
            f"{checkpoint.path} does not hold the weights of a cfg, whose keys start with module_list. "
            "If it is a YOLOv5 or a CornerNet, give it alone, without the cfg"
        )
    fork = forks.FORKS[options.fork] if options.fork else ports.port_of_state_dict(cfg, checkpoint)
    if has_early_keys(checkpoint):  # from before the ports left PyTorch's default
        fork = replace(fork, epsilon=1e-5)
    _accept(build(cfg, fork), fork_given=options.fork is not None)
    stream = StateDictStream(checkpoint)
    with np.errstate(all="ignore"):
        plan = build(cfg, fork, stream)
    unused = stream.tensors.unused()
    digest = stream.tensors.finish("(?s).*" if options.allow_extra_weights else "")["weights"]
    return plan, digest, [f"{len(unused):,} tensors of the weights file are not used"] if unused else []


def _settle_fork(cfg: Cfg, file: WeightsFile | None, allow_extra: bool) -> Plan:
    """Among the Darknets: by what only one knows, then by what only one can load, then by the weights header."""
    against_alexeyab = next(forks.signs_against(forks.ALEXEYAB, cfg.sections), None)
    against_pjreddie = next(forks.signs_against(forks.PJREDDIE, cfg.sections), None)
    if against_alexeyab and against_pjreddie:
        mixed = [
            Fault(against_alexeyab.line, f"only pjreddie knows {against_alexeyab.message}"),
            Fault(against_pjreddie.line, f"only alexeyab and hank-ai know {against_pjreddie.message}"),
        ]
        raise CfgError(cfg.path, mixed, f"The cfg mixes two forks. Remove what is not meant, or {_HOW_TO_CHOOSE}")
    if against_alexeyab or against_pjreddie:
        return build(cfg, forks.PJREDDIE if against_alexeyab else forks.ALEXEYAB)
    plans = [build(cfg, fork) for fork in (forks.ALEXEYAB, forks.PJREDDIE)]
    sound = [plan for plan in plans if plan.network]
    if plans[0].misaligned and cfg.size and build(replace(cfg, size=None), forks.ALEXEYAB).network:
        return plans[0]  # only --size broke it: resampling shortcuts cannot be what the author meant
    if file:
        exact = [plan for plan in sound if diagnosis.fits(plan, file, allow_extra=False)]
        loadable = exact or [plan for plan in sound if diagnosis.fits(plan, file, allow_extra)]
    else:
        loadable = sound
    if len(loadable) == 2 and loadable[0].network and not (file and file.version == forks.ALEXEYAB_HEADER):
        disputes = list(forks.disputes(cfg.sections, loadable[0].network, has_weights=file is not None))
        if loadable[0].floats != loadable[1].floats and file:
            disputes.append(Fault(cfg.sections[0].line, "alexeyab and pjreddie read different amounts of the weights"))
        if disputes and not loadable[0].findings.misread:
            raise CfgError(cfg.path, disputes, f"Nothing in the files tells which fork trained them: {_HOW_TO_CHOOSE}")
    return (loadable or sound or plans)[0]


def _accept(plan: Plan, fork_given: bool) -> Network:
    findings = plan.findings
    faults, doubts = findings.faults, []
    if not fork_given:
        # Whatever else is wrong from a misread line's section on may only follow from it.
        faults, doubts = (list(filter(findings.precedes_misread, found)) for found in (faults, findings.doubts))
        doubts += findings.misread
    if plan.network and not doubts:
        return plan.network
    advice = [diagnosis.suggest_sizes(plan)] if plan.misaligned and faults else []
    if doubts and not faults:
        choice = f"pass --fork {plan.fork.name} to compute what it computes." if plan.fork.is_port else _HOW_TO_CHOOSE
        advice.append(f"Edit the cfg to say what is meant, or {choice}")
    overruled = findings.misread if fork_given else []  # which may be the cause
    raise CfgError(plan.cfg.path, [*faults, *doubts, *overruled], "\n".join(filter(None, advice)))


def _check_finite(values: Array, network: Network, file: WeightsFile) -> None:
    for start in range(0, len(values), 1 << 18):
        finite = np.isfinite(values[start : start + (1 << 18)])
        if not finite.all():
            layer = diagnosis.layer_holding(network, start + int(finite.argmin()))
            raise DivergedError(
                f"{file.path} ({file.size:,} bytes) holds NaN or infinity, first in {layer}. "
                "Training diverged or the file is damaged: use an earlier checkpoint."
            )


def _cfg_notes(plan: Plan, fork_given: bool) -> list[str]:
    """Among them the doubts that a named fork overruled."""
    lines: dict[str, list[int]] = {}
    for note in (*one_per_line([*plan.findings.misread, *plan.findings.doubts]), *plan.findings.notes):
        lines.setdefault(note.message, []).append(note.line)
    notes = [f"{show_lines(numbers)}: {message}" for message, numbers in lines.items()]
    if plan.fork.name != forks.ALEXEYAB.name and not fork_given:
        notes.append(f"read as --fork {plan.fork.name} reads it, because the files do not suit AlexeyAB's Darknet")
    return notes
