"""What is found in a picture."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dark2onnx.base.types import Array


@dataclass(frozen=True)
class Detection:
    class_id: int
    name: str
    score: float
    box: tuple[float, float, float, float] | None  # x1, y1, x2, y2 in the picture's pixels; None from a classifier


@dataclass(frozen=True)
class Result:
    """One picture's detections, best first. It can be indexed and iterated like a list of them."""

    path: str | None
    width: int = 0
    height: int = 0
    detections: tuple[Detection, ...] = ()
    error: str | None = None  # why the picture could not be read

    def __len__(self) -> int:
        return len(self.detections)

    def __iter__(self) -> Iterator[Detection]:
        return iter(self.detections)

    def __getitem__(self, index: int) -> Detection:
        return self.detections[index]

    def as_dict(self) -> dict[str, Any]:
        return {"path": self.path, "error": self.error} if self.error else asdict(self)

    def as_array(self) -> Array:
        """Rows of x1, y1, x2, y2, score, class."""
        rows = [(*item.box, item.score, item.class_id) for item in self.detections if item.box]
        return np.array(rows, np.float32).reshape(-1, 6)

    def as_darknet_labels(self) -> str:
        """Lines of class, centre x, centre y, width and height as fractions, clipped to the picture."""
        rows = self.as_array()
        corners = (rows[:, :4] / [self.width, self.height, self.width, self.height]).clip(0, 1)
        return "".join(
            f"{label:.0f} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
            for (x1, y1, x2, y2), label in zip(corners, rows[:, 5], strict=True)
            if x2 > x1 and y2 > y1
        )
