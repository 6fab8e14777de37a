"""A model with the files that a deployment target needs. Each target has a module here that plans those files."""

from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import check_choice
from dark2onnx.targets.folder import write_folder

if TYPE_CHECKING:
    from dark2onnx.model.file import Model

__all__ = ["Bundle", "Target", "bundle"]

Target = Literal["triton", "deepstream", "frigate"]


@dataclass(frozen=True)
class Bundle:
    target: Target
    folder: Path
    files: tuple[Path, ...]
    notes: tuple[str, ...]  # where the target will differ from `detect`, or could do better
    next_step: str


def bundle(
    model: "Model",
    *,
    target: Target,
    output: PathLike,
    overwrite: bool = False,
    batch: int | None = None,
    name: str | None = None,
    engine_cache: str | None = None,
    parser_library: str | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    container_path: str | None = None,
) -> Bundle:
    """Write the model, its labels and a config into `output`. The keywords are the options of `dark2onnx bundle`."""
    from dark2onnx.targets.planning import Job  # here, so that `--help` does not wait for onnx

    check_choice("target", target, Target)
    planner = import_module(f"{__name__}.{target}").plan
    choices: dict[str, Any] = {
        "batch": batch,
        "name": name,
        "engine_cache": engine_cache,
        "parser_library": parser_library,
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "container_path": container_path,
    }
    given = {key: value for key, value in choices.items() if value is not None}
    if unused := [f"--{key.replace('_', '-')}" for key in given if key not in signature(planner).parameters]:
        raise OptionError(f"--target {target} has no use for {', '.join(unused)}")
    folder = Path(output)
    plan = planner(Job.of(model, folder), **given)
    write_folder(folder, plan.files, overwrite, plan.model_file, plan.rivals)
    return Bundle(target, folder, tuple(folder / file for file in plan.files), tuple(plan.notes), plan.next_step)
