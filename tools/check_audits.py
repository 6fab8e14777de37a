"""Holds `verify` against the known truth about other converters' files.

    python tools/check_audits.py REFERENCE

REFERENCE/foreign has a folder for each file, with `other.onnx` and `meta.json`.
"""

import json
import sys
from pathlib import Path

import dark2onnx

SAMPLE = Path(__file__).resolve().parent.parent / "models" / "shapes.cfg"


def mistake(folder: Path) -> str | None:
    truth = json.loads((folder / "meta.json").read_text(encoding="utf-8"))
    named = truth.get("source")
    source = SAMPLE if named == "SAMPLE" else folder.parent.parent / named if named else folder / "model.cfg"
    flags = truth.get("verify_options", [])
    options = {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    report = dark2onnx.verify(folder / "other.onnx", dark2onnx.load(source, **options), provider="cpu")
    layer = report.first_difference.layer if report.first_difference else None
    causes = " ".join(report.causes)
    if (report.passed, layer) != (truth["right"], truth["layer"]):
        return f"passed {report.passed} at layer {layer}, and not {truth['right']} at layer {truth['layer']}"
    if not (any(word in causes for word in truth["cause_words"]) if truth["cause"] else not causes):
        return f"the cause is '{causes}', and not '{truth['cause']}'"
    return None


def main() -> int:
    mistakes = {
        path.parent.name: mistake(path.parent) for path in sorted(Path(sys.argv[1]).glob("foreign/*/meta.json"))
    }
    for name, text in mistakes.items():
        print(f"{name}: {text or 'right verdict'}")
    return int(not mistakes or any(mistakes.values()))


if __name__ == "__main__":
    sys.exit(main())
