"""What each reduced precision gains and loses on this CPU, by CPU time on one thread.

python tools/bench_precisions.py yolov4-tiny.cfg CALIBRATION_PICTURES [--dataset LABELLED_PICTURES]
"""

import argparse

import onnx

import dark2onnx
from dark2onnx.base.errors import AccuracyError
from dark2onnx.conversion.feeds import typical_feed
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.runtime.providers import missing_for, provider_named
from dark2onnx.runtime.timing import Runnable, Stopwatch

_CASES: list[tuple[ProviderName, PrecisionName]] = [
    ("cpu", "fp32"),
    ("cpu", "int8"),
    ("openvino", "fp32"),
    ("openvino", "bf16"),
    ("openvino", "int8"),
]
_SECONDS = 3.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("calibration")
    parser.add_argument("--dataset", help="labelled pictures, for mAP")
    parser.add_argument("--size", type=int)
    arguments = parser.parse_args()
    network = dark2onnx.load(arguments.source, size=arguments.size)
    feed, plain = typical_feed(network, BuildPlan()), dark2onnx.convert(network)

    def runnable(model: onnx.ModelProto, provider: ProviderName) -> Runnable:
        return Runnable(lambda: model, feed, provider)

    baseline = runnable(plain, "cpu")
    for provider, precision in _CASES:
        if missing_for(provider) or not provider_named(provider).computes_in(precision):
            continue
        model, facts = plain, []
        if precision != "fp32":
            try:
                made = dark2onnx.build(
                    network, precision=precision, provider=provider, calibration=arguments.calibration, threads=1
                )
            except AccuracyError as error:
                print(f"{provider} {precision}: {error}")
                continue
            model, facts = made.model, [made.findings[precision], f"loss {made.loss:.1%}"]
        before, after = Stopwatch(1).race([baseline, runnable(model, provider)], _SECONDS, to_the_end=True)
        if arguments.dataset:
            accuracy = dark2onnx.measure_accuracy(model, arguments.dataset, provider=provider, threads=1)
            facts.append(f"mAP@0.5 {accuracy.map50:.2%}")
        print(f"{provider} {precision}:", ", ".join([f"time {after / before:.2f}", *facts]), flush=True)


if __name__ == "__main__":
    main()
