"""One module while it is built: its checked attributes, tensors and children."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isfinite
from typing import Any

from dark2onnx.base.errors import ShapeError, SourceError
from dark2onnx.base.types import Array
from dark2onnx.frontends.torch.checkpoint import Module
from dark2onnx.frontends.torch.inert_pickle import Record
from dark2onnx.frontends.torch.state_dict import StateDict, is_bookkeeping
from dark2onnx.ir.builder import Value, concat

Block = Callable[["Part", Value], Value]
Merge = Callable[["Part", list[Value]], Value]  # a block that reads several layers
_LARGEST_SIZE = 1 << 20
# The files in which the repositories define their blocks. A packaged copy puts its own name before them.
_STOCK_CLASS = re.compile(r"(.*\.)?(models\.(common|experimental|yolo)|utils\.activations|mish_cuda)\.\w+")


class Part:
    """A module with the means to build it.

    Args:
        module: From a pickle, or made up for a state dict.
        tensors: Of the whole network.
        blocks: How to build each class, by `class_of`.
    """

    def __init__(self, module: Module, tensors: StateDict, blocks: Mapping[str, Block]) -> None:
        self.module = module
        self.tensors = tensors
        self._blocks = blocks
        self._unused_children = dict.fromkeys(module.children)

    def _place(self) -> str:
        return f"{self.module.key or 'the model'} ({self.module.name})"

    def error(self, message: str) -> SourceError:
        return self.tensors.error(f"{self._place()} {message}")

    def modified(self, finding: str) -> SourceError:
        return self.tensors.error(
            f"this is a modified model: {self._place()} {finding}. Export it with the code that trained it"
        )

    def __call__(self, x: Value) -> Value:
        block = self._blocks.get(class_of(self.module))
        if block is None:
            raise self.modified("is not a block that dark2onnx knows")
        with self.building():
            return block(self, x)

    def chain(self, x: Value, *children: str) -> Value:
        """`x` through these children, in order."""
        for child in children:
            x = self[child](x)
        return x

    def branches(self, x: Value, *chains: str) -> Value:
        """`x` through each chain of children, such as "cv1 m", and the results joined as channels."""
        return concat([self.chain(x, *chain.split()) for chain in chains])

    @contextmanager
    def building(self) -> Iterator[None]:
        """A pickle names classes without their code, so parts left unused are the only sign that a fork changed one."""
        try:
            yield
        except ShapeError as error:
            raise self.error(f"does not fit its input: {error}") from error
        own = [name for name in self.module.tensors if not is_bookkeeping(name)]
        unused = [*self._unused_children, *(name for name in own if self.key(name) not in self.tensors.used)]
        if unused:
            raise self.modified(f"has the part '{unused[0]}', which the stock {self.module.kind} lacks")

    def has(self, child: str) -> bool:
        return child in self.module.children

    def __getitem__(self, child: str) -> "Part":
        if not self.has(child):
            raise self.modified(f"lacks the part '{child}', which the stock {self.module.kind} has")
        self._unused_children.pop(child, None)
        return Part(self.module.children[child], self.tensors, self._blocks)

    def children(self) -> list["Part"]:
        return [self[name] for name in self.module.children]

    def skip(self, *children: str) -> None:
        """Pass over those of these children that it has: they only train, or are left over from fusing."""
        for child in filter(self.has, children):
            for module in self[child].module.walk():
                self.tensors.used.update(f"{module.key}.{name}" for name in module.tensors)

    @property
    def is_fused(self) -> bool:
        """Fusing replaces `forward` with another method, which is pickled as getattr(module, "fuseforward")."""
        match self.get("forward"):
            case Record(arguments=[_, str(method)]):
                return "fuse" in method
        return False

    def key(self, tensor: str) -> str:
        return f"{self.module.key}.{tensor}"

    def take(self, tensor: str, *shape: int) -> Array:
        return self.tensors.take(self.key(tensor), *shape)

    def take_if_present(self, tensor: str, *shape: int) -> Array | None:
        return self.take(tensor, *shape) if self.key(tensor) in self.tensors.keys else None

    def get(self, attribute: str) -> Any:
        """Unchecked, and None if it is absent."""
        return self.module.attributes.get(attribute)

    def word(self, attribute: str, default: str) -> str:
        value = self.get(attribute)
        return value[:40] if isinstance(value, str) else default

    def flag(self, attribute: str) -> bool:
        if not isinstance(self.get(attribute), int):
            raise self._unusable(attribute)
        return bool(self.get(attribute))

    def number(self, attribute: str) -> float:
        value = self.get(attribute)
        if not (isinstance(value, int | float) and abs(value) < 1e30 and isfinite(value)):
            raise self._unusable(attribute)
        return float(value)

    def sizes(self, attribute: str, count: int = 2, minimum: int = 1) -> tuple[int, ...]:
        """`count` whole numbers, which PyTorch also stores as one that stands for all."""
        value = self.get(attribute)
        items = value if isinstance(value, tuple | list) else [value] * count
        if len(items) != count or not all(_is_size(item, minimum) for item in items):
            raise self._unusable(attribute)
        return tuple(map(int, items))

    def size(self, attribute: str, minimum: int = 1) -> int:
        """One whole number, or the same for both axes."""
        vertical, horizontal = self.sizes(attribute, 2, minimum)
        if vertical != horizontal:
            raise self.error(f"has another {attribute} on each axis, which is not supported")
        return vertical

    def _unusable(self, attribute: str) -> SourceError:
        return self.error(f"has no {attribute} that dark2onnx can use")


def _is_size(value: object, minimum: int) -> bool:
    return isinstance(value, int | float) and minimum <= value <= _LARGEST_SIZE and value == int(value)


def class_of(module: Module) -> str:
    """`nn.Conv2d` for PyTorch's classes and `C3` for YOLOv5's. Any other keeps its full name, and so is unknown."""
    if module.name.startswith("torch.nn."):
        return f"nn.{module.kind}"
    return module.kind if _STOCK_CLASS.fullmatch(module.name) else f"?{module.name}"
