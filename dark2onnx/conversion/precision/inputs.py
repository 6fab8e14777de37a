"""The inputs on which precisions are calibrated, chosen and checked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array, PathLike, Size
from dark2onnx.conversion.feeds import typical_feed
from dark2onnx.conversion.precision.likeness import in_halves, without_near_copies
from dark2onnx.inspection import summarise
from dark2onnx.ir.network import Network
from dark2onnx.model.plan import BuildPlan
from dark2onnx.vision.pictures.arrays import synthetic_picture
from dark2onnx.vision.pictures.finding import find_pictures
from dark2onnx.vision.reading import read_all
from dark2onnx.vision.resizing import as_input, prepare

Feed = Mapping[str, Array]
Item = TypeVar("Item")

# Large networks get fewer pictures and views, so that one pass over a half stays near this much arithmetic.
_BFLOPS_A_HALF = 2000
_FEWEST_IN_A_HALF = 32
_MOST_IN_A_HALF = 128
_RUNS_A_HALF = 64  # fewer pictures are made up to this with further views
_MOST_VIEWS = 8
_SHIFTS = ((0, 0), (5, 13), (18, 3), (11, 22))  # down and right, in pixels of a side of 416
_SYNTHETIC_PICTURES = 2  # the first of those that `verify` uses
_STAND_INS = 8  # synthetic pictures in place of calibration pictures


@dataclass(frozen=True)
class PictureSet:
    """Pictures at the network's size. With none, it stands for the one random input of a flat network.

    Rounding errors change completely when a picture is mirrored or moved, so each further view is a new draw of them.
    """

    pictures: Sequence[Array]
    plan: BuildPlan
    template: Feed  # gives the states of a recurrent network, and all of a flat input
    views: int = 1

    @property
    def runs(self) -> int:
        return max(len(self.pictures), 1) * self.views

    def plain(self, most: int | None = None) -> "PictureSet":
        """With no further views, and at most this many pictures, evenly spread."""
        return replace(self, pictures=_spread(self.pictures, most or len(self.pictures)), views=1)

    def feeds(self) -> Iterator[Feed]:
        """The pictures as they are come first. The last batch is filled up from the start."""
        if not self.pictures:
            yield self.template
            return
        batch = self.plan.checked_batch(None)
        for start in range(0, self.runs, batch):
            views = [self._view(number % self.runs) for number in range(start, start + batch)]
            yield {**self.template, self.plan.input_name: as_input(np.stack(views, dtype=np.float32), self.plan)}

    def _view(self, number: int) -> Array:
        view, index = divmod(number, len(self.pictures))
        planes = self.pictures[index][..., :: -1 if view % 2 else 1]
        height, width = planes.shape[1:]
        down, right = _SHIFTS[view // 2]
        margins = (0, 0), (-(-down * height // 416), 0), (-(-right * width // 416), 0)
        return np.pad(planes, margins, "edge")[:, :height, :width]


class CalibrationInputs:
    """The calibration pictures in two halves, or synthetic ones where there are none.

    Attributes:
        working: For calibrating and for choosing layers.
        held_back: Only for the final check. It is `working` again if there are not two pictures to share out.
        count: How many different pictures the halves share.
        most: How many would be read at most.
        bflops: Of one picture.
    """

    def __init__(self, network: Network, plan: BuildPlan, calibration: PathLike | None, threads: int | None) -> None:
        self._network = network
        self.bflops = max(summarise(network).bflops, 1e-3)
        half = int(np.clip(_BFLOPS_A_HALF / self.bflops, _FEWEST_IN_A_HALF, _MOST_IN_A_HALF))
        self.most = 2 * half
        drawn = []
        given = []
        if size := network.size:
            drawn = self._drawn(_SYNTHETIC_PICTURES, size)
            if calibration is not None:
                given = self._read(calibration, size, threads)
            elif plan.precision == "bf16":  # float16 is held to a tolerance, and not to a loss
                given = self._drawn(_STAND_INS, size)
        elif calibration is not None:
            raise OptionError(f"{named('calibration')} takes pictures, and this network has a flat input")
        self.count = len(given)
        self.are_synthetic = calibration is None
        self.synthetic = PictureSet(drawn, plan, typical_feed(network, plan))
        self.working = self.held_back = replace(self.synthetic, pictures=given or drawn)
        if len(given) > 1:
            working, held_back = in_halves(given)
            most_views = 1 if network.task == "features" else _MOST_VIEWS
            views = int(np.clip(min(half, _RUNS_A_HALF) // len(working), 1, most_views))
            self.working = replace(self.synthetic, pictures=working, views=views)
            self.held_back = replace(self.synthetic, pictures=held_back, views=views)

    def describe_check(self) -> str:
        if self.count < 2:
            return "the calibration picture" if self.count else "a random input"
        views = f", in {self.held_back.views} views each" if self.held_back.views > 1 else ""
        kind = "synthetic pictures" if self.are_synthetic else "pictures"
        return f"{len(self.held_back.pictures)} of {self.count} {kind}, kept out of calibrating and choosing{views}"

    def _drawn(self, count: int, size: Size) -> list[Array]:
        return [
            self._fitted(synthetic_picture(seed, size, self._network.input_shape[0]), size) for seed in range(count)
        ]

    def _read(self, source: PathLike, size: Size, threads: int | None) -> list[Array]:
        files = _spread(list(find_pictures([source])), self.most)
        frames = read_all(files, self._network.input_shape[0], lambda pixels: self._fitted(pixels, size), threads)
        frames = islice(frames, self.most)  # one file may hold many
        pictures = list({hash(planes.tobytes()): planes for planes in frames}.values())
        if self._network.task == "detect":  # a small object can be all that is new, so objects are compared later
            return pictures
        return without_near_copies(pictures)

    def _fitted(self, pixels: Array, size: Size) -> Array:
        return prepare(pixels, self._network.resize, size)[0].astype(np.float16)


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]
