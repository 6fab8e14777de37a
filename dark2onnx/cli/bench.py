"""dark2onnx bench"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.model.options.running import BenchOptions

if TYPE_CHECKING:
    from dark2onnx.runtime.benchmark import Timing

_PROFILE_ROWS = 15


@p.with_options
def command(
    models: Annotated[list[Path], Argument(metavar="MODEL.onnx...", help="Any ONNX files. Ratios are to the first.")],
    options: BenchOptions,
    json: p.Json = False,
) -> None:
    """Time one or more models side by side."""
    from dark2onnx.runtime.benchmark import bench

    timings = bench(models, **options.keywords())
    if json:
        print(out.to_json({"threads": options.threads, "rounds": options.rounds, "models": list(map(asdict, timings))}))
        return
    has_distinct_names = len({path.name for path in models}) == len(models)
    names = [path.name if has_distinct_names else str(path) for path in models]
    out.notes(dict.fromkeys(note for timing in timings for note in timing.notes))
    _show_times(names, timings)

    settings = [_setting(timing) for timing in timings]
    rounds = out.count(options.rounds, "interleaved round")
    out.say(f"\nOn {settings[0]}; {rounds}." if len(set(settings)) == 1 else f"\n{rounds}.")
    for name, timing, setting in zip(names, timings, settings, strict=True):
        facts = [f"on {setting}"] if len(set(settings)) > 1 else []
        facts += timing.features
        if timing.cpu_nodes:
            facts.append(f"left to the CPU: {', '.join(timing.cpu_nodes)}")
        if facts:
            out.say(f"{name}: {'; '.join(facts)}")
    for name, timing in zip(names, timings, strict=True):
        _show_profile(name, "layer", timing.by_layer)
        _show_profile(name, "operator", timing.by_operator)


def _setting(timing: "Timing") -> str:
    device = "" if timing.device == "CPU" else f" ({timing.device})"
    return f"{timing.provider}{device}; threads: {timing.threads or 'one per core'}"


def _show_times(names: list[str], timings: list["Timing"]) -> None:
    columns: dict[str, list[object]] = {
        "model": list(names),
        ">batch": [timing.batch for timing in timings],
        ">median ms": [f"{timing.milliseconds.median:.2f}" for timing in timings],
        ">10% to 90%": [f"{timing.milliseconds.p10:.2f}-{timing.milliseconds.p90:.2f}" for timing in timings],
        ">pictures/s": [f"{timing.pictures_per_second:,.1f}" for timing in timings],
        ">ratio": [f"{timing.ratio:.3f}" for timing in timings],
    }
    on_device = [timing.device_milliseconds for timing in timings]
    if any(on_device):
        columns[">on device ms"] = [f"{spread.median:.2f}" if spread else "" for spread in on_device]
    out.table(list(columns), zip(*columns.values(), strict=True))


def _show_profile(name: str, title: str, times: dict[str, float] | None) -> None:
    if times:
        total = sum(times.values()) or 1
        out.say(f"\n{name} by {title}", "bold")
        rows = [[part, f"{time:.3f}", f"{time / total:.1%}"] for part, time in times.items()]
        out.table([title, ">ms", ">share"], rows[:_PROFILE_ROWS])
