"""The public face: the names that the manual shows, their types and their docstrings."""

import inspect
import re
import subprocess
import sys
from operator import attrgetter

import numpy as np
import pytest
from helpers import PICTURES, ROOT, SAMPLE, cli

import dark2onnx

RELEASED_NAMES = """
    load convert save verify evaluate Detector Network Dark2OnnxError __version__ inspection.summarise
    detection.evaluation.measure_accuracy runtime.benchmark.bench targets.bundle corner_pool.schema
    corner_pool.CornerPool corner_pool.reference_evaluator Detector.detect Detector.stream Detector.reset
"""
RUNNING = "provider threads batch size"
RELEASED_OPTIONS = {
    "convert": """size names resize tune cpu-block precision calibration max-loss batch input layout tap input-name
        output-names inline-functions score-threshold iou-threshold max-detections max-candidates nms-rounds""",
    "verify": "tolerance image provider threads",
    "detect": f"score-threshold iou-threshold max-detections {RUNNING}",
    "eval": f"ray {RUNNING}",
    "bench": f"rounds profile {RUNNING}",
    "bundle": """target output overwrite batch name engine-cache parser-library score-threshold iou-threshold
        container-path""",
    "inspect": "size names fork allow-extra-weights",
}
TWINS = {"detect": "Detector", "eval": "measure_accuracy", "inspect": "load"}


def test_released_names_are_reachable_after_a_bare_import():
    program = (
        f"import dark2onnx, operator; dark2onnx.Detector; operator.attrgetter(*{RELEASED_NAMES.split()})(dark2onnx)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("command", RELEASED_OPTIONS)
def test_released_options_remain_as_flags_and_as_keywords(capsys, command):
    flags = set(re.findall(r"--([a-z-]+)", cli(capsys, command, "--help")[1]))
    keywords = inspect.signature(getattr(dark2onnx, TWINS.get(command, command))).parameters
    for option in RELEASED_OPTIONS[command].split():
        assert option in flags and option.replace("-", "_") in keywords


@pytest.mark.parametrize("name", [name for name in dark2onnx.__all__ if name != "__version__"])
def test_everything_public_is_explained_and_in_the_reference(name):
    thing = attrgetter(name)(dark2onnx)
    assert thing.__doc__ and not thing.__doc__.startswith(f"{name}("), "a dataclass's own text explains nothing"
    assert re.search(rf"\b{name}\b", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
    if inspect.isfunction(thing):
        for argument in inspect.signature(thing).parameters:
            assert f"{argument}:" in thing.__doc__


@pytest.mark.parametrize("wrong", [None, 3.5, object(), [[]], np.zeros(3), {"a": 1}], ids=lambda x: type(x).__name__)
def test_a_wrong_type_of_argument_is_our_own_error(sample, sample_file, tmp_path, wrong):
    calls = [
        lambda: dark2onnx.load(wrong),
        lambda: dark2onnx.convert(wrong),
        lambda: dark2onnx.save(wrong, tmp_path / "m.onnx"),
        lambda: dark2onnx.save(dark2onnx.convert(sample), wrong),
        lambda: dark2onnx.verify(wrong, sample),
        lambda: dark2onnx.verify(sample_file, wrong),
        lambda: dark2onnx.evaluate(wrong, np.zeros((1, 3, 160, 192), np.float32)),
        lambda: dark2onnx.evaluate(sample, wrong),
        lambda: dark2onnx.Detector(wrong),
        lambda: dark2onnx.summarise(wrong),
        lambda: dark2onnx.summarise_model(wrong),
        lambda: dark2onnx.measure_accuracy(wrong, PICTURES),
        lambda: dark2onnx.measure_accuracy(sample_file, wrong),
        lambda: dark2onnx.bench(wrong),
        lambda: dark2onnx.bundle(wrong, target="triton", output=tmp_path),
        lambda: dark2onnx.bundle(sample_file, target="triton", output=wrong),
    ]
    if wrong is not None:  # which stands for an option that is not given
        for name in ("tune", "batch", "inline_functions"):
            calls.append(lambda name=name: dark2onnx.convert(sample, **{name: wrong}))
        calls += [lambda: dark2onnx.load(SAMPLE, wrong), lambda: dark2onnx.load(SAMPLE, size=wrong)]
    for call in calls:
        with pytest.raises(dark2onnx.Dark2OnnxError):
            call()


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"max_candidates": 100}, "max_candidates"),
        ({"layout": "nms", "nms_rounds": 4}, "nms_rounds"),
        ({"cpu_block": 8}, "cpu_block"),
        ({"max_loss": 0.5}, "max_loss"),
    ],
)
def test_an_option_without_effect_is_refused(sample, options, flag):
    with pytest.raises(dark2onnx.OptionError, match=flag):
        dark2onnx.convert(sample, **options)


def test_max_detections_takes_effect_without_nms_in_the_graph(sample):
    assert len(dark2onnx.Detector(dark2onnx.convert(sample, max_detections=2)).detect(PICTURES / "scene-1.jpg")) == 2


def test_build_gives_what_the_command_prints(sample):
    conversion = dark2onnx.build(sample, precision="fp16")
    assert conversion.rewrites["fold_batch_norm"] == 12 and "rounding" in conversion.findings
    assert repr(sample) == "<Network darknet: detect, input 192×160, 24 layers, 3 classes>"


@pytest.mark.posix("mypy crashes under Wine, and these types are the same on every platform")
def test_the_readme_s_program_passes_mypy_and_mistakes_do_not(tmp_path):
    (program,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"))
    mistakes = ["dark2onnx.Detecter", "dark2onnx.convert(network, tune='fast')", "dark2onnx.load('a', sise=3)"]
    (tmp_path / "program.py").write_text(program + "\n".join(mistakes), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "program.py"], cwd=ROOT, capture_output=True, text=True
    )
    lines = {int(number) for number in re.findall(r"program\.py:(\d+): error", done.stdout)}
    assert lines == {program.count("\n") + 1 + index for index in range(len(mistakes))}, done.stdout
