"""`--layout opencv` against OpenCV 4's own Darknet reader, and against the oracle in every OpenCV."""

import numpy as np
import pytest
from environments import RUNNERS, python_of, run
from helpers import conv, head, network_of, noise
from subjects import REFERENCE, SOURCES, load_subject

import dark2onnx

VERSIONS = ["opencv-4.5.5", "opencv-4.6", "opencv-4", "opencv-5"]
_PUBLISHED = [*REFERENCE.glob("trained/*/model.cfg"), *REFERENCE.glob("wild/trained/yololite-coco/model.cfg")]
TRAINED = {"shapes": SOURCES["shapes"]} | {cfg.parent.name: (cfg, REFERENCE / "images") for cfg in sorted(_PUBLISHED)}
ZEROED_BELOW = 0.2


def heads_in(version, feeds, folder, *files):
    np.save(folder / "feeds.npy", feeds)
    run(python_of(version), RUNNERS / "on_opencv_heads.py", "feeds.npy", "heads.npz", *files, cwd=folder)
    with np.load(folder / "heads.npz") as saved:
        return list(saved.values())


def check_against_the_oracle(version, network, images, folder, **options):
    dark2onnx.save(dark2onnx.convert(network, layout="opencv", **options), folder / "model.onnx")
    feeds = images[None] if "batch" in options else images[:, None]
    expected = dark2onnx.evaluate(network, images)["output0"].transpose(0, 2, 1)
    expected[..., :4] /= network.size * 2
    start = 0
    for rows, described in zip(heads_in(version, feeds, folder, "model.onnx"), network.heads, strict=True):
        by_cell = rows.reshape(len(images), -1, len(described.anchors), rows.shape[-1])
        by_anchor = np.delete(by_cell, 4, axis=3).swapaxes(1, 2).reshape(len(images), -1, expected.shape[2])
        stop = start + by_anchor.shape[1]
        np.testing.assert_allclose(by_anchor, expected[:, start:stop], rtol=1e-4, atol=1e-4)
        start = stop
    assert start == expected.shape[1]


@pytest.mark.parametrize("name", TRAINED)
def test_rows_equal_those_of_opencvs_darknet_reader(name, tmp_path):
    cfg, subject = TRAINED[name][0], load_subject(*TRAINED[name])
    theirs = heads_in("opencv-4", subject.feeds(), tmp_path, cfg.with_suffix(".weights"), cfg)
    ours = heads_in("opencv-4", subject.feeds(), tmp_path, subject.write(tmp_path / "model.onnx", layout="opencv"))
    assert [rows.shape for rows in ours] == [rows.shape for rows in theirs]
    got, want = np.concatenate(ours, axis=1), np.concatenate(theirs, axis=1)
    is_zeroed = want == 0
    assert (want[..., 5:] > 0.5).any()
    if "[region]" not in cfg.read_text():  # where the reader also zeroes what its own NMS suppresses
        assert got[is_zeroed].max() < ZEROED_BELOW + 0.002
    # Its batch normalisation has another epsilon than Darknet's.
    np.testing.assert_allclose(got[~is_zeroed], want[~is_zeroed], rtol=0.005, atol=0.002)


@pytest.mark.parametrize("version", VERSIONS)
def test_rows_equal_the_oracles(version, subject, tmp_path):
    check_against_the_oracle(version, subject.network, subject.images, tmp_path)


@pytest.mark.parametrize("version", ["opencv-4", "opencv-5"])
def test_a_batch(version, shapes, tmp_path):
    check_against_the_oracle(version, shapes.network, shapes.images, tmp_path, batch="dynamic")


def test_a_dynamic_size_in_opencv_5(shapes, tmp_path):
    check_against_the_oracle("opencv-5", shapes.network, shapes.images, tmp_path, size="dynamic")


@pytest.mark.parametrize("version", VERSIONS[:2])
@pytest.mark.parametrize("tune", ["portable", "cuda"])
def test_old_versions_get_clips_and_gpu_tunings_in_this_layout(version, tune, tmp_path):
    layers = conv(8, 3, "relu6") + conv(8, 1, "hardtan") + conv(8, 1, "hard_mish") + head(3)
    check_against_the_oracle(version, network_of(tmp_path, layers), noise(2, 3, 12, 16) * 20, tmp_path, tune=tune)
