"""The code in the pages on deploying, run as it is written there."""

import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from environments import ROOT, node_modules, python_of, run
from pages import TEXT, recipe
from PIL import Image
from servers import triton
from subjects import check_detections

from dark2onnx.oracle.boxes import iou, to_corners

PICTURE = ROOT / "models/pictures/scene-1.jpg"
SAVE = "\nnp.savez('recipe.npz', images=images, output0=output0)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    shutil.copytree(ROOT / "models", folder / "models")
    for line in dict.fromkeys(re.findall(r"^dark2onnx .*", TEXT, re.MULTILINE)):
        run(sys.executable, "-m", *shlex.split(line), cwd=folder)
    return folder


def check_labelled_shapes_are_found(corners, labels):
    """`corners` are fractions of the picture. Each recipe resizes in its own way, so the match is loose."""
    truths = np.loadtxt(PICTURE.with_suffix(".txt"), ndmin=2)
    assert len(corners) == len(truths)
    for label, box in zip(truths[:, 0], to_corners(truths[:, 1:]), strict=True):
        assert iou(box, corners[labels == label]).max() > 0.7


def check_saved(shapes, folder):
    with np.load(folder / "recipe.npz") as saved:
        shapes.on(saved["images"]).check(saved["output0"])
        (rows,) = shapes.detections(saved["output0"])
    (folder / "recipe.npz").unlink()
    check_labelled_shapes_are_found(rows[:, :4] / (shapes.network.size * 2), rows[:, 5])


def printed_rows(text):
    """Lines of class, score, left, top, width and height."""
    return np.loadtxt(re.findall(r"^\d+ [\d.]+ .*", text, re.MULTILINE), ndmin=2)


def check_printed(text):
    rows = printed_rows(text)
    with Image.open(PICTURE) as picture:
        corners = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:]]) / (picture.size * 2)
    check_labelled_shapes_are_found(corners, rows[:, 0])


@pytest.mark.parametrize(("heading", "consumer"), [("ONNX Runtime", "onnxruntime-1.22"), ("OpenVINO", "openvino")])
def test_tensor_recipe(heading, consumer, shapes, folder):
    run(python_of(consumer), "-c", recipe(heading) + SAVE, cwd=folder)
    check_saved(shapes, folder)


@pytest.mark.parametrize("consumer", ["opencv-4.5.5", "opencv-4.6", "opencv-4", "opencv-5"])
def test_opencv_recipes(consumer, shapes, folder):
    check_printed(run(python_of(consumer), "-c", recipe("The default file") + SAVE, cwd=folder).stdout)
    check_saved(shapes, folder)
    check_printed(run(python_of(consumer), "-c", recipe("Code written for readNetFromDarknet"), cwd=folder).stdout)


def test_the_classic_loop_prints_the_same_with_opencvs_darknet_reader(folder):
    ours = recipe("Code written for readNetFromDarknet")
    theirs = re.sub(r"readNetFromONNX.*", 'readNetFromDarknet("models/shapes.cfg", "models/shapes.weights")', ours)
    assert theirs != ours
    got, want = (printed_rows(run(python_of("opencv-4"), "-c", code, cwd=folder).stdout) for code in (ours, theirs))
    np.testing.assert_allclose(got[:, :2], want[:, :2], atol=0.002)
    np.testing.assert_allclose(got[:, 2:], want[:, 2:], atol=0.1)


def test_detection_model_recipe_gives_what_detection_model_does(folder):
    compare = """
model = cv2.dnn.DetectionModel("models/shapes.weights", "models/shapes.cfg")
model.setInputParams(1 / 255, (192, 160), swapRB=True)
for ours, theirs in zip(detect(frame, 0.25, 0.45), model.detect(frame, 0.25, 0.45), strict=True):
    assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
for label, score, box in zip(*model.detect(frame, 0.25, 0.45), strict=True):
    labels, scores, boxes = detect(frame, 0.25, 0.45)
    assert ((labels == label) & (abs(scores - score) < 0.05) & (abs(boxes - box).max(axis=1) <= 3)).any()
"""
    check_printed(run(python_of("detector"), "-c", recipe("In place of DetectionModel") + compare, cwd=folder).stdout)


def test_darknet_py_recipe(shapes, folder):
    show = """
assert detections == sorted(detections, key=lambda item: float(item[1]))
for name, percent, (x, y, w, h) in detections:
    print(class_names.index(name), percent, x - w / 2, y - h / 2, w, h)
"""
    check_printed(run(sys.executable, "-c", recipe("In place of darknet.py") + show, cwd=folder).stdout)


def test_rockchip_recipe(shapes, folder):
    (folder / "heads.py").write_text(recipe("Raw heads"))
    run(python_of("rknn"), "-c", recipe("Rockchip") + "np.save('rows.npy', rows)", cwd=folder)
    (rows,) = shapes.detections(np.load(folder / "rows.npy").T[None])
    check_labelled_shapes_are_found(rows[:, :4] / (shapes.network.size * 2), rows[:, 5])
    assert (folder / "shapes.rknn").stat().st_size


@pytest.mark.parametrize(
    ("heading", "consumer", "more"),
    [("ncnn", "ncnn", ""), ("LiteRT", "litert", "images = pixels.transpose(0, 3, 1, 2)")],
)
def test_recipe_with_a_converter(heading, consumer, more, shapes, folder):
    program, *arguments = shlex.split(recipe(heading, "console").splitlines()[-1].removeprefix("$ "))
    run(python_of(consumer).with_name(program), *arguments, cwd=folder)
    run(python_of(consumer), "-c", recipe(heading) + more + SAVE, cwd=folder)
    check_saved(shapes, folder)


def test_ultralytics_recipe(folder):
    check_printed(run(python_of("ultralytics"), "-c", recipe("Ultralytics"), cwd=folder).stdout)


def test_triton_recipe(shapes, folder, tmp_path):
    with triton(folder / "triton-models", tmp_path) as address:
        run(python_of("triton"), "-c", recipe("Triton").replace("localhost:8000", address) + SAVE, cwd=folder)
    check_saved(shapes, folder)


def test_web_recipe(shapes, folder):
    (folder / "node_modules").symlink_to(node_modules())
    (folder / "canvas.bin").write_bytes(Image.fromarray(shapes.pixels[0]).convert("RGBA").tobytes())
    use = """
        import { readFileSync } from "node:fs";
        const detect = await createDetector(readFileSync("shapes-web.onnx"));
        console.log(JSON.stringify(await detect(new Uint8ClampedArray(readFileSync("canvas.bin")))));
    """
    (folder / "recipe.mjs").write_text(recipe("onnxruntime-web", "js") + use)
    found = np.array(json.loads(run("node", "recipe.mjs", cwd=folder).stdout))
    check_detections([found], shapes.detections(shapes.expected[:1]))


def test_python_bundle_recipe(folder):
    run(sys.executable, "-c", recipe("Bundles"), cwd=folder)
    assert (folder / "fixed-batch/detector/1/model.onnx").read_bytes() == (folder / "shapes.onnx").read_bytes()


@pytest.mark.parametrize(
    ("file", "fed", "order"), [("hank.onnx", "frame", "confs, boxes"), ("pytorch-yolov4.onnx", "input", "boxes, confs")]
)
def test_code_for_other_converters_keeps_working(file, fed, order, shapes, folder):
    np.save(folder / "images.npy", shapes.images[:1])
    code = (
        "import numpy as np, onnxruntime\n"
        f"{order} = onnxruntime.InferenceSession({file!r}).run(None, {{{fed!r}: np.load('images.npy')}})\n"
        "np.savez('theirs.npz', boxes=boxes, confs=confs)"
    )
    run(python_of("onnxruntime-1.22"), "-c", code, cwd=folder)
    rows = shapes.expected[0].T
    with np.load(folder / "theirs.npz") as saved:
        np.testing.assert_allclose(saved["confs"][0], rows[:, 4:], atol=1e-4)
        np.testing.assert_allclose(
            saved["boxes"][0, :, 0], to_corners(rows[:, :4]) / (shapes.network.size * 2), atol=1e-4
        )
