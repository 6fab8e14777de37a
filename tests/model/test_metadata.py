import json

import numpy as np
import onnx
import pytest
from helpers import DATA, assert_close, conv, network_of

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.model.metadata import info_of, properties_of

SOURCE = DATA / "format-1" / "model.cfg"
STORED = sorted(DATA.glob("format-*/*.onnx"))
PICTURE = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)


@pytest.fixture(scope="module")
def network():
    return dark2onnx.load(SOURCE)


def edited(model, key, edit):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    properties = properties_of(model)
    value = edit(json.loads(properties[f"dark2onnx.{key}"]))
    onnx.helper.set_model_props(copy, properties | {f"dark2onnx.{key}": json.dumps(value)})
    return copy


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_models_still_verify_and_detect(network, path):
    report = dark2onnx.verify(path, network)
    assert report.passed and not any("another" in note for note in report.notes)
    if (path.parent.name, path.stem) == ("format-1", "raw"):
        return  # it never could detect
    detector = dark2onnx.Detector(path)
    assert (detector.names, detector.info.resize.fit, detector.score_threshold) == (("cat", "dog"), "letterbox", 0.3)
    fresh = dark2onnx.convert(network, score_threshold=0.3, input=detector.info.plan.input)
    want = dark2onnx.Detector(fresh).detect(PICTURE).as_array()
    assert len(want) > 50
    assert_close(detector.detect(PICTURE).as_array(), want, 1e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("nms", {"layout": "nms"}),
        ("nms-gpu", {"layout": "nms", "tune": "cuda", "batch": 1}),
        ("tuned", {"tune": "cpu", "cpu_block": 8}),
    ],
)
def test_format_2_gets_the_plan_that_its_options_resolve_to(network, name, options):
    old = info_of(onnx.load(DATA / "format-2" / f"{name}.onnx"))
    new = dark2onnx.build(network, **options, score_threshold=0.3, max_detections=old.plan.max_detections).info
    assert (old.plan.provider, old.plan.nms, old.inner) == (new.plan.provider, new.plan.nms, new.inner)
    assert old.tuning == new.tuning


def test_a_source_s_limit_in_an_old_file_is_passed_over(network):
    model = edited(onnx.load(DATA / "format-2" / "default.onnx"), "nms", lambda stored: stored | {"limit": 5})
    assert dark2onnx.verify(model, network).passed and len(dark2onnx.Detector(model).detect(PICTURE)) > 5


def test_additions_are_passed_over(sample_file):
    model = onnx.load(sample_file)
    for key in ("options", "plan", "network", "source", "resize", "nms"):
        assert info_of(edited(model, key, lambda stored: stored | {"novel": [1]})) == info_of(model)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("format_version", lambda _: 99, "newer"),
        ("format_version", lambda _: 0, "damaged"),
        ("nms", lambda stored: stored | {"soft_sigma": -1}, "soft_sigma"),
        ("resize", lambda stored: stored | {"fit": "squash"}, "fit"),
        ("options", lambda stored: stored | {"score_threshold": 7}, "score_threshold"),
        ("plan", lambda stored: stored | {"nms": {"rows": 0}}, "room for NMS"),
        ("network", lambda stored: stored | {"stride": 0}, "stride"),
        ("network", lambda stored: stored | {"input_shape": [3, 80, 96]}, "input"),
        ("options", lambda stored: stored | {"layout": "nms"}, "nms"),
        ("options", lambda stored: stored | {"input": "uint8"}, "input"),
        ("names", lambda stored: stored[:2], "with 2 class names"),
    ],
)
def test_wrong_values_are_refused_by_name(sample_file, key, change, message):
    with pytest.raises(Dark2OnnxError, match=message):
        info_of(edited(onnx.load(sample_file), key, change))


@pytest.mark.parametrize("name", ["format-1/model.onnx", "format-3/nms.onnx"])
@pytest.mark.parametrize("odd", [None, -1, 0, 1e99, float("nan"), "", "x", True, [], [None], {}, {"a": 1}])
def test_no_odd_value_gives_a_traceback(name, odd):
    model, refused = onnx.load(DATA / name), 0
    for key, text in properties_of(model).items():
        if not key.startswith("dark2onnx.") or key == "dark2onnx.version":
            continue
        stored = json.loads(text)
        for value in [odd, *(stored | {field: odd} for field in (stored if isinstance(stored, dict) else ()))]:
            try:
                changed = edited(model, key.removeprefix("dark2onnx."), lambda _, value=value: value)
                if info_of(changed) != info_of(model):
                    dark2onnx.Detector(changed, threads=1).detect(PICTURE)
            except Dark2OnnxError:
                refused += 1
    assert refused > 10


def test_a_classifier_needs_a_name_for_each_score(tmp_path):
    model = dark2onnx.convert(network_of(tmp_path, conv(4) + "[avgpool] [softmax]"), batch="dynamic")
    assert len(info_of(model).names) == 4
    with pytest.raises(Dark2OnnxError, match="with 3 class names"):
        info_of(edited(model, "names", lambda names: names[:3]))


def test_numpy_scalars_are_stored_as_plain_values(network):
    plain = {"tune": "cpu", "cpu_block": 8, "opset": 13, "input_name": "in", "score_threshold": 0.5}
    scalars = {name: np.array(value)[()] for name, value in plain.items()}
    assert dark2onnx.convert(network, **scalars) == dark2onnx.convert(network, **plain)


@pytest.mark.parametrize("outputs", [{}, {"head0": "head0"}])
def test_a_raw_file_must_name_an_output_for_each_head(sample, outputs):
    model = edited(dark2onnx.convert(sample, layout="raw"), "network", lambda stored: stored | {"outputs": outputs})
    with pytest.raises(Dark2OnnxError, match="output"):
        dark2onnx.verify(model, sample)


def test_verify_says_that_an_old_hank_ai_file_has_other_rules(network):
    model = edited(onnx.load(DATA / "format-1" / "model.onnx"), "source", lambda stored: stored | {"fork": "hank-ai"})
    report = dark2onnx.verify(model, network)
    assert report.passed and "Convert it again" in report.notes[0]


def test_an_old_file_s_fit_counts_as_chosen_only_with_its_own_cfg(network, tmp_path):
    path = DATA / "format-1" / "model.onnx"
    assert dark2onnx.verify(edited(onnx.load(path), "resize", lambda stored: stored | {"fit": "crop"}), network).passed
    (tmp_path / "other.cfg").write_text(SOURCE.read_text().replace("letter_box=1", "letter_box=0"))
    report = dark2onnx.verify(path, dark2onnx.load(tmp_path / "other.cfg", SOURCE.with_suffix(".weights")))
    assert not report.passed and "fit = letterbox" in report.faults[0]
