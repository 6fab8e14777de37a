"""CFG PICTURES: uses the library, and prints which of the process's settings each step has changed."""

import json
import logging
import os
import signal
import sys
import warnings

import numpy as np
from PIL import Image

import dark2onnx


def settings():
    root = logging.getLogger()
    return {
        **{f"variable {name}": value for name, value in os.environ.items()},
        "warnings filters": list(warnings.filters),
        "warnings hook": warnings.showwarning,
        "root logger": (root.level, list(root.handlers), root.manager.disable),
        "own logger": logging.getLogger("host").disabled,
        "exception hook": sys.excepthook,
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "NumPy's errors": np.geterr(),
        "Pillow's limit": Image.MAX_IMAGE_PIXELS,
    }


def stop_before_telemetry(event, details):
    starts_runtime = event == "import" and details[0].endswith("onnxruntime_pybind11_state")
    if event in ("socket.connect", "socket.getaddrinfo") or (starts_runtime and not os.getenv("ORT_DISABLE_TELEMETRY")):
        print(f"telemetry: {event} {details[0]}", file=sys.stderr, flush=True)
        os._exit(1)


def steps(cfg, pictures):
    network = dark2onnx.load(cfg)
    model = dark2onnx.convert(network)
    dark2onnx.save(model, "model.onnx")
    yield "convert"
    dark2onnx.convert(network, precision="int8", calibration=pictures)
    yield "int8"
    for provider in ("cpu", "openvino"):
        assert dark2onnx.verify(model, network, provider=provider).passed
        yield f"verify on {provider}"
        detector = dark2onnx.Detector(model, provider=provider)
        for source in (pictures, "picture.png", "clip.mkv"):
            for result in detector.stream(source):
                result.draw()
                yield f"stream on {provider}"
    dark2onnx.measure_accuracy("model.onnx", pictures, coco=True)
    yield "measure_accuracy"


def main():
    shown = []
    warnings.showwarning = lambda message, *_: shown.append(str(message))
    sys.addaudithook(stop_before_telemetry)
    changes = []
    raised = []
    before = settings()
    for step in steps(*sys.argv[1:]):
        raised.append(f"the host's own warning {len(raised)}")
        warnings.warn(raised[-1], stacklevel=1)
        now = settings()
        changes += [f"{step}: {name}" for name in now.keys() | before.keys() if now.get(name) != before.get(name)]
        before = now
    print(json.dumps({"changes": changes, "raised": raised, "shown": shown}))


main()
