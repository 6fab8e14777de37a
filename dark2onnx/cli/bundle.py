"""dark2onnx bundle"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.targets import Target, bundle


def _option(panel: str, text: str, metavar: str | None = None) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel=panel)


def command(
    model: p.ModelPath,
    target: Annotated[Target, Option(help="What will run the model.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Write into a folder in use, replacing only the bundle's own files.")
    ] = False,
    batch: Annotated[
        int | None, Option(help="The largest batch, if it is dynamic. Default: 8 for Triton, 1 for DeepStream.")
    ] = None,
    name: Annotated[str | None, _option("Triton", "The model's name. Default: that of its file.")] = None,
    engine_cache: Annotated[
        str | None, _option("Triton", "Where the server keeps TensorRT engines. Default: /var/tmp.", "PATH")
    ] = None,
    parser_library: Annotated[
        str | None, _option("DeepStream", "DeepStream-Yolo's built library. Default: in the bundle's folder.", "PATH")
    ] = None,
    score_threshold: Annotated[float | None, _option("DeepStream", "The lowest score. Default: the model's.")] = None,
    iou_threshold: Annotated[
        float | None, _option("DeepStream", "Suppress overlaps above this. Default: the model's.")
    ] = None,
    container_path: Annotated[
        str | None, _option("Frigate", "Where Frigate sees the folder. Default: /config/model_cache/DIR.", "PATH")
    ] = None,
    json: p.Json = False,
) -> None:
    """Write a model with the labels and config that Triton, DeepStream or Frigate needs."""
    made = bundle(
        model,
        target=target,
        output=output,
        overwrite=overwrite,
        batch=batch,
        name=name,
        engine_cache=engine_cache,
        parser_library=parser_library,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        container_path=container_path,
    )
    if json:
        paths = {"folder": str(made.folder), "files": list(map(str, made.files))}
        print(out.to_json({"target": made.target, **paths, "notes": made.notes, "next_step": made.next_step}))
        return
    out.notes(made.notes)
    out.say(f"Wrote {made.folder} for {made.target}", "bold")
    for file in made.files:
        out.say(f"  {file}")
    out.say(f"Next: {made.next_step}")
