"""What to type here in place of an option of Ultralytics or YOLOv5."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dark2onnx.base.errors import OptionError
from dark2onnx.base.files import is_file, is_folder

_OF_CONVERT = {
    "--precision fp16": ("half", "fp16"),
    "--precision int8 --calibration PICTURES": ("int8",),
    "--precision NAME": ("quantize",),
    "--batch dynamic --size dynamic": ("dynamic",),
    "--opset N": ("opset",),
    "--layout nms": ("nms",),
}
_OF_SEVERAL_COMMANDS = {
    "--size WxH": ("imgsz", "img", "img-size"),
    "--batch N": ("batch", "batch-size"),
    "--score-threshold X": ("conf", "conf-thres"),
    "--iou-threshold X": ("iou", "iou-thres"),
    "--max-detections N": ("max-det", "topk-all"),
    "--classes A,B": ("classes",),
    "--provider NAME": ("device",),
    "--threads N": ("workers",),
    "--labels DIR": ("save-txt",),
    "--every N": ("vid-stride",),
    "--output PATH": ("project", "name", "save"),
    "--overwrite": ("exist-ok",),
}
_NOT_OPTIONS = {
    "Give the path itself, with no name before it": ("weights", "model", "source", "data"),
    "Leave it out: the graph is always simplified": ("simplify",),
    "Leave it out: the format is always ONNX": ("format", "include"),
}


def hint_for(option: str, command: Any) -> str | None:
    """`command` is the one that does not know `option`."""
    name = option.lstrip("-").replace("_", "-")
    if ours := _look_up(name, _OF_CONVERT):
        return f"Use {ours}" if command.name == "convert" else f"Give {ours} to convert"
    if ours := _look_up(name, _OF_SEVERAL_COMMANDS):
        return f"Use {ours}" if any(ours.split()[0] in item.opts for item in command.params) else None
    return _look_up(name, _NOT_OPTIONS)


def _look_up(name: str, table: Mapping[str, Sequence[str]]) -> str | None:
    return next((ours for ours, theirs in table.items() if name in theirs), None)


def check_assignments(words: Sequence[str], command: Any) -> None:
    """Ultralytics' command takes `imgsz=640`, which here would be read as the name of a file."""
    takes_value = {flag for item in command.params if not getattr(item, "is_flag", True) for flag in item.opts}
    for before, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        if not equals or name.startswith("-") or before in takes_value or is_file(Path(word)) or is_folder(word):
            continue
        if hint := hint_for(name, command):
            raise OptionError(f"{word} is neither a file nor an option. {hint}")
