"""A model with the files that a deployment target needs. Each target has a module here that gives their contents."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import takes
from dark2onnx.base.spelling import named
from dark2onnx.targets.folder import write_folder
from dark2onnx.targets.options import BundleKeywords, Target

if TYPE_CHECKING:
    from dark2onnx.model.file import Model

__all__ = ["Bundle", "Target", "bundle"]


@dataclass(frozen=True)
class Bundle:
    """What `bundle` wrote.

    Attributes:
        target: What will run the model.
        folder: Where the files are.
        files: Each file that was written.
        notes: Where the target will differ from `detect`, or could do better.
        next_step: What to do with the folder.
    """

    target: Target
    folder: Path
    files: tuple[Path, ...]
    notes: tuple[str, ...]
    next_step: str


@takes(BundleKeywords)
def bundle(model: "Model", options: BundleKeywords) -> Bundle:
    """Write a model, its labels and a config for Triton, DeepStream or Frigate. All files are written, or none.

    Args:
        model: From `convert`: a path, an `onnx.ModelProto` or its bytes.
    """
    from dark2onnx.targets.job import Job  # here, so that `--help` does not wait for onnx

    target = import_module(f"{__name__}.{options.target}")
    if unused := options.given() - {"target", "output", "overwrite", *target.OPTIONS}:
        names = ", ".join(named(name) for name in sorted(unused))
        raise OptionError(f"{named('target', options.target)} has no use for {names}")
    folder = Path(options.output)
    contents = target.contents(Job.of(model, folder), options)
    write_folder(folder, contents.files, options.overwrite, contents.model_file, contents.overriding)
    files = tuple(folder / file for file in contents.files)
    return Bundle(options.target, folder, files, tuple(contents.notes), contents.next_step)
