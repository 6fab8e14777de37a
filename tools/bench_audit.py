"""Times `verify` on files without metadata, right and wrong, against `verify` on our own file of the same network.

    python tools/bench_audit.py MODEL.cfg

Each figure is the processor time of one whole command.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import dark2onnx
from dark2onnx.ir import ops

FAULTS: dict[str, tuple[type[ops.Op], Callable[[Any], ops.Op]]] = {
    "right": (ops.Conv, lambda op: op),
    "another epsilon": (ops.BatchNorm, lambda op: replace(op, epsilon=1e-3)),
    "other weights": (ops.Conv, lambda op: replace(op, weights=op.weights[:, ::-1] * 0.98)),
    "unexplained": (ops.Unary, lambda op: ops.Unary("clip", (-1, 1)) if op.kind in ("mish", "leaky") else op),
}


def verify(model: Path, cfg: str) -> tuple[float, str]:
    before = os.times()
    command = [sys.executable, "-m", "dark2onnx", "verify", str(model), cfg, "--provider", "cpu", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, f"status {done.returncode}, causes: {done.stdout.count('  cause ')}"


def main() -> None:
    cfg = sys.argv[1]
    network = dark2onnx.load(cfg)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        dark2onnx.save(dark2onnx.convert(network), path)
        own, outcome = verify(path, cfg)
        print(f"our own: {own:.1f} s, {outcome}", flush=True)
        for name, (kind, edit) in FAULTS.items():
            nodes = tuple(
                replace(node, op=edit(node.op)) if isinstance(node.op, kind) else node for node in network.nodes
            )
            model = dark2onnx.convert(replace(network, nodes=nodes), layout="boxes-confs", batch="dynamic")
            del model.metadata_props[:]
            dark2onnx.save(model, path)
            seconds, outcome = verify(path, cfg)
            print(f"{name}: {seconds:.1f} s, {seconds / own:.2f} times, {outcome}", flush=True)


if __name__ == "__main__":
    main()
