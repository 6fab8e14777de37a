import shutil

import numpy as np
import pytest
from helpers import PICTURES, assert_close, conv, network_of
from PIL import Image

import dark2onnx
from dark2onnx import Dark2OnnxError, Detector
from dark2onnx.detection.dataset import read_labels
from dark2onnx.detection.evaluation import measure_accuracy
from dark2onnx.detection.scoring import average_precision, match
from dark2onnx.oracle.boxes import to_corners
from dark2onnx.vision.pictures import read_picture

SCENE = PICTURES / "scene-1.jpg"


def assert_finds_the_labels(result, picture=SCENE):
    labels = read_labels(picture.with_suffix(".txt"), 3)
    truths = to_corners(labels[:, 1:]) * np.tile([result.width, result.height], 2)
    # Only the best count: the sample never saw a letterbox's bars in training, and may take one for a square.
    assert sorted(match(result.as_array()[: len(labels)], truths, labels[:, 0])) == list(range(len(labels)))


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


@pytest.mark.parametrize("form", ["L", "RGBA", "CMYK", "P", "rotated", "16-bit"])
def test_kinds_of_picture(sample_file, tmp_path, form):
    image, path = Image.open(SCENE), tmp_path / ("a.jpg" if form in ("CMYK", "rotated") else "a.png")
    if form == "rotated":
        exif = Image.Exif()
        exif[0x0112] = 6
        image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)
    else:
        (
            Image.fromarray(np.asarray(image.convert("L")) * np.uint16(257))
            if form == "16-bit"
            else image.convert(form)
        ).save(path)
    want = np.asarray(image.convert("L").convert("RGB") if form in ("L", "16-bit") else image)
    assert np.abs(read_picture(path, 3) - want.astype(int)).mean() < (20 if form == "P" else 3)
    assert Detector(sample_file).detect(path).width == 640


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


def test_streaming_reads_no_further_than_it_must(sample_file):
    source = iter([SCENE] * 50)
    next(Detector(sample_file, provider="cpu").stream(source))
    assert len(list(source)) == 49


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


def test_average_precision_by_hand():
    assert average_precision(np.array([True, False, False, True, True]), 4) == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert average_precision(np.array([], bool), 3) == average_precision(np.array([False]), 0) == 0


def test_a_second_claim_on_one_label_is_wrong():
    rows = np.array([[0, 0, 10, 10, 0.9, 0], [0, 0, 10, 9, 0.8, 0], [0, 0, 10, 10, 0.7, 1], [0, 0, 10, 4, 0.6, 0]])
    assert match(rows, np.array([[0, 0, 10, 10.0]]), np.array([0])).tolist() == [0, -1, -1, -1]


def test_the_sample_detects_well_on_fresh_pictures(sample_file, fresh_pictures):
    assert measure_accuracy(sample_file, fresh_pictures).map50 > 0.97


def test_absent_classes_count_as_zero_and_list_files_work(sample_file, tmp_path):
    for folder, suffix in (("images", ".jpg"), ("labels", ".txt")):
        (tmp_path / folder).mkdir()
        shutil.copy(PICTURES / f"scene-3{suffix}", tmp_path / folder / f"one shape{suffix}")
    (tmp_path / "valid.txt").write_bytes(b"\xef\xbb\xbfimages\\one shape.jpg\r\n\r\n")
    assert measure_accuracy(sample_file, tmp_path / "valid.txt").map50 == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "line", ["0 0,5 0,5 0,1 0,1", "3 .5 .5 .1 .1", "0 320 200 40 40", "0 .5 .5 .1", "0 .5 nan .1 .1", "0.5 .5 .5 .1 .1"]
)
def test_bad_labels_name_their_line(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"1 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(Dark2OnnxError, match=r"a\.txt, line 2"):
        read_labels(tmp_path / "a.txt", 3)


def test_linked_folders_are_followed_once(sample_file, tmp_path):
    (tmp_path / "linked").symlink_to(PICTURES)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert measure_accuracy(sample_file, tmp_path).pictures == 4
