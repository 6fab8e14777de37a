"""Type aliases that every layer uses."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:  # so that --help does not wait for NumPy
    Array = Any

PathLike = str | os.PathLike[str]
Size = tuple[int, int]  # width, height
SizeOption = str | int | Sequence[int] | None
