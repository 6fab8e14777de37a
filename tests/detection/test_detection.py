import io
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, assert_close, conv, head, network_of, with_values
from PIL import Image

import dark2onnx
from dark2onnx import Dark2OnnxError, Detector
from dark2onnx.base.errors import DivergedError
from dark2onnx.detection import opening
from dark2onnx.detection.options import FilterOptions, Filters
from dark2onnx.frontends.torch.rules import LETTERBOX
from dark2onnx.ir.rules import NmsRule, ResizeRule
from dark2onnx.oracle.boxes import iou, suppress, to_corners
from dark2onnx.oracle.resizing import prepare
from dark2onnx.vision import resizing
from dark2onnx.vision.frames import Frame

SCENE = PICTURES / "scene-1.jpg"
PIXELS = np.asarray(Image.open(SCENE))


@pytest.fixture(scope="module")
def detector(sample_file):
    return Detector(sample_file)


def assert_finds_the_labels(result, picture=SCENE):
    labels = np.loadtxt(picture.with_suffix(".txt"), ndmin=2)
    truths = to_corners(labels[:, 1:]) * np.tile([result.width, result.height], 2)
    # Only the best count: the sample never saw a letterbox's bars in training, and may take one for a square.
    best = result[: len(labels)]
    for truth, label in zip(truths, labels[:, 0], strict=True):
        assert iou(truth, best.boxes[best.class_ids == label]).max() > 0.5


@pytest.mark.parametrize("layout", ["default", "nms", "boxes-confs", "deepstream", "raw", "opencv"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"input": "uint8", "batch": 3},
        {"input": "picture", "batch": "dynamic"},
        {"input": "picture", "resize": "letterbox", "batch": 2},
        {"resize": "letterbox", "size": "dynamic"},
    ],
)
def test_every_kind_of_model_finds_the_shapes(sample, layout, options):
    detector = Detector(
        dark2onnx.convert(sample, layout=layout, **options), batch=3 if options.get("batch") == "dynamic" else None
    )
    results = detector.detect(PICTURES)
    assert [result.path for result in results] == [str(path) for path in sorted(PICTURES.glob("*.jpg"))]
    assert_finds_the_labels(results[0])
    assert_finds_the_labels(results[3], PICTURES / "scene-4.jpg")
    assert {item.name for item in results[0]} == {"circle", "square", "triangle"}


def test_arrays_and_images(sample_file):
    detector, pixels = Detector(sample_file), np.asarray(Image.open(SCENE))
    want = detector.detect(SCENE).detections
    assert detector.detect(pixels).detections == detector.detect(Image.open(SCENE)).detections == want
    assert [result.detections for result in detector.detect(np.stack([pixels, pixels]))] == [want, want]
    for bad in (pixels / 255, pixels.transpose(2, 0, 1), "missing.jpg", None):
        with pytest.raises(Dark2OnnxError):
            detector.detect(bad)


def test_an_unreadable_picture_does_not_stop_the_others(sample_file, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(SCENE.read_bytes()[:4000])
    broken, whole = Detector(sample_file).detect([tmp_path / "cut.jpg", SCENE])
    assert "cut.jpg" in broken.error
    assert_finds_the_labels(whole)


def test_settings_that_the_model_cannot_honour_are_refused(sample, sample_file):
    with_nms = dark2onnx.convert(sample, layout="nms")
    for model, settings in [
        (with_nms, {"score_threshold": 0.1}),
        (with_nms, {"iou_threshold": 0.6}),
        (sample_file, {"batch": 2}),
        (sample_file, {"size": "96x96"}),
    ]:
        with pytest.raises(Dark2OnnxError):
            Detector(model, **settings)


def test_a_classifier_gives_its_top_classes(tmp_path):
    network = network_of(tmp_path, conv(9, 3) + "[avgpool] [softmax]", channels=1)
    pixels = np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8)
    want = dark2onnx.evaluate(network, pixels[None, None] / 255)["output0"][0]
    result = Detector(dark2onnx.convert(network)).detect(pixels)
    assert [item.class_id for item in result] == np.argsort(-want)[:5].tolist()
    assert_close(result[0].score, want.max())


def test_a_tree_head_also_needs_objectness(tmp_path):
    (tmp_path / "t.tree").write_text("a -1\nb -1\nc 0\nd 0\n")
    region = "[region] num=3 classes=4 softmax=1 tree=t.tree anchors=1,1,2,2,3,3"
    network = network_of(tmp_path, conv(27, 3, "linear", "stride=4") + region, width=20)
    pixels = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
    values = dark2onnx.evaluate(network, pixels.transpose(2, 0, 1)[None] / 255)
    passing = (values["output0"][0, 4:] > 0.5) & (values["objectness"][0] > 0.5)
    assert 0 < passing.sum() < (values["output0"][0, 4:] > 0.5).sum()
    for layout in ("default", "nms", "deepstream"):
        model = dark2onnx.convert(network, layout=layout, score_threshold=0.5, iou_threshold=1)
        assert len(Detector(model).detect(pixels)) == passing.sum()
        assert dark2onnx.verify(model, network).passed


@pytest.mark.parametrize(
    ("resize", "nms"),
    [
        (ResizeRule(), NmsRule()),
        (ResizeRule("letterbox"), NmsRule(0.6)),
        (ResizeRule("letterbox", False, 0.4, True, True), NmsRule(best_class_only=True)),
    ],
)
def test_detections_are_the_oracles(tmp_path, resize, nms):
    network = replace(network_of(tmp_path, conv(8, 3) + head(3)), resize=resize, nms=nms)
    pixels = np.random.default_rng(0).integers(0, 256, (41, 29, 3), np.uint8)
    image, placement = prepare(pixels, resize, network.size)
    if not resize.aligned_corners:  # whose bytes test_resizing.py holds to cv2.resize
        image = resizing.prepare(pixels, resize, network.size)[0]
    rows = dark2onnx.evaluate(network, image[None])["output0"][0].T
    want = suppress(placement.restore(to_corners(rows[:, :4])), rows[:, 4:], (29, 41), nms, 0.2, 0.45)
    want[:, :4] = placement.clip(want[:, :4])
    assert len(want) > 20
    assert_close(Detector(network, score_threshold=0.2).detect(pixels).as_array(), want)


def test_every_form_of_model(sample, sample_file, detector):
    want = detector.detect(SCENE)
    for model in (SAMPLE, str(SAMPLE), sample, sample_file.read_bytes(), dark2onnx.convert(sample)):
        assert Detector(model).detect(SCENE) == want
    resized = Detector(sample, size="96x80", batch=2)
    assert resized.detect([SCENE])[0] == Detector(dark2onnx.convert(sample, size="96x80", batch="dynamic")).detect(
        SCENE
    )
    assert repr(resized) == f"<Detector: detects 3 classes at 96×80, on {resized.provider}>"


def test_every_form_of_picture(sample_file, detector):
    want, data = detector.detect(SCENE).detections, SCENE.read_bytes()
    with SCENE.open("rb") as file:
        for picture in (data, bytearray(data), memoryview(data), io.BytesIO(data), file):
            assert detector.detect(picture).detections == want
    assert [result.detections for result in detector.detect([data, io.BytesIO(data), PIXELS])] == [want] * 3
    from_opencv, blue_first = Detector(sample_file, color="bgr"), PIXELS[..., ::-1].copy()
    with_alpha = np.dstack([blue_first, blue_first[..., 0]])
    for result in from_opencv.detect([blue_first, blue_first[None], with_alpha, SCENE, Image.open(SCENE)]):
        assert result.detections == want
        assert np.array_equal(result.pixels(), PIXELS)


@pytest.mark.parametrize(
    "bad",
    [
        PIXELS[None] / 255,
        PIXELS.transpose(2, 0, 1)[None],
        [PIXELS / 255],
        PIXELS[None, None],
        PIXELS[:0],
        PIXELS[:2, :2].tolist(),
        [None],
        {"image": PIXELS},
        io.StringIO("a.jpg"),
        b"no picture",
        "",
        "a\0.jpg",
        0,
        True,
        1.5,
        Frame(PIXELS / 255),
    ],
    ids=range(16),
)
def test_what_is_no_picture_raises(detector, bad):
    with pytest.raises(Dark2OnnxError):
        detector.detect(bad)


@pytest.mark.parametrize(
    "settings",
    [
        {"score_threshold": "high"},
        {"max_detections": 0},
        {"classes": ["hexagon"]},
        {"classes": [3]},
        {"classes": [1.5]},
        {"color": "BGRA"},
        {"size": "dynamic"},
        {"threads": 1.5},
    ],
)
def test_bad_settings_are_refused_at_once(sample_file, detector, settings):
    for call in (lambda: Detector(sample_file, **settings), lambda: detector.stream(SCENE, **settings)):
        with pytest.raises(Dark2OnnxError, match=next(iter(settings)).replace("_", ".")):
            call()


@pytest.mark.parametrize("model", [None, 3, b"junk", ["a.onnx"]])
def test_what_is_no_model_raises(model):
    with pytest.raises(Dark2OnnxError):
        Detector(model)


def test_filters_hold_for_one_call(sample_file, detector):
    whole = detector.detect(SCENE)
    assert detector.detect(SCENE, classes=["circle", 1]) == whole.filter(classes=[0, "square"]) != whole
    assert detector.detect(SCENE, classes="triangle", max_detections=1) == whole.filter(classes="triangle")[:1]
    assert detector.detect([SCENE], score_threshold=whole[2].score) == [whole[:2]]
    assert len(detector.detect(SCENE, score_threshold=0.001, iou_threshold=1)) > len(whole)
    assert detector.detect(SCENE) == whole
    changed = Detector(sample_file, max_detections=3)
    changed.score_threshold = whole[1].score
    assert changed.detect(SCENE) == whole[:1]
    assert changed.detect(SCENE, score_threshold=0.25) == whole[:3]
    assert Filters.__annotations__.keys() == FilterOptions.declarations().keys()


def test_a_classifiers_filters_take_effect_or_are_refused(tmp_path):
    network = network_of(tmp_path, conv(9, 3) + "[avgpool] [softmax]")
    classifier = Detector(network)
    every = classifier.detect(PIXELS, max_detections=9)
    assert classifier.detect(PIXELS, score_threshold=every[2].score) == every[:2]
    assert classifier.detect(PIXELS, classes=[every[7].class_id]) == every[7:8]
    assert Detector(dark2onnx.convert(network, score_threshold=every[1].score + 1e-5)).detect(PIXELS) == every[:1]
    assert every[4].score < 0.25 and len(classifier.detect(PIXELS)) == 5
    for strict in (Detector(network, score_threshold=0.25), Detector(dark2onnx.convert(network, score_threshold=0.25))):
        assert strict.detect(PIXELS) == every.filter(score_threshold=0.25)
    with pytest.raises(Dark2OnnxError, match="iou_threshold has no effect"):
        Detector(network, iou_threshold=0.5)


def test_a_cut_list_is_never_given_as_whole(sample, detector):
    whole = detector.detect(SCENE)
    cramped = Detector(dark2onnx.convert(sample, layout="nms", max_candidates=2))
    results = cramped.stream([PIXELS[:9, :9] * 0, SCENE])
    assert len(next(results)) == 0
    with pytest.raises(Dark2OnnxError, match=r"scene-1\.jpg: .* larger max_candidates"):
        next(results)
    assert_close(cramped.detect(SCENE, max_detections=1).as_array(), whole[:1].as_array())
    assert len(cramped.detect(SCENE, score_threshold=whole[0].score + 1e-5)) == 0


def test_a_limit_that_was_asked_for_is_no_cut(sample):
    limited = Detector(dark2onnx.convert(sample, layout="nms", max_detections=2))
    assert len(limited.detect(SCENE)) == 2
    with pytest.raises(Dark2OnnxError, match="larger max_detections"):
        limited.detect(SCENE, max_detections=3)


def test_nan_is_an_error_that_names_the_picture(tmp_path):
    network = with_values(tmp_path, conv(4, 3) * 3 + head(), lambda values: np.multiply(values, 1e20, out=values))
    with pytest.raises(DivergedError, match=r"scene-1\.jpg: the model gave NaN"):
        Detector(network).detect(SCENE)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_detector_pickles(sample_file, tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(opening, "_SMALL_MODEL_BYTES", 0)
    path = tmp_path / "m.onnx"
    path.write_bytes(sample_file.read_bytes())
    original = Detector(path, classes="circle", color="bgr")
    pickled = pickle.dumps(original)
    path.write_bytes(b"another model")
    assert pickle.loads(pickled).detect(PIXELS) == original.detect(PIXELS)
    if is_large:
        with pytest.raises(Dark2OnnxError, match="has changed"):
            pickle.dumps(original)


def test_detecting_loads_neither_the_oracle_nor_the_compiler(sample_file):
    script = (
        "import sys, dark2onnx; dark2onnx.Detector(sys.argv[1]).detect(sys.argv[2]);"
        "print([name for name in sys.modules if name.startswith(('dark2onnx.oracle', 'dark2onnx.compiler'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, sample_file, SCENE], text=True) == "[]\n"


@pytest.mark.parametrize("layout", ["default", "nms"])
def test_thresholds_by_class(sample, layout):
    detector = Detector(dark2onnx.convert(sample, layout=layout))
    whole = detector.detect(SCENE)
    want = whole[whole.class_ids != whole.names.index("circle")]
    assert 0 < len(want) < len(whole)
    for thresholds in ({"circle": 1}, {0: 1.0}, "circle = 1", "0=1,square=0.25"):
        assert detector.detect(SCENE, class_thresholds=thresholds) == want
    only_circles = detector.detect(SCENE, score_threshold=1, class_thresholds={"circle": 0.25})
    assert only_circles == whole.filter(classes="circle")
    assert detector.detect(SCENE, classes=[]) == whole
    for bad in ({"hexagon": 0.5}, {"circle": 2}, "circle", "circle=high", "circle=0.3,circle=0.4", 0.5, [0.5]):
        with pytest.raises(Dark2OnnxError, match="class_thresholds"):
            detector.detect(SCENE, class_thresholds=bad)
    if layout == "nms":
        with pytest.raises(Dark2OnnxError, match=r"keeps scores above 0\.25"):
            detector.detect(SCENE, class_thresholds={"circle": 0.1})


def test_nms_across_classes(tmp_path):
    network = network_of(tmp_path, conv(8, 3) + head(3))
    by_class = Detector(network, score_threshold=0.2)
    every = by_class.detect(PIXELS, iou_threshold=1)
    want = suppress(every.boxes, every.scores[:, None], (every.width, every.height), network.nms, 0, 0.45)
    assert len(want) < len(by_class.detect(PIXELS))
    with_nms = dark2onnx.convert(network, layout="nms", score_threshold=0.2)
    for result in (by_class.detect(PIXELS, agnostic_nms=True), Detector(with_nms, agnostic_nms=True).detect(PIXELS)):
        assert_close(result.as_array()[:, :5], want[:, :5])
    with pytest.raises(Dark2OnnxError, match="agnostic_nms to Detector"):
        Detector(with_nms).detect(PIXELS, agnostic_nms=True)


def test_a_dynamic_size_is_padded_only_to_the_stride(tmp_path):
    network = replace(network_of(tmp_path, conv(8, 3, more="stride=4") + head(), width=32, height=32), resize=LETTERBOX)
    wide, tall = PIXELS[:90, :320], PIXELS[:320, :170]
    results = Detector(network, size="dynamic", batch=3, score_threshold=0.1).detect([wide, tall, wide])
    for result, pixels, size in zip(results, (wide, tall, wide), ("32x12", "20x32", "32x12"), strict=True):
        assert len(result) > 5
        assert_close(result.as_array(), Detector(network, size=size, score_threshold=0.1).detect(pixels).as_array())
