"""From a cfg and its weights to a network: settles the fork, checks the fit, then reads the values."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import DivergedError, SourceError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array, Size
from dark2onnx.frontends import unrecorded
from dark2onnx.frontends.darknet import diagnosis, forks, ports
from dark2onnx.frontends.darknet.attempt import Attempt, Cfg, build
from dark2onnx.frontends.darknet.cfg import CfgError, Fault, fingerprint, one_per_line, read_cfg, show_lines
from dark2onnx.frontends.darknet.state_dict_weights import StateDictStream, has_early_keys, has_port_keys
from dark2onnx.frontends.darknet.weights import WeightsFile, WeightStream
from dark2onnx.frontends.torch.checkpoint import Checkpoint
from dark2onnx.frontends.unrecorded import as_named
from dark2onnx.ir import ops
from dark2onnx.ir.network import Network
from dark2onnx.ir.source import Source
from dark2onnx.model.options.source import ReadingOptions

_TORCH_EPSILON = 1e-5  # PyTorch's default, which ultralytics/yolov3 kept until March 2020


@dataclass(frozen=True)
class _Reading:
    """A cfg as one fork builds it."""

    attempt: Attempt
    evidence: str  # for that fork
    digest: str | None = None  # of the weights
    notes: tuple[str, ...] = ()


def load_darknet(
    path: Path, weights: Path | Checkpoint | None, size: Size | None, options: ReadingOptions, was_converted: bool
) -> Network:
    """Without `weights`, the network holds placeholders and is only good for inspection."""
    cfg = Cfg(path, read_cfg(path), size)
    if isinstance(weights, Checkpoint):
        reading = _with_state_dict(cfg, weights, options)
    elif weights:
        reading = _with_weights_file(cfg, WeightsFile.open(weights), options, was_converted)
    elif options.fork:
        reading = _Reading(build(cfg, forks.FORKS[options.fork]), as_named("fork"))
    else:
        reading = _settle_fork(cfg, None, False)
    fork = reading.attempt.fork
    network = _accept(reading.attempt, fork_given=options.fork is not None)
    hashes = {"cfg": fingerprint(cfg.sections)} | ({"weights": reading.digest} if reading.digest else {})
    network = replace(
        network,
        source=Source("darknet", hashes, options.fork, options.allow_extra_weights),
        readings=(f"{fork.title}: {reading.evidence}",),
        notes=(*_cfg_notes(reading.attempt), *reading.notes),
    )
    is_from_torch = isinstance(weights, Checkpoint) or (weights is not None and fork.is_port)
    # WongKinYiu's ports always multiply by the class output.
    sign = unrecorded.sign_of_ignored_class(network) if is_from_torch and fork.name != forks.WONGKINYIU.name else None
    network = _with_epsilon(network, fork, options.epsilon, is_early=bool(sign) and not was_converted)
    return unrecorded.with_one_class_score(network, options, sign, was_converted)


def _how_to_choose() -> str:
    return f"pass {named('fork', 'alexeyab')}, pjreddie or hank-ai to compute what that Darknet computes."


def _with_epsilon(network: Network, fork: forks.Fork, given: float | None, is_early: bool) -> Network:
    """`is_early`: the weights show code that ignored a single class, as ultralytics/yolov3 did until March 2020."""
    if given:
        return unrecorded.with_epsilon(network, given, as_named("epsilon"))
    if fork != forks.ULTRALYTICS or not any(isinstance(node.op, ops.BatchNorm) for node in network.nodes):
        return network
    if is_early:
        evidence = "the code that ignored a single class is from before March 2020"
        return unrecorded.with_epsilon(network, _TORCH_EPSILON, evidence)
    return network.with_reading(
        f"the batch-norm epsilon is {fork.epsilon:g}, as in that code since March 2020. Nothing dates these files: "
        f"for an earlier model, pass {named('epsilon', _TORCH_EPSILON)}"
    )


def _with_weights_file(cfg: Cfg, file: WeightsFile, options: ReadingOptions, was_converted: bool) -> _Reading:
    allow_extra = options.allow_extra_weights
    if options.fork:
        origin = ports.Origin(forks.FORKS[options.fork], as_named("fork"))
    else:
        origin = ports.origin_of_weights_file(cfg, file, allow_extra, was_converted)
    if origin.fork:
        reading = _Reading(build(cfg, origin.fork), origin.evidence)
    else:
        reading = _settle_fork(cfg, file, allow_extra)
        reading = replace(reading, evidence=f"{origin.evidence}, and {reading.evidence}")
    attempt = reading.attempt
    if attempt.fork.is_port and (lost := ports.lost_in_weights_file(cfg.sections)):
        raise SourceError(
            f"{file.path} cannot hold all of this model: the PyTorch ports write only convolutions to a .weights file, "
            f"and not the weights of [{lost.name}] on line {lost.line} of {cfg.path}. Give the .pt file instead"
        )
    network = _accept(attempt, fork_given=options.fork is not None)
    if not diagnosis.fits(attempt, file, allow_extra):
        raise SourceError(diagnosis.explain_misfit(attempt, network, file))
    values, digest = file.read(attempt.fork, attempt.floats)
    _check_finite(values, network, file)
    notes = []
    if origin.doubt:
        notes.append(f"{origin.doubt}. If so, convert it again with {named('fork')}")
    if attempt.fork is forks.PJREDDIE and not options.fork and file.version == forks.ALEXEYAB_HEADER:
        other = build(cfg, forks.ALEXEYAB)
        if other.network and diagnosis.fits(other, file, allow_extra):
            conflict = f"{cfg.path} has a key that only pjreddie's Darknet knows, yet AlexeyAB's wrote {file.path}"
            if not was_converted:
                raise SourceError(f"{conflict}. Name the one that trained it: {_how_to_choose()}")
            notes.append(f"{conflict}. If that trained it, convert it again with {named('fork', 'alexeyab')}")
    if surplus := diagnosis.surplus_bytes(attempt, file):
        notes.append(f"the last {surplus:,} bytes of the weights file are not used")
    with np.errstate(all="ignore"):
        attempt = build(cfg, attempt.fork, WeightStream(values, file.transposed))
    return _Reading(attempt, reading.evidence, digest, tuple(notes))


def _with_state_dict(cfg: Cfg, checkpoint: Checkpoint, options: ReadingOptions) -> _Reading:
    if not has_port_keys(checkpoint):
        raise SourceError(
            f"{checkpoint.path} does not hold the weights of a cfg, whose keys start with module_list. "
            "If it is a whole model, give it alone, without the cfg"
        )
    if options.fork:
        fork = forks.FORKS[options.fork]
        evidence = as_named("fork")
    else:
        fork, evidence = ports.origin_of_state_dict(cfg, checkpoint)
    if has_early_keys(checkpoint):
        fork = replace(fork, epsilon=_TORCH_EPSILON)
        evidence += f". Its keys are from when the batch-norm epsilon was {_TORCH_EPSILON:g}"
    _accept(build(cfg, fork), fork_given=options.fork is not None)
    stream = StateDictStream(checkpoint)
    with np.errstate(all="ignore"):
        attempt = build(cfg, fork, stream)
    unused = stream.tensors.unused()
    digest = stream.tensors.finish("(?s).*" if options.allow_extra_weights else "")["weights"]
    notes = (f"{len(unused):,} tensors of the weights file are not used",) if unused else ()
    return _Reading(attempt, evidence, digest, notes)


def _settle_fork(cfg: Cfg, file: WeightsFile | None, allow_extra: bool) -> _Reading:
    """Which Darknet: the one that alone knows a key, else the one that alone loads the files, else by the header."""
    against_alexeyab = next(forks.signs_against(forks.ALEXEYAB, cfg.sections), None)
    against_pjreddie = next(forks.signs_against(forks.PJREDDIE, cfg.sections), None)
    if against_alexeyab and against_pjreddie:
        mixed = [
            Fault(against_alexeyab.line, f"only pjreddie knows {against_alexeyab.message}"),
            Fault(against_pjreddie.line, f"only alexeyab and hank-ai know {against_pjreddie.message}"),
        ]
        raise CfgError(cfg.path, mixed, f"The cfg mixes two forks. Remove what is not meant, or {_how_to_choose()}")
    if sign := against_alexeyab or against_pjreddie:
        fork = forks.PJREDDIE if against_alexeyab else forks.ALEXEYAB
        other = "AlexeyAB's" if against_alexeyab else "pjreddie's"
        return _Reading(build(cfg, fork), f"line {sign.line} has {sign.message}, which {other} fork does not know")
    attempts = [build(cfg, fork) for fork in (forks.ALEXEYAB, forks.PJREDDIE)]
    sound = [attempt for attempt in attempts if attempt.network]
    if attempts[0].misaligned and cfg.size and build(replace(cfg, size=None), forks.ALEXEYAB).network:
        # Only the size broke it: resampling shortcuts cannot be what the author meant.
        return _Reading(attempts[0], "it builds the cfg at its own size")
    if file:
        exact = [attempt for attempt in sound if diagnosis.fits(attempt, file, allow_extra=False)]
        loadable = exact or [attempt for attempt in sound if diagnosis.fits(attempt, file, allow_extra)]
    else:
        loadable = sound
    if len(loadable) == 2 and loadable[0].network and not (file and file.version == forks.ALEXEYAB_HEADER):
        disputes = list(forks.disputes(cfg.sections, loadable[0].network, has_weights=file is not None))
        if loadable[0].floats != loadable[1].floats and file:
            disputes.append(Fault(cfg.sections[0].line, "alexeyab and pjreddie read different amounts of the weights"))
        if disputes and not loadable[0].findings.misread:
            raise CfgError(
                cfg.path, disputes, f"Nothing in the files tells which fork trained them: {_how_to_choose()}"
            )
    if len(loadable) < 2:
        evidence = "no other Darknet loads these files"
    elif file and file.version == forks.ALEXEYAB_HEADER:
        evidence = "pjreddie's fork never writes their version, 0.2.5"
    else:
        evidence = f"nothing points to {named('fork', 'pjreddie')}, which would letterbox pictures"
    return _Reading((loadable or sound or attempts)[0], evidence)


def _accept(attempt: Attempt, fork_given: bool) -> Network:
    findings = attempt.findings
    faults = findings.faults
    doubts: list[Fault] = []
    if not fork_given:
        # A misread line can cause the faults after it, so those are not reported.
        faults, doubts = (list(filter(findings.precedes_misread, found)) for found in (faults, findings.doubts))
        doubts += findings.misread
    if attempt.network and not doubts:
        return attempt.network
    advice = [diagnosis.suggest_sizes(attempt)] if attempt.misaligned and faults else []
    if doubts and not faults:
        is_port = attempt.fork.is_port
        choice = (
            f"pass {named('fork', attempt.fork.name)} to compute what it computes." if is_port else _how_to_choose()
        )
        advice.append(f"Edit the cfg to say what is meant, or {choice}")
    overruled = findings.misread if fork_given else []  # which may be the cause
    raise CfgError(attempt.cfg.path, [*faults, *doubts, *overruled], "\n".join(filter(None, advice)))


def _check_finite(values: Array, network: Network, file: WeightsFile) -> None:
    for start in range(0, len(values), 1 << 18):
        finite = np.isfinite(values[start : start + (1 << 18)])
        if not finite.all():
            layer = diagnosis.layer_holding(network, start + int(finite.argmin()))
            raise DivergedError(
                f"{file.path} ({file.size:,} bytes) holds NaN or infinity, first in {layer}. "
                "Training diverged or the file is damaged: use an earlier checkpoint."
            )


def _cfg_notes(attempt: Attempt) -> list[str]:
    """With a fork named, its doubts are notes too."""
    lines: dict[str, list[int]] = {}
    for note in (*one_per_line([*attempt.findings.misread, *attempt.findings.doubts]), *attempt.findings.notes):
        lines.setdefault(note.message, []).append(note.line)
    return [f"{show_lines(numbers)}: {message}" for message, numbers in lines.items()]
