"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dark2onnx.model.options import ForkName, ProviderName

SOURCE_PANEL = "Reading the source"
RUN_PANEL = "Running"

Source = Annotated[
    Path, Argument(help="A Darknet .cfg, a YOLOv5 .wts, or a CornerNet checkpoint (.pkl, .pt, .pth, .npz).")
]
Weights = Annotated[Path | None, Argument(help="Darknet weights. Default: the .weights file beside the cfg.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL.onnx", help="A model written by convert.")]
Size = Annotated[
    str | None,
    Option(metavar="WxH|dynamic", help="Input size. Default: the source's own.", rich_help_panel=SOURCE_PANEL),
]
Names = Annotated[
    Path | None,
    Option(help="A .names or .data file. Default: the one beside the source.", rich_help_panel=SOURCE_PANEL),
]
Fork = Annotated[
    ForkName | None,
    Option(
        help="Compute what this Darknet computes. Default: worked out from the files.", rich_help_panel=SOURCE_PANEL
    ),
]
AllowExtraWeights = Annotated[
    bool,
    Option(
        "--allow-extra-weights", help="Accept a weights file longer than the cfg needs.", rich_help_panel=SOURCE_PANEL
    ),
]
Provider = Annotated[
    ProviderName | None,
    Option(help="Run here or fail. Default: the best that works.", rich_help_panel=RUN_PANEL),
]
Threads = Annotated[int | None, Option(help="CPU threads. Default: one per core.", rich_help_panel=RUN_PANEL)]
RunBatch = Annotated[int | None, Option(help="Pictures per run, for a dynamic batch.", rich_help_panel=RUN_PANEL)]
RunSize = Annotated[
    str | None, Option(metavar="WxH", help="Input size, for a dynamic size.", rich_help_panel=RUN_PANEL)
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the pictures over a Ray cluster.", rich_help_panel=RUN_PANEL),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
