"""Holds --max-loss against pictures that convert never saw, through Detector, on the provider that each file is for.

    python tools/check_max_loss.py CALIBRATION_PICTURES NEW_PICTURES SOURCE... [--subset N --seed S]

Exits with 1 if a file that was written loses more than the limit.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import dark2onnx
from dark2onnx.vision.boxes import iou

FORMS = [("int8", "cpu"), ("int8", "openvino"), ("bf16", "openvino")]
LIMIT = 0.05


def answers(model: onnx.ModelProto, provider: str, pictures: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each picture: its detections, and every box that could match one. Rows are box, score and class."""
    detector = dark2onnx.Detector(model, provider=provider, threads=1)
    found = detector.detect(pictures)
    candidates = detector.detect(pictures, score_threshold=0.15, iou_threshold=1)
    return [(one.as_array(), other.as_array()) for one, other in zip(found, candidates, strict=True)]


def count_unmatched(rows: np.ndarray, others: np.ndarray) -> int:
    is_alike = (rows[:, 5:] == others[:, 5]) & (np.abs(rows[:, 4:5] - others[:, 4]) <= 0.1)
    return int((~(is_alike & (iou(rows[:, :4], others[:, :4]) > 0.5)).any(axis=1)).sum())


def holds(source: Path, calibration: Path, pictures: Path) -> bool:
    network = dark2onnx.load(source)
    exact = answers(dark2onnx.convert(network), "cpu", pictures)
    shares = [0.0]
    for precision, provider in FORMS:
        label = f"{source.parent.name:28} {precision} {provider:9}"
        try:
            made = dark2onnx.build(network, precision=precision, provider=provider, calibration=calibration, threads=1)
        except dark2onnx.AccuracyError as error:
            print(label, "refused:", error, flush=True)
            continue
        pairs = list(zip(exact, answers(made.model, provider, pictures), strict=True))
        lost = sum(count_unmatched(want[0], got[1]) + count_unmatched(got[0], want[1]) for want, got in pairs)
        total = sum(len(want[0]) + len(got[0]) for want, got in pairs)
        shares.append(lost / max(total, 1))
        facts = f"{made.findings[precision]}; held back {made.loss:.1%}; {made.findings['speed'][:4]} of the time"
        print(label, f"new {shares[-1]:.1%} ({lost} of {total}); {facts}", flush=True)
    return max(shares) <= LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--subset", type=int, help="calibrate on this many pictures, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    files = sorted(arguments.calibration.absolute().glob("*.jpg"))
    files = random.Random(arguments.seed).sample(files, arguments.subset) if arguments.subset else files
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "calibration.txt")
        listing.write_text("".join(f"{file}\n" for file in files), encoding="utf-8")
        results = [holds(source, listing, arguments.pictures) for source in arguments.sources]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
