import pickle
import tracemalloc

import cv2
import numpy as np
import pytest
from helpers import PICTURES, assert_close, conv, head, network_of
from PIL import Image

import dark2onnx
from dark2onnx import Dark2OnnxError, Detector
from dark2onnx.detection.tiles import tile_regions
from dark2onnx.runtime.session import Session
from dark2onnx.vision.boxes import iou, to_corners

SCENES = sorted(PICTURES.glob("*.jpg"))


@pytest.fixture
def spotter(sample, monkeypatch):
    """A stand-in for the network boxes each white patch that it sees, unless that is tiny."""

    def run(_session, feeds):
        output = np.zeros((len(feeds["images"]), 7, 50), np.float32)
        for image, columns in zip(feeds["images"], output, strict=True):
            patches = cv2.connectedComponentsWithStats((image[0] > 0.5).astype(np.uint8))[2][1:, :4]
            for column, (x, y, w, h) in zip(columns.T, patches[patches[:, 2:].min(axis=1) >= 8], strict=False):
                column[:5] = x + w / 2, y + h / 2, w, h, 0.9
        return {"output0": output}

    detector = Detector(sample, tiles=True, provider="cpu", batch=4)
    monkeypatch.setattr(Session, "run", run)
    return detector


@pytest.mark.parametrize("seed", range(6))
def test_an_object_is_found_once_and_whole_wherever_tiles_cut_it(spotter, seed):
    rng = np.random.default_rng(seed)
    picture = np.zeros((1500, 2400, 3), np.uint8)
    corners = np.array([(x, y) for y in range(0, 1500, 500) for x in range(0, 2400, 600)])
    corners += rng.integers(0, 100, corners.shape)
    # All too thin for the view of the whole picture, and up to three tiles long.
    sizes = rng.permuted(rng.integers([16, 16], [60, 380], corners.shape), axis=1)
    want = np.hstack([corners, corners + sizes])
    for left, top, right, bottom in want:
        picture[top:bottom, left:right] = 255
    result = spotter.detect(picture)
    assert sorted(result.boxes.tolist()) == sorted(want.tolist())
    assert np.allclose(result.scores, 0.9)
    assert len(spotter.detect(picture, max_detections=3)) == 3


def test_neighbours_stay_apart_and_a_large_object_is_one(spotter):
    picture = np.zeros((900, 1200, 3), np.uint8)
    want = np.array([[30, 30, 400, 50], [30, 54, 400, 74], [500, 200, 1100, 800]])
    for left, top, right, bottom in want:
        picture[top:bottom, left:right] = 255
    result = spotter.detect(picture)
    assert len(result) == 3 and iou(want, result.boxes).max(axis=1).min() > 0.95
    assert len(spotter.detect(picture * 0)) == 0


@pytest.mark.parametrize("picture", [(193, 10), (500, 161), (3840, 2160)])
def test_tiles_cover_the_picture_and_overlap_by_a_fifth(picture):
    regions = np.array(tile_regions(picture, (192, 160)))
    for axis, side in enumerate((192, 160)):
        starts, stops = np.unique(regions[:, axis]), np.unique(regions[:, axis + 2])
        assert (starts[0], stops[-1]) == (0, picture[axis])
        assert set(stops - starts) == {min(side, picture[axis])}
        assert (stops[:-1] - starts[1:] >= side // 5).all()


@pytest.fixture(scope="module")
def mosaic():
    """The sample's scenes, scattered over a picture so large that their shapes are lost in it."""
    canvas = Image.new("RGB", (1500, 900), Image.open(SCENES[0]).getpixel((0, 0)))
    truths = []
    for scene, corner in zip(SCENES, [(90, 70), (1000, 100), (400, 600), (1250, 700)], strict=True):
        canvas.paste(Image.open(scene).resize((192, 160)), corner)
        labels = np.loadtxt(scene.with_suffix(".txt"), ndmin=2)
        truths.append(to_corners(labels[:, 1:]) * [192, 160, 192, 160] + corner * 2)
    return np.asarray(canvas), np.concatenate(truths)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "nms", "input": "picture", "batch": 3},
        {"layout": "raw", "input": "uint8", "batch": "dynamic"},
        {"layout": "boxes-confs", "resize": "letterbox"},
    ],
)
def test_tiles_find_what_the_whole_picture_loses(sample, mosaic, options):
    pixels, truths = mosaic
    model = dark2onnx.convert(sample, **options)
    whole, tiled = Detector(model), Detector(model, tiles=True)

    def recall(result):
        return (iou(truths, result.boxes).max(axis=1, initial=0) > 0.5).mean()

    assert recall(whole.detect(pixels)) < 0.3 and recall(tiled.detect(pixels)) > 0.9
    assert ["tiles=True" in note for note in whole.notes] == [True] and not tiled.notes
    small = pixels[70:230, 90:260]
    assert_close(tiled.detect(small).as_array(), whole.detect(small).as_array())


def test_a_tile_size_means_tiles_and_is_pickled(sample, mosaic):
    detector = pickle.loads(pickle.dumps(Detector(sample, tile_size="1500x900")))
    assert "in tiles of 1500×900" in repr(detector)
    assert detector.detect(mosaic[0]) == Detector(sample).detect(mosaic[0])


def test_memory_does_not_grow_with_the_number_of_tiles(spotter):
    peaks = []
    for side in (1000, 3000):
        picture = np.zeros((side, side, 3), np.uint8)
        tracemalloc.start()
        spotter.detect(picture)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    held_by_all_tiles = len(tile_regions((3000, 3000), (192, 160))) * 192 * 160 * 3 * 4
    assert peaks[1] - peaks[0] < held_by_all_tiles / 5


def test_what_cannot_be_tiled_is_refused(sample, tmp_path):
    recurrent = "[crnn] output=4 hidden=4 size=3 pad=1 activation=leaky" + head()
    for layers, reason in ((conv(9, 3) + "[avgpool] [softmax]", "classifier"), (recurrent, "recurrent")):
        network = network_of(tmp_path, layers)
        with pytest.raises(Dark2OnnxError, match=reason):
            Detector(network, tiles=True)
        detector = Detector(network)
        detector.detect(SCENES[0])
        assert not any("tiles" in note for note in detector.notes)
    for size in ("dynamic", "8x8", "wide"):
        with pytest.raises(Dark2OnnxError, match="tile_size must be WxH"):
            Detector(sample, tile_size=size)
