"""Verify and time a model on every provider and precision that this machine has, in one run. WebGPU comes first.

    python tools/check_providers.py yolov4.cfg --calibration pictures/ --peer other.onnx --batch 1 16

Ratios are host to host, against the peer's file (or else our plain float32 graph) as its users would run it: in a
default session of ONNX Runtime, on CUDA where the provider is NVIDIA's.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx

import dark2onnx
from dark2onnx.model.file import read_model
from dark2onnx.model.precisions import PRECISIONS
from dark2onnx.runtime.interface import Provider
from dark2onnx.runtime.nvidia.driver import CUDA
from dark2onnx.runtime.nvidia.executor import NvidiaProvider
from dark2onnx.runtime.ort import onnxruntime
from dark2onnx.runtime.providers import all_providers
from dark2onnx.runtime.session import Session
from dark2onnx.runtime.timing import interleave


def baseline_run(
    model: onnx.ModelProto, provider: Provider, device: int | None, images: np.ndarray
) -> Callable[[], object]:
    if not isinstance(provider, NvidiaProvider):
        session = Session(model, provider.name, device=device)
        return partial(session.run, {session.inputs[0].name: images})
    default = onnxruntime().InferenceSession(model.SerializeToString(), providers=[(CUDA, {"device_id": device})])
    if default.get_providers()[0] != CUDA:
        raise dark2onnx.Dark2OnnxError("the baseline did not start on CUDA")
    return partial(default.run, None, {default.get_inputs()[0].name: images})


def check(args: argparse.Namespace, network: dark2onnx.Network, provider: Provider, precision: str, batch: int) -> bool:
    device = args.device if provider.is_gpu else None
    calibration = args.calibration if PRECISIONS[precision].is_reduced else None
    model = dark2onnx.convert(network, tune=provider.tune, precision=precision, batch=batch, calibration=calibration)
    report = dark2onnx.verify(model, network, provider=provider.name, device=device)
    session = Session(model, provider.name, device=device)
    baseline = read_model(args.peer) if args.peer else dark2onnx.convert(network, tune="none", batch=batch)
    feed = {"images": np.random.default_rng(0).random((batch, *network.input_shape), np.float32)}
    actions = [baseline_run(baseline, provider, device, feed["images"]), partial(session.run, feed)]
    times = interleave(actions, args.rounds)
    on_device = [session.seconds_on_device(feed) for _ in range(args.rounds)]

    facts = ["passed" if report.passed else "FAILED", f"error {max(report.errors.values()):.1e}"]
    facts += [f"{np.median(times[:, 1]) * 1000:.2f} ms", f"ratio {np.median(times[:, 1] / times[:, 0]):.2f}"]
    if None not in on_device:
        facts.append(f"{np.median(on_device) * 1000:.2f} ms on the device")
    if session.cpu_nodes():
        facts.append(f"on the CPU: {session.cpu_nodes()}")
    print(", ".join([*facts, *session.features, *session.notes]))
    return report.passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--calibration", type=Path, help="pictures; without them INT8 is left out")
    parser.add_argument("--peer", type=Path, help="a float32 file that takes every batch given")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    network, all_passed = dark2onnx.load(args.source), True
    print(f"ONNX Runtime {onnxruntime().__version__}")
    for provider in sorted(all_providers(), key=lambda item: (not item.is_gpu, isinstance(item, NvidiaProvider))):
        if missing := provider.missing(args.device):
            print(f"{provider.name}: not run. Missing: {'; '.join(missing)}")
            continue
        print(f"{provider.name}: on {provider.device_name(args.device)}")
        precisions = [
            name
            for name, precision in PRECISIONS.items()
            if provider.computes_in(name) and (args.calibration or not precision.is_quantised)
        ]
        for precision, batch in product(precisions, args.batch):
            print(f"  {precision}, batch {batch}: ", end="", flush=True)
            try:
                all_passed &= check(args, network, provider, precision, batch)
            except dark2onnx.Dark2OnnxError as error:
                print(f"FAILED: {error}")
                all_passed = False
    sys.exit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
