import gc
import pickle
import shutil
import weakref

import numpy as np
import pytest
from helpers import PICTURES
from PIL import Image

from dark2onnx import Dark2OnnxError, Detector
from dark2onnx.detection.results import Detection, Result
from dark2onnx.vision.pictures import pages

SCENE = PICTURES / "scene-1.jpg"
PIXELS = np.asarray(Image.open(SCENE))
BOXES = np.array([[0, 0, 10, 20], [5, 5, 50, 30], [20, 0, 30, 10]], np.float32)
RESULT = Result("a.jpg", 40, 20, BOXES, np.float32([0.875, 0.5, 0.25]), np.array([1, 0, 1]), ("cat", "dog"))


@pytest.fixture(scope="module")
def detector(sample_file):
    return Detector(sample_file)


def test_a_result_is_arrays_and_a_list():
    assert RESULT[0] == Detection(1, "dog", 0.875, (0, 0, 10, 20)) == next(iter(RESULT)) == RESULT[np.int64(-3)]
    assert RESULT.as_array()[1].tolist() == [5, 5, 50, 30, 0.5, 0]
    assert RESULT.as_dict()["detections"][1] == {"class_id": 0, "name": "cat", "score": 0.5, "box": (5, 5, 50, 30)}
    assert RESULT[1:2].as_darknet_labels() == "0 0.562500 0.625000 0.875000 0.750000\n"
    assert repr(RESULT) == "<Result a.jpg 40×20: 1 cat, 2 dog>"


def test_filtering():
    dogs = RESULT[RESULT.class_ids == 1]
    assert dogs == RESULT[[0, 2]] == RESULT[::2] == RESULT.filter(classes="dog") != RESULT
    assert dogs.boxes.tolist() == BOXES[::2].tolist()
    assert RESULT.filter(score_threshold=0.25, classes=[1]).scores.tolist() == [0.875]
    assert len(RESULT[[]]) == 0
    assert RESULT.filter(classes=[]) == RESULT
    for bad in (lambda: RESULT["dog"], lambda: RESULT[[True]], lambda: RESULT.filter(classes="cow")):
        with pytest.raises(Dark2OnnxError):
            bad()


def test_drawing_reads_no_picture_twice(detector, monkeypatch):
    read, read_file = [], pages._read_file
    monkeypatch.setattr(pages, "_read_file", lambda path: read.append(path) or read_file(path))
    drawn = [result.draw() for result in detector.stream(PICTURES)]
    assert detector.detect(SCENE)[:].draw() == drawn[0] != Image.open(SCENE).convert("RGB")
    assert len(read) == 5


def test_a_list_of_results_holds_no_pixels_but_can_be_drawn(detector):
    results, arrays = [], []
    for result in detector.stream([SCENE, SCENE.read_bytes(), *[SCENE] * 4]):
        results.append(result)
        arrays.append(weakref.ref(result.pixels()))
    gc.collect()
    assert [array() is None for array in arrays] == [True] * 5 + [False]
    assert results[0].draw() == results[1].draw() == results[-1].draw()


def test_a_generators_earlier_frames_are_not_drawn_from_its_reused_buffer(detector):
    first, _ = detector.stream(PIXELS.copy() for _ in range(2))
    with pytest.raises(Dark2OnnxError, match="no longer has its picture"):
        first.draw()
    assert first.draw(PIXELS) == detector.detect(SCENE).draw()
    with pytest.raises(Dark2OnnxError, match="640×400"):
        first.draw(PIXELS[1:])


def test_saving_never_replaces_the_picture(detector, tmp_path):
    path = shutil.copy(SCENE, tmp_path / "a.jpg")
    result = detector.detect(path)
    result.save(tmp_path / "out" / "a.png")
    assert np.array_equal(Image.open(tmp_path / "out" / "a.png"), result.draw())
    with pytest.raises(Dark2OnnxError, match="the picture itself"):
        result.save(tmp_path / "out" / ".." / "a.jpg")


def test_a_file_that_has_changed_is_not_drawn_on(detector, tmp_path):
    path = shutil.copy(SCENE, tmp_path / "a.jpg")
    result, _ = detector.detect([path, SCENE])
    Image.new("RGB", (640, 400)).save(path)
    with pytest.raises(Dark2OnnxError, match=r"a\.jpg: has changed"):
        result.draw()


def test_a_result_pickles_without_its_pixels(detector):
    for picture in (PIXELS, SCENE):
        result = detector.detect(picture)
        pickled = pickle.dumps(result)
        assert pickle.loads(pickled) == result and len(pickled) < 3000
    assert pickle.loads(pickled).draw() == result.draw()


def test_captions_can_be_left_out():
    blank = np.zeros((RESULT.height, RESULT.width, 3), np.uint8)
    plain, captioned = (np.count_nonzero(RESULT.draw(blank, captions=wanted)) for wanted in (False, True))
    assert 0 < plain < captioned
