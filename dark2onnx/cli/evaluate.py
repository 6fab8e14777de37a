"""dark2onnx eval"""

import gc
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dark2onnx.accuracy.options import FILES, EvalOptions
from dark2onnx.base.errors import OptionError
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.cli.evaluate_report import json_document, print_comparison

_DECLARED = EvalOptions.declarations()


@p.with_options
def command(
    options: EvalOptions,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="MODEL... DATASET",
            help="A MODEL is an .onnx file, a source such as a cfg or a .pt, or a folder of them. DATASET is a .data "
            "file, a data.yaml, a folder or list file of pictures with Darknet labels, or COCO annotations.",
        ),
    ],
    weights: Annotated[
        list[Path] | None, Option(metavar="PATH", help=_DECLARED["weights"].help, rich_help_panel=FILES)
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help=_DECLARED["output"].help, rich_help_panel=FILES)
    ] = None,
    json: p.Json = False,
) -> None:
    """Measure accuracy as Darknet does, and find the best of several models or checkpoints."""
    from dark2onnx.detection.evaluation import compare_models

    gc.freeze()  # or the collector walks all that was imported, between checkpoints and again at exit
    if len(paths) == 1 and weights:  # as in YOLOv5's val.py
        paths, weights = [*weights, *paths], None
    models, dataset = _models_and_dataset(paths)
    options = replace(options, weights=weights or (), output=output, progress=out.progress)
    comparison = compare_models(models, dataset, **options.keywords())
    if json:
        print(out.to_json(json_document(comparison)))
    else:
        print_comparison(comparison)


def _models_and_dataset(paths: list[Path]) -> tuple[list[Path], Path]:
    """The dataset comes last. But Darknet puts its .data file first, and `--weights *.weights` adds files after it."""
    from dark2onnx.accuracy.contenders import is_weights

    others = [
        index
        for index, path in enumerate(paths)
        if path.suffix.lower() not in (".onnx", ".cfg") and not is_weights(path)
    ]
    if not others or len(paths) < 2:
        raise OptionError("eval takes one or more models, and then the dataset")
    place = 0 if paths[0].suffix.lower() in (".data", ".yaml", ".yml") else others[-1]
    return [*paths[:place], *paths[place + 1 :]], paths[place]
