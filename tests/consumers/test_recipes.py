"""The code in docs/deploy.md, run as it is written there."""

import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from environments import ROOT, node_modules, python_of, run
from PIL import Image
from servers import triton
from subjects import check_detections

from dark2onnx.oracle.boxes import iou, to_corners

PAGE = (ROOT / "docs/deploy.md").read_text()
PICTURE = ROOT / "models/pictures/scene-1.jpg"
SAVE = "\nnp.savez('recipe.npz', images=images, output0=output0)"


def recipe(heading, language="python"):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    (code,) = re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    return code


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    shutil.copytree(ROOT / "models", folder / "models")
    for line in re.findall(r"^dark2onnx .*", PAGE, re.MULTILINE):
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


def check_printed(text):
    """Lines of class, score, left, top, width and height."""
    rows = np.loadtxt(re.findall(r"^\d+ [\d.]+ .*", text, re.MULTILINE), ndmin=2)
    with Image.open(PICTURE) as picture:
        corners = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:]]) / (picture.size * 2)
    check_labelled_shapes_are_found(corners, rows[:, 0])


@pytest.mark.parametrize(("heading", "consumer"), [("ONNX Runtime", "onnxruntime-1.22"), ("OpenVINO", "openvino")])
def test_tensor_recipe(heading, consumer, shapes, folder):
    run(python_of(consumer), "-c", recipe(heading) + SAVE, cwd=folder)
    check_saved(shapes, folder)


@pytest.mark.parametrize("consumer", ["opencv-4", "opencv-5"])
def test_opencv_recipe(consumer, shapes, folder):
    check_printed(run(python_of(consumer), "-c", recipe("OpenCV") + SAVE, cwd=folder).stdout)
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
