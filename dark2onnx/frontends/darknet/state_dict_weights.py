"""A cfg's weights from the state dict of a PyTorch port, whose keys start with `module_list` and the layer number."""

import re

import numpy as np

from dark2onnx.base.errors import SourceError
from dark2onnx.base.types import Array
from dark2onnx.frontends.darknet.weights import Role, WeightStream
from dark2onnx.frontends.torch.checkpoint import Checkpoint
from dark2onnx.frontends.torch.state_dict import StateDict, without_wrapper


def has_port_keys(checkpoint: Checkpoint) -> bool:
    return any(key.startswith("module_list.") for key in without_wrapper(checkpoint.tensors))


def has_early_keys(checkpoint: Checkpoint) -> bool:
    """The keys of ultralytics/yolov3 until mid-2019, and of eriklindernoren/PyTorch-YOLOv3, which it began as."""
    return any(re.search(r"module_list\.\d+\.conv_\d", key) for key in checkpoint.tensors)


class StateDictStream(WeightStream):
    """Finds each array by its layer and role, and not by its position."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.tensors = StateDict(checkpoint.path, without_wrapper(checkpoint.tensors), "the cfg", checkpoint.shapeless)
        self._early = has_early_keys(checkpoint)

    @property
    def is_real(self) -> bool:
        return True

    def take(self, *shape: int) -> Array:
        raise SourceError("the PyTorch ports save no weights for this kind of layer")

    def take_as(self, layer: int, role: Role, *shape: int) -> Array:
        start = f"module_list.{layer}."
        conv, norm = (f"conv_{layer}.", f"batch_norm_{layer}.") if self._early else ("Conv2d.", "BatchNorm2d.")
        if f"{start}running_var" in self.tensors.keys:  # a [BatchNorm2d] section
            norm = ""
        if role == "statistics":
            names = ("weight", "running_mean", "running_var")
            values = np.stack([self.tensors.take(start + norm + name, shape[1]) for name in names])
        else:
            keys = {"weights": conv + "weight", "bias": conv + "bias", "offset": norm + "bias", "shortcut": "w"}
            values = self.tensors.take(start + keys.get(role, role), *shape)
        self.position = self.tensors.values_taken
        return values
