"""From a cfg and a weights file to a network: settles the fork, checks the fit, then reads the values."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import SourceError
from dark2onnx.base.types import Array, Size
from dark2onnx.frontends.darknet import diagnosis, forks
from dark2onnx.frontends.darknet.cfg import CfgError, Fault, fingerprint, read_cfg, show_lines
from dark2onnx.frontends.darknet.plan import Cfg, Plan, build
from dark2onnx.frontends.darknet.weights import WeightsFile, WeightStream
from dark2onnx.ir.network import Network
from dark2onnx.ir.source import Source
from dark2onnx.model.options.source import ForkName

_HOW_TO_CHOOSE = "pass --fork alexeyab, pjreddie or hank-ai to compute what that Darknet computes."


def load_darknet(
    path: Path, weights: Path | None, size: Size | None, fork: ForkName | None, allow_extra_weights: bool
) -> Network:
    """Without `weights`, the network holds placeholders and is only good for inspection."""
    cfg = Cfg(path, read_cfg(path), size)
    file = WeightsFile.open(weights) if weights else None
    plan = build(cfg, forks.FORKS[fork]) if fork else _settle_fork(cfg, file, allow_extra_weights)
    network = _accept(plan, fork_given=fork is not None)
    hashes = {"cfg": fingerprint(cfg.sections)}
    if file:
        if not _fits(plan, file, allow_extra_weights):
            raise SourceError(diagnosis.explain_misfit(plan, network, file))
        values, hashes["weights"] = file.read(plan.fork, plan.floats)
        _check_finite(values, network, file)
        with np.errstate(all="ignore"):
            plan = build(cfg, plan.fork, WeightStream(values, file.transposed))
        network = _accept(plan, fork_given=True)
    source = Source("darknet", hashes, fork, allow_extra_weights)
    return replace(network, source=source, notes=_notes(plan, file, fork_given=fork is not None))


def _fits(plan: Plan, file: WeightsFile, allow_extra: bool) -> bool:
    surplus = diagnosis.surplus_bytes(plan, file)
    # Four extra bytes are the mark of a longer header, which would shift every value.
    return not file.impostor and (surplus == 0 or (allow_extra and surplus > 0 and surplus != 4))


def _settle_fork(cfg: Cfg, file: WeightsFile | None, allow_extra: bool) -> Plan:
    """By what only one fork knows, then by what only one can load, then by the weights header."""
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
        exact = [plan for plan in sound if _fits(plan, file, allow_extra=False)]
        loadable = exact or [plan for plan in sound if _fits(plan, file, allow_extra)]
    else:
        loadable = sound
    if len(loadable) == 2 and loadable[0].network and not (file and file.version == forks.ALEXEYAB_HEADER):
        disputes = list(forks.disputes(cfg.sections, loadable[0].network, has_weights=file is not None))
        if loadable[0].floats != loadable[1].floats and file:
            disputes.append(Fault(cfg.sections[0].line, "alexeyab and pjreddie read different amounts of the weights"))
        if disputes:
            raise CfgError(cfg.path, disputes, f"Nothing in the files tells which fork trained them: {_HOW_TO_CHOOSE}")
    return (loadable or sound or plans)[0]


def _accept(plan: Plan, fork_given: bool) -> Network:
    doubts = [] if fork_given else plan.findings.doubts
    if plan.network and not doubts:
        return plan.network
    advice = [diagnosis.suggest_sizes(plan)] if plan.misaligned else []
    if doubts and not plan.findings.faults:
        advice.append(f"Edit the cfg to say what is meant, or {_HOW_TO_CHOOSE}")
    raise CfgError(
        plan.cfg.path, [*plan.findings.faults, *doubts, *plan.findings.notes], "\n".join(filter(None, advice))
    )


def _check_finite(values: Array, network: Network, file: WeightsFile) -> None:
    for start in range(0, len(values), 1 << 18):
        finite = np.isfinite(values[start : start + (1 << 18)])
        if not finite.all():
            layer = diagnosis.layer_holding(network, start + int(finite.argmin()))
            raise SourceError(
                f"{file.path} ({file.size:,} bytes) holds NaN or infinity, first in {layer}. "
                "Training diverged or the file is damaged: use an earlier checkpoint."
            )


def _notes(plan: Plan, file: WeightsFile | None, fork_given: bool) -> tuple[str, ...]:
    lines: dict[str, list[int]] = {}
    for note in plan.findings.notes:
        lines.setdefault(note.message, []).append(note.line)
    notes = [f"{show_lines(numbers)}: {message}" for message, numbers in lines.items()]
    if plan.fork is forks.PJREDDIE and not fork_given:
        notes.append("read as pjreddie's Darknet reads it, because the files do not suit AlexeyAB's")
        if file and file.version == forks.ALEXEYAB_HEADER:
            notes.append("yet AlexeyAB's wrote the weights (version 0.2.5). If it trained them, pass --fork alexeyab")
    if file and (surplus := diagnosis.surplus_bytes(plan, file)):
        notes.append(f"the last {surplus:,} bytes of the weights file are not used")
    return tuple(notes)
