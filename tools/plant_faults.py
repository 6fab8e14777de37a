"""Plants faults in trained models, and finds the smallest of each kind that `verify` always catches.

    python tools/plant_faults.py CALIBRATION_PICTURES MODEL.cfg... [--trials N]

A model is converted once, and the fault goes into the network that it is verified against. `verify` sees the same
difference either way, and neither the hashes nor the metadata give it away.
"""

import argparse
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import dark2onnx
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT, Network, Node
from dark2onnx.model.plan import BuildPlan
from dark2onnx.oracle.evaluation import compute
from dark2onnx.verification.feeds import make_feeds

# The options of convert, and the provider on which the right model must pass.
FORMS: dict[str, tuple[dict[str, Any], Any]] = {
    "float32": ({}, "cpu"),
    "float16": ({"precision": "fp16"}, "cpu"),
    "bfloat16": ({"precision": "bf16"}, "openvino"),
    "INT8": ({"precision": "int8"}, "cpu"),
    "INT8 for OpenVINO": ({"precision": "int8", "provider": "openvino"}, "openvino"),
    "INT8 for TensorRT": ({"precision": "int8", "tune": "tensorrt"}, "cpu"),
}
SIZES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)

Edits = dict[str, ops.Op]  # by the value that a node computes
Plant = Callable[[Network, np.random.Generator, float], Edits]


class NoPlaceError(Exception):
    pass


def _pick(network: Network, rng: np.random.Generator, wanted: Callable[[Any], bool]) -> Any:
    nodes = [node for node in network.nodes_for([network.output]) if wanted(node.op)]
    if not nodes:
        raise NoPlaceError("this network has no place for the fault")
    return nodes[rng.integers(len(nodes))]


def _conv(network: Network, rng: np.random.Generator) -> Any:
    return _pick(network, rng, lambda op: isinstance(op, ops.Conv))


def _norm_after(network: Network, conv: Node) -> Any:
    norms = (node for node in network.nodes if isinstance(node.op, ops.BatchNorm) and conv.output in node.inputs)
    return next(norms, None)


def scaled(network: Network, rng: np.random.Generator, size: float) -> Edits:
    conv = _conv(network, rng)
    return {conv.output: replace(conv.op, weights=conv.op.weights * np.float32(1 + size))}


def zeroed(network: Network, rng: np.random.Generator, _: float) -> Edits:
    return scaled(network, rng, -1)


def swapped(network: Network, rng: np.random.Generator, _: float) -> Edits:
    """Two layers of one shape change places, or else the two halves of one layer's filters."""
    first = _conv(network, rng)
    convs = (node for node in network.nodes if isinstance(node.op, ops.Conv) and node is not first)
    second: Any = next((node for node in convs if node.op.weights.shape == first.op.weights.shape), None)
    if second is None:
        return {first.output: replace(first.op, weights=np.roll(first.op.weights, len(first.op.weights) // 2, axis=0))}
    return {
        first.output: replace(first.op, weights=second.op.weights),
        second.output: replace(second.op, weights=first.op.weights),
    }


def bias(network: Network, rng: np.random.Generator, size: float) -> Edits:
    """Each of a layer's biases moves up or down by a share of the RMS of its sums."""
    conv = _conv(network, rng)
    node = _norm_after(network, conv) or conv
    images = next(make_feeds(network, BuildPlan()))["images"]
    sums = compute(network, {INPUT: images}, [node.output])[node.output]
    shift = size * np.sqrt(np.square(sums).mean()) * rng.choice([-1, 1], sums.shape[1])
    before = 0 if node.op.bias is None else node.op.bias
    return {node.output: replace(node.op, bias=(before + shift).astype(np.float32))}


def slope(network: Network, rng: np.random.Generator, size: float) -> Edits:
    """A leaky ReLU's slope grows by a share of itself."""
    node = _pick(network, rng, lambda op: isinstance(op, ops.Unary) and op.kind == "leaky")
    return {node.output: ops.Unary("leaky", (node.op.parameters[0] * (1 + size),))}


def anchor(network: Network, rng: np.random.Generator, size: float) -> Edits:
    node = _pick(network, rng, lambda op: isinstance(op, ops.PlaceBoxes))
    anchors = np.array(node.op.anchors)
    anchors[rng.integers(len(anchors)), rng.integers(2)] *= 1 + size
    return {node.output: replace(node.op, anchors=tuple(map(tuple, anchors.tolist())))}


def scale_x_y(network: Network, rng: np.random.Generator, size: float) -> Edits:
    node = _pick(network, rng, lambda op: isinstance(op, ops.PlaceBoxes))
    return {node.output: replace(node.op, gain=node.op.gain * (1 + size))}


FAULTS: dict[str, Plant] = {
    plant.__name__: plant for plant in (scaled, zeroed, swapped, bias, slope, anchor, scale_x_y)
}


def convert(network: Network, form: str, calibration: Path) -> onnx.ModelProto:
    """With every layer at the form's precision."""
    options = FORMS[form][0]
    return dark2onnx.convert(network, **options, **({"calibration": calibration, "max_loss": 1} if options else {}))


def is_caught(model: onnx.ModelProto, network: Network, fault: str, size: float, seed: int) -> bool:
    edits = FAULTS[fault](network, np.random.default_rng(seed), size)
    nodes = tuple(replace(node, op=edits.get(node.output, node.op)) for node in network.nodes)
    return not dark2onnx.verify(model, replace(network, nodes=nodes), provider="cpu").passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--trials", type=int, default=2, help="for each model, form and fault")
    arguments = parser.parse_args()
    networks = {path: dark2onnx.load(path) for path in arguments.models}
    for form, (_, provider) in FORMS.items():
        remaining = {fault: [1.0] if fault in ("zeroed", "swapped") else list(SIZES) for fault in FAULTS}
        for number, (path, network) in enumerate(networks.items()):
            model = convert(network, form, arguments.calibration)
            if not dark2onnx.verify(model, network, provider=provider).passed:
                print(f"left out: {path} is too coarse with every layer as {form}", flush=True)
                continue
            for fault, sizes in remaining.items():
                for seed in range(number * arguments.trials, (number + 1) * arguments.trials):
                    with suppress(NoPlaceError):
                        while sizes and not is_caught(model, network, fault, sizes[0], seed):
                            del sizes[0]
        found = (f"{fault} {sizes[0]:.1%}" if sizes else f"{fault} MISSED" for fault, sizes in remaining.items())
        print(f"{form}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
