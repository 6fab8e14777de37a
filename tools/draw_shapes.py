"""Draw labelled pictures of coloured shapes for the detector in models/."""

import argparse
import colorsys
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

CLASS_NAMES = ("circle", "square", "triangle")
# A circle is a polygon whose corners are too many to see.
CORNER_COUNTS = (96, 4, 3)
# The fewer the corners, the smaller a polygon looks for its radius.
RADIUS_GAINS = (1.0, 1.25, 1.4)
SUPERSAMPLING = 4
MAX_ATTEMPTS = 60
# Distance in RGB bytes that keeps a shape apart from whatever lies behind it.
MIN_CONTRAST = 90.0

FloatArray = NDArray[np.float64]


class Label(NamedTuple):
    """One line of a Darknet label file: a class and its box, in fractions of the picture."""

    class_id: int
    centre_x: float
    centre_y: float
    width: float
    height: float


def colour_from_hsv(hue: float, saturation: float, value: float) -> FloatArray:
    return np.array([255 * channel for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value)])


def choose_size(rng: np.random.Generator) -> tuple[int, int]:
    while True:
        width, height = int(rng.integers(240, 641)), int(rng.integers(240, 641))
        if width != height and 0.7 <= width / height <= 1.9:
            return width, height


def draw_background(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Blend neighbouring hues along a random direction, under soft clouds."""
    is_dark = rng.random() < 0.5
    saturations, values = ((0.35, 0.85), (0.12, 0.6)) if is_dark else ((0.03, 0.45), (0.72, 1.0))
    hues = rng.random() + np.array([0, 1]) * rng.uniform(-0.3, 0.3)
    start, end = (colour_from_hsv(hue, rng.uniform(*saturations), rng.uniform(*values)) for hue in hues)

    # Enlarging a coarse grid is quick and is what makes the noise soft.
    cells = int(rng.integers(4, 20))
    rows, columns = np.meshgrid(np.linspace(-1, 1, cells), np.linspace(-1, 1, cells), indexing="ij")
    direction = rng.uniform(0, math.tau)
    blend = 0.5 + (columns * math.cos(direction) + rows * math.sin(direction)) / math.sqrt(8)
    clouds = rng.normal(0, rng.uniform(0, 30 / math.sqrt(cells)), (cells, cells, 1))
    pixels = start + blend[..., None] * (end - start) + clouds
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def make_outline(rng: np.random.Generator, class_id: int, radius: float) -> FloatArray:
    """Return the corners of a regular polygon about the origin, tilted from resting on a side or upside down."""
    corner_count = CORNER_COUNTS[class_id]
    tilt = rng.uniform(-0.5, 0.5) + math.pi * (rng.random() < 0.3)
    angles = math.pi / 2 + tilt + (np.arange(corner_count) + 0.5) * math.tau / corner_count
    corner_radius = radius * RADIUS_GAINS[class_id]
    return np.stack([corner_radius * np.cos(angles), corner_radius * np.sin(angles)], axis=1)


def choose_fill(rng: np.random.Generator, behind: Image.Image) -> FloatArray:
    """Return the colours of a shape's four corners: a gentle gradient that stands out from what it covers."""
    covered = np.asarray(behind.resize((6, 6), Image.Resampling.NEAREST), dtype=np.float64).reshape(-1, 3)
    for _ in range(MAX_ATTEMPTS):
        hue, saturation, value = rng.random(), rng.triangular(0, 0.7, 0.95), rng.triangular(0.15, 1, 1)
        lit = colour_from_hsv(hue, saturation, value)
        shaded = colour_from_hsv(hue + rng.uniform(-0.05, 0.05), saturation, 0.86 * value)
        middle = (lit + shaded) / 2
        if np.linalg.norm(covered - middle, axis=1).min() >= MIN_CONTRAST:
            break
    return np.array([[lit, middle], [middle, shaded]])


def paint_shape(rng: np.random.Generator, picture: Image.Image, outline: FloatArray) -> None:
    """Paint an anti-aliased polygon over its soft shadow."""
    shadow_blur = max(1, round(np.ptp(outline[:, 0]) / 30))
    left, top = (math.floor(edge) for edge in outline.min(axis=0))
    right, bottom = (math.ceil(edge) for edge in outline.max(axis=0))
    width, height = right - left, bottom - top

    mask = Image.new("L", (width * SUPERSAMPLING, height * SUPERSAMPLING))
    ImageDraw.Draw(mask).polygon(((outline - (left, top)) * SUPERSAMPLING).ravel().tolist(), fill=255)
    mask = mask.reduce(SUPERSAMPLING)
    corner_colours = choose_fill(rng, picture.crop((left, top, right, bottom)))
    fill = Image.fromarray(corner_colours.astype(np.uint8)).resize(mask.size, Image.Resampling.BILINEAR)

    margin = 3 * shadow_blur
    shadow = Image.new("L", (width + 2 * margin, height + 2 * margin))
    shadow.paste(int(rng.integers(0, 90)), (margin, margin), mask)
    shadow = shadow.filter(ImageFilter.GaussianBlur(shadow_blur))
    picture.paste((0, 0, 0), (left - margin + shadow_blur // 2, top - margin + shadow_blur), shadow)
    picture.paste(fill, (left, top), mask)


def draw_scene(rng: np.random.Generator, size: tuple[int, int] | None = None) -> tuple[Image.Image, list[Label]]:
    """Draw one to seven shapes on an RGB picture of the given (width, height), or of a random size.

    Every shape lies wholly inside the picture. Its box encloses all of it, also where another shape covers it.
    """
    size = size or choose_size(rng)
    picture = draw_background(rng, size)
    extent = np.array(size, dtype=np.float64)
    labels: list[Label] = []
    placed: list[tuple[FloatArray, float]] = []
    wanted = rng.integers(1, 8)
    for _ in range(MAX_ATTEMPTS):
        class_id = int(rng.integers(len(CLASS_NAMES)))
        radius = min(size) * math.exp(rng.uniform(math.log(0.07), math.log(0.21)))
        outline = make_outline(rng, class_id, radius)
        centre = rng.uniform(2 - outline.min(axis=0), extent - 2 - outline.max(axis=0))
        # Overlap is measured against the smaller shape, so that neither can hide the other.
        if any(
            np.linalg.norm(centre - other_centre) < radius + other_radius - 0.3 * min(radius, other_radius)
            for other_centre, other_radius in placed
        ):
            continue
        outline += centre
        paint_shape(rng, picture, outline)
        placed.append((centre, radius))
        low, high = outline.min(axis=0) / extent, outline.max(axis=0) / extent
        labels.append(Label(class_id, *((low + high) / 2).tolist(), *(high - low).tolist()))
        if len(labels) == wanted:
            break
    return picture, labels


def save_scene(path: Path, picture: Image.Image, labels: list[Label]) -> None:
    """Write a JPEG picture and, beside it, its Darknet label file."""
    picture.save(path, quality=92, subsampling=0)
    lines = (f"{class_id} {' '.join(f'{value:.6f}' for value in box)}\n" for class_id, *box in labels)
    path.with_suffix(".txt").write_text("".join(lines), encoding="ascii")


def write_dataset(folder: Path | str, count: int, seed: int, size: tuple[int, int] | None = None) -> list[Path]:
    """Write scene-1.jpg, scene-1.txt and so on into the folder, and return the paths of the pictures."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    paths = [Path(folder, f"scene-{number}.jpg") for number in range(1, count + 1)]
    for path in paths:
        save_scene(path, *draw_scene(rng, size))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the pictures and their label files")
    parser.add_argument("--count", type=int, default=100, help="number of pictures (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the drawing (default: %(default)s)")
    parser.add_argument("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="in pixels (default: random)")
    arguments = parser.parse_args()
    if arguments.size and min(arguments.size) < 16:
        parser.error("--size needs at least 16 pixels a side")
    paths = write_dataset(arguments.folder, arguments.count, arguments.seed, arguments.size and tuple(arguments.size))
    print(f"Wrote {len(paths)} labelled pictures to {arguments.folder}")


if __name__ == "__main__":
    main()
