"""Coverage-guided fuzzing of the readers: any outcome but a result or a Dark2OnnxError is a fault. Needs atheris.

python tools/fuzz_readers.py darknet -max_total_time=300      # or: wts, checkpoint, pickle, data
"""

import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dark2onnx"]):
    from dark2onnx.base.errors import Dark2OnnxError
    from dark2onnx.frontends import read_source, with_names
    from dark2onnx.frontends.darknet.forks import FORKS
    from dark2onnx.inspection import summarise
    from dark2onnx.model.options.source import SourceOptions

DATA = Path(__file__).parent.parent / "tests" / "data"
SEPARATOR = b"\n@weights@"
MODELS = [DATA / "pytorch" / name / "model.pt" for name in ("yolov3-v9.6-unstripped", "v7.0-ghost-p2", "rare-blocks")]


def pickle_of(model: Path) -> bytes:
    with zipfile.ZipFile(model) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))


def seeds(kind: str) -> list[bytes]:
    if kind == "darknet":
        cases = [path.parent for path in sorted(DATA.glob("*/*/model.weights"))]
        cfgs = [(case / "model.cfg").read_bytes() for case in cases]
        weights = [(case / "model.weights").read_bytes() for case in cases]
        return cfgs + [SEPARATOR.join(pair) for pair in zip(cfgs, weights, strict=True)]
    if kind == "wts":
        return [b"3\nmodel.24.anchors 2  3f800000 40000000\nmodel.0.conv.weight 1 0\nmodel.0.bn.weight 1  3f800000\n"]
    if kind == "pickle":
        return [bytes([number]) + pickle_of(model) for number, model in enumerate(MODELS)]
    if kind == "data":
        return [b"classes = 2\nnames = data/model.names # ours\n"]
    return [path.read_bytes() for path in (DATA / "cornernet" / "torch_save").iterdir()]


def write_checkpoint(path: Path, data: bytes) -> None:
    """The first byte chooses whose storages go with the pickle. A mutated archive would only fail its checksums."""
    with zipfile.ZipFile(MODELS[sum(data[:1]) % len(MODELS)]) as model, zipfile.ZipFile(path, "w") as archive:
        for name in model.namelist():
            archive.writestr(name, data[1:] if name.endswith("data.pkl") else model.read(name))


def read(kind: str, folder: Path, data: bytes) -> None:
    source, names, options = folder / "source", None, SourceOptions()
    if kind == "pickle":
        write_checkpoint(source, data)
    elif kind == "data":
        source, names = DATA / "format-1" / "model.cfg", folder / "m.data"
        names.write_bytes(data)
    elif kind == "darknet":
        text, has_weights, weights = data.partition(SEPARATOR)
        source.write_bytes(text)
        (folder / "weights").write_bytes(weights)
        fork = [None, *FORKS][len(data) % (len(FORKS) + 1)]
        options = SourceOptions(folder / "weights" if has_weights else None, fork=fork)
    else:
        source.write_bytes(data)
    with suppress(Dark2OnnxError):
        summarise(with_names(read_source(source, options, needs_weights=False), source, names))


def main() -> None:
    kind, folder = sys.argv[1], Path(tempfile.mkdtemp())
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds(kind)):
        (folder / "corpus" / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *sys.argv[2:]], lambda data: read(kind, folder, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
