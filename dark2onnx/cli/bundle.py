"""dark2onnx bundle"""

from pathlib import Path
from typing import Annotated

from typer import Option

from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.targets import bundle
from dark2onnx.targets.options import BundleKeywords, BundleOptions, Target

_HELP = {name: declared.help for name, declared in BundleKeywords.declarations().items()}


@p.with_options
def command(
    model: p.ModelPath,
    target: Annotated[Target, Option(metavar="NAME", help=_HELP["target"])],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help=_HELP["output"])],
    options: BundleOptions,
    json: p.Json = False,
) -> None:
    """Write a model with the labels and config that Triton, DeepStream or Frigate needs."""
    made = bundle(model, target=target, output=output, **options.keywords())
    if json:
        paths = {"folder": str(made.folder), "files": list(map(str, made.files))}
        print(out.to_json({"target": made.target, **paths, "notes": made.notes, "next_step": made.next_step}))
        return
    out.notes(made.notes)
    out.say(f"Wrote {made.folder} for {made.target}", "bold")
    for line in (*(f"  {file}" for file in made.files), f"Next: {made.next_step}"):
        out.emit(f"{out.printable(line)}\n")  # unbroken, so that it can be pasted
