"""Verify and time a model on every provider and precision that this machine has, in one run.

    python tools/check_providers.py yolov4.cfg --calibration pictures/ --peer other.onnx --batch 1 16

Ratios are host to host, against the peer's file (or else our plain float32 graph) in a default session.
"""

import argparse
import sys
from functools import partial
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np

import dark2onnx
from dark2onnx.model.file import read_model
from dark2onnx.model.options.running import ProviderName
from dark2onnx.runtime import providers
from dark2onnx.runtime.benchmark import interleave
from dark2onnx.runtime.session import Session


def check(args: argparse.Namespace, network: dark2onnx.Network, provider: str, precision: str, batch: int) -> bool:
    options = {"tune": provider.removesuffix("-rtx"), "precision": precision, "batch": batch}
    model = dark2onnx.convert(network, calibration=args.calibration if precision != "fp32" else None, **options)
    report, session = dark2onnx.verify(model, network, provider=provider), Session(model, provider)
    baseline = read_model(args.peer) if args.peer else dark2onnx.convert(network, tune="none", batch=batch)
    device = providers.RUNTIME_NAMES["cpu" if provider == "cpu" else "cuda"]
    default = providers.onnxruntime().InferenceSession(baseline.SerializeToString(), providers=[device])
    if default.get_providers()[0] != device:
        raise dark2onnx.Dark2OnnxError(f"the baseline did not start on {device}")
    images = np.random.default_rng(0).random((batch, *network.input_shape), np.float32)
    actions = [
        partial(default.run, None, {default.get_inputs()[0].name: images}),
        partial(session.run, {"images": images}),
    ]
    times = interleave(actions + [session.rerun_on_device] * (provider != "cpu"), args.rounds)
    host, *on_device = np.median(times[:, 1:], axis=0) * 1000
    print(
        f"{'passed' if report.passed else 'FAILED'}, error {max(report.errors.values()):.1e}, {host:.2f} ms",
        *(f"({time:.2f} on the device)" for time in on_device),
        f"ratio {np.median(times[:, 1] / times[:, 0]):.2f}",
        session.features,
        f"on the CPU: {session.cpu_nodes()}" * (provider != "cpu"),
    )
    return report.passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--calibration", type=Path, help="pictures; without them INT8 is left out")
    parser.add_argument("--peer", type=Path, help="a float32 file that takes every batch given")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    network, all_passed = dark2onnx.load(args.source), True
    print(f"ONNX Runtime {providers.onnxruntime().__version__}, GPU: {providers.gpu_identity()}")
    for provider in get_args(ProviderName):
        if missing := providers.missing_for(provider):
            print(f"{provider}: not run. Missing: {'; '.join(missing)}")
            continue
        precisions = ["fp32", "fp16", *["int8"] * bool(args.calibration and provider != "cuda")]
        for precision, batch in product(precisions, args.batch):
            print(f"{provider} {precision} batch {batch}: ", end="", flush=True)
            try:
                all_passed &= check(args, network, provider, precision, batch)
            except dark2onnx.Dark2OnnxError as error:
                print(f"FAILED: {error}")
                all_passed = False
    sys.exit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
