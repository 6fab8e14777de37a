"""max_loss is a promise about pictures that convert has not used, on the provider that will run the file."""

import shutil

import numpy as np
import pytest
from helpers import PICTURES, conv, head, network_of, with_values
from PIL import Image

from dark2onnx import AccuracyError, build
from dark2onnx.conversion.precision.agreement import Agreement
from dark2onnx.conversion.precision.inputs import PictureSet
from dark2onnx.conversion.precision.likeness import count_new_objects, in_halves
from dark2onnx.model.plan import BuildPlan
from dark2onnx.runtime.providers.cpu import Cpu
from dark2onnx.runtime.providers.tensorrt import TensorRt
from dark2onnx.runtime.providers.tensorrt_rtx import TensorRtRtx

pytestmark = pytest.mark.usefixtures("untimed")


def folder_of(tmp_path, *pictures):
    """Each is a scene's number, or a flat colour."""
    folder = tmp_path / f"pictures-{len(list(tmp_path.iterdir()))}"
    folder.mkdir()
    for index, picture in enumerate(pictures):
        if isinstance(picture, int):
            shutil.copy(PICTURES / f"scene-{picture}.jpg", folder / f"{index}.jpg")
        else:
            Image.new("RGB", (64, 64), picture).save(folder / f"{index}.png")
    return folder


def test_the_pictures_that_check_a_file_have_no_part_in_it(sample, tmp_path):
    def weights(*pictures):
        folder = folder_of(tmp_path, *pictures)
        return build(sample, precision="int8", calibration=folder, max_loss=1).model.graph.initializer

    usual = weights(1, 2, 3, 4)
    assert weights(1, "white", 3, "red") == usual != weights(2, 1, 4, 3)


@pytest.mark.parametrize(
    "pictures", [(1,), (1, 1, 1, 1), (3, "gray", "white", "black"), ("gray", "white", "black", "silver")], ids=str
)
@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_too_few_objects_are_refused_with_the_number_to_add(sample, tmp_path, pictures, precision):
    options = {"precision": precision, "calibration": folder_of(tmp_path, *pictures)}
    with pytest.raises(AccuracyError, match=r"too little evidence .* Add \d+ pictures"):
        build(sample, **options)
    assert build(sample, **options, max_loss=1).info.plan.precision == precision


def frames_of(tmp_path, scenes, count):
    """Each scene with grain, a flicker and a shake, as from a hand-held camera."""
    rng = np.random.default_rng(0)
    for scene in scenes:
        pixels = np.asarray(Image.open(PICTURES / f"scene-{scene}.jpg"))
        for index in range(count):
            frame = np.roll(pixels, index % 2, axis=1) * rng.uniform(0.95, 1.05) + rng.normal(0, 3, pixels.shape)
            Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(tmp_path / f"{scene}-{index}.jpg")
    return tmp_path


@pytest.mark.parametrize("scenes", [(1,), (1, 2)], ids=str)
def test_frames_of_a_video_are_no_more_evidence_than_one_of_them(sample, tmp_path, scenes):
    with pytest.raises(AccuracyError, match=r"too little evidence .* counts once"):
        build(sample, precision="int8", calibration=frames_of(tmp_path, scenes, 8))


def test_near_copies_count_once_for_a_classifier(tmp_path):
    network = network_of(tmp_path, conv(4) + conv(4) + "[avgpool] [softmax]", size=128)
    with pytest.raises(AccuracyError, match="and there are 4"):
        build(network, precision="int8", calibration=frames_of(folder_of(tmp_path), (1, 2, 3, 4), 6))


def test_a_scene_stays_in_one_half():
    rng = np.random.default_rng(0)
    scenes = rng.random((4, 1, 16, 16))
    frames = [scenes[number] + number * 10 + rng.normal(0, 0.01, (16, 16)) for number in (0, 0, 1, 2, 1, 3, 3, 2)]
    assert [[int(frame.mean() // 10) for frame in half] for half in in_halves(frames)] == [[0, 0, 2, 2], [1, 1, 3, 3]]


def test_a_pan_is_one_scene():
    wide = np.random.default_rng(0).random((1, 16, 32)).repeat(8, axis=2)
    frames = [wide[..., left : left + 128] for left in range(40)]
    assert sum(count_new_objects(frames, [np.array([[0, 0, 99, 9, 1, 0]], np.float32)] * 40)) == 1


def test_what_passes_a_fixed_camera_counts_and_what_is_parked_counts_once():
    scene, elsewhere = np.random.default_rng(0).random((2, 1, 16, 16))
    found = [np.array([[0, 0, 9, 9, 1, 0], [x, 20, x + 9, 29, 1, 0]], np.float32) for x in (0, 1, 20, 20)]
    assert count_new_objects([scene, scene, scene, elsewhere], found) == [2, 0, 1, 2]


def test_a_loss_that_was_not_measured_is_not_reported_as_0(sample):
    assert build(sample, precision="fp16").loss is None
    assert build(sample, precision="fp16", calibration=PICTURES).loss == 0


def test_auto_keeps_float32_on_too_little_evidence(sample, tmp_path, script):
    script(QuantizeLinear=0.1, Cast=0.2)
    conversion = build(
        sample, tune="auto", precision="auto", provider="cpu", calibration=folder_of(tmp_path, 3, "gray")
    )
    assert conversion.info.plan.precision == "fp32" and "too little evidence" in conversion.notes[0]


def test_a_classifier_needs_two_dozen_pictures(tmp_path):
    network = network_of(tmp_path, conv(4) + conv(4) + "[avgpool] [softmax]")
    with pytest.raises(AccuracyError, match="Add 20 pictures"):
        build(network, precision="int8", calibration=PICTURES)
    with pytest.raises(AccuracyError, match="synthetic pictures give too little evidence"):
        build(network, precision="bf16")
    colours = [f"#{shade:02x}40{255 - shade:02x}" for shade in range(0, 240, 10)]
    conversion = build(network, precision="bf16", calibration=folder_of(tmp_path, *colours))
    assert "of 60 views" in conversion.findings["loss"]


def test_a_network_whose_scores_never_move_is_held_to_its_maps(tmp_path):
    def edit(values):
        values[-70:-56] = -3
        values[-56:] /= 50

    conversion = build(with_values(tmp_path, conv(4, 3) + head(), edit), precision="int8", calibration=PICTURES)
    assert "RMS error" in conversion.findings["loss"]


def test_the_loss_is_measured_on_the_gpu_where_there_is_one(sample, monkeypatch):
    """The CPU stands in for it: first as it is, and then with a kernel that is wrong."""
    options = {"tune": "tensorrt", "precision": "int8", "calibration": PICTURES}
    for provider in (TensorRt, TensorRtRtx):
        monkeypatch.setattr(provider, "missing", lambda *_: ["a GPU"])
    assert "not measured on tensorrt" in build(sample, **options).notes[0]

    def opened(_, request):
        executor = Cpu().open(request)
        run = executor.run
        executor.run = lambda feeds: [output * gain for output in run(feeds)]
        return executor

    monkeypatch.setattr(TensorRt, "missing", lambda *_: [])
    monkeypatch.setattr(TensorRt, "device_name", lambda *_: "a stand-in")
    monkeypatch.setattr(TensorRt, "open", opened)
    gain = 1
    conversion = build(sample, **options)
    assert conversion.notes == [] and conversion.findings["checked"].startswith("on tensorrt")
    gain = 0.5
    with pytest.raises(AccuracyError, match=r"may lose .* on new pictures"):
        build(sample, **options)


@pytest.mark.parametrize(("pictures", "expected"), [(6, 1), (100, 0)])
def test_matches_that_are_only_just_matches_count_against_few_objects(sample, pictures, expected):
    def answers(score):
        result = np.array([[50, 50, 20, 20, score, 0, 0]], np.float32)[..., None]
        maps = dict.fromkeys(sample.last_maps, np.zeros((1, 1)))
        return [{"images": np.zeros((1, 3, 160, 192)), sample.output: result, **maps}] * pictures

    unrelated = list(np.random.default_rng(0).random((pictures, 3, 8, 8)))
    agreement = Agreement(sample, PictureSet(unrelated, BuildPlan(), {}), answers(0.6))
    result = agreement.compare(answers(0.66))
    assert (result.loss(), result.loss(agreement.doubt)) == (0, expected)
