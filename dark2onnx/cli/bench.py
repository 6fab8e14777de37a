"""dark2onnx bench"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.model.options.running import RunOptions, ShapeOptions

if TYPE_CHECKING:
    from dark2onnx.runtime.benchmark import Timing

_PROFILE_ROWS = 15


@p.with_options
def command(
    running: RunOptions,
    shapes: ShapeOptions,
    models: Annotated[list[Path], Argument(metavar="MODEL.onnx...", help="Any ONNX files. Ratios are to the first.")],
    rounds: Annotated[int, Option(help="Timed turns for each model, after a warm-up.")] = 20,
    profile: Annotated[bool, Option("--profile", help="Also show the time by source layer and by operator.")] = False,
    json: p.Json = False,
) -> None:
    """Time one or more models side by side."""
    from dark2onnx.runtime.benchmark import bench

    timings = bench(models, **running.keywords(), **shapes.keywords(), rounds=rounds, profile=profile)
    if json:
        print(
            out.to_json(
                {"threads": running.threads, "rounds": rounds, "models": [asdict(timing) for timing in timings]}
            )
        )
        return
    on_gpu = timings[0].device_milliseconds is not None
    columns = ["model", ">batch", ">median ms", ">10% to 90%", *[">on device ms"] * on_gpu, ">pictures/s", ">ratio"]
    out.table(columns, map(_row, timings))
    out.say(f"\nOn {timings[0].provider}; threads: {running.threads or 'one per core'}; {rounds} interleaved rounds.")
    for timing in timings:
        if on_gpu:
            out.say(
                f"{timing.model}: {', '.join(timing.features)}; on the CPU: {', '.join(timing.cpu_nodes) or 'no nodes'}"
            )
        for title, times in (("layer", timing.by_layer), ("operator", timing.by_operator)):
            if times:
                total = sum(times.values())
                out.say(f"\n{timing.model} by {title}", "bold")
                rows = [[name, f"{time:.3f}", f"{time / total:.1%}"] for name, time in times.items()]
                out.table([title, ">ms", ">share"], rows[:_PROFILE_ROWS])


def _row(timing: "Timing") -> list[object]:
    host, device = timing.milliseconds, timing.device_milliseconds
    times = [f"{host.median:.2f}", f"{host.p10:.2f} to {host.p90:.2f}", *([f"{device.median:.2f}"] if device else [])]
    return [timing.model, timing.batch, *times, f"{timing.pictures_per_second:,.1f}", f"{timing.ratio:.3f}"]
