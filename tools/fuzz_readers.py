"""Coverage-guided fuzzing of the readers: any outcome but a result or a Dark2OnnxError is a fault. Needs atheris.

python tools/fuzz_readers.py darknet -max_total_time=300      # or: wts, checkpoint
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dark2onnx"]):
    from dark2onnx.base.errors import Dark2OnnxError
    from dark2onnx.frontends import read_source
    from dark2onnx.frontends.darknet.forks import FORKS
    from dark2onnx.inspection import summarise

DATA = Path(__file__).parent.parent / "tests" / "data"
SEPARATOR = b"\n@weights@"


def seeds(kind: str) -> list[bytes]:
    if kind == "darknet":
        cases = sorted((DATA / "layers").iterdir())
        cfgs = [(case / "model.cfg").read_bytes() for case in cases]
        return cfgs + [
            cfg + SEPARATOR + (case / "model.weights").read_bytes() for cfg, case in zip(cfgs, cases, strict=True)
        ]
    if kind == "wts":
        return [b"3\nmodel.24.anchors 2  3f800000 40000000\nmodel.0.conv.weight 1 0\nmodel.0.bn.weight 1  3f800000\n"]
    return [path.read_bytes() for path in (DATA / "cornernet" / "torch_save").iterdir()]


def read(kind: str, folder: Path, data: bytes) -> None:
    source = folder / {"darknet": "m.cfg", "wts": "m.wts", "checkpoint": "m.pt"}[kind]
    text, has_weights, weights = data.partition(SEPARATOR) if kind == "darknet" else (data, b"", b"")
    source.write_bytes(text)
    (folder / "w").write_bytes(weights)
    fork = [None, *FORKS][len(data) % 4] if kind == "darknet" else None
    with suppress(Dark2OnnxError):
        summarise(read_source(source, folder / "w" if has_weights else None, None, fork, False, needs_weights=False))


def main() -> None:
    kind, folder = sys.argv[1], Path(tempfile.mkdtemp())
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds(kind)):
        (folder / "corpus" / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *sys.argv[2:]], lambda data: read(kind, folder, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
