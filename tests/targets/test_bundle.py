"""`bundle`. DeepStream and Frigate cannot be installed, so small readers here follow their documented contracts."""

import ast
import configparser
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
import pytest
from helpers import cli
from other_families import invent_cornernet

import dark2onnx
from dark2onnx.base.errors import FileError, ModelError, OptionError
from dark2onnx.frontends.cornernet.loader import SQUEEZE
from dark2onnx.ir.rules import NmsRule
from dark2onnx.oracle.boxes import iou, suppress, to_corners
from dark2onnx.oracle.resizing import prepare
from dark2onnx.runtime.ort import onnxruntime
from dark2onnx.targets import bundle
from dark2onnx.vision.pictures.arrays import read_picture

MODELS = Path(__file__).parents[2] / "models"
SUITED = {"triton": {}, "deepstream": {"layout": "deepstream"}, "frigate": {}}
YOLO = "[convolutional]\nfilters={filters}\nsize=1\nstride=8\nactivation=linear\n[yolo]\nmask=0\nanchors=4,4\nnum=1\n"
TINY = {
    "grey": "channels=1\n" + YOLO.format(filters=6) + "classes=1\n",
    "few-boxes": "channels=3\n" + YOLO.format(filters=85) + "classes=80\n",
    "classifier": "channels=3\n[convolutional]\nfilters=3\nsize=1\nactivation=linear\n[avgpool]\n[softmax]\n",
    "recurrent": "channels=3\ntime_steps=1\n[crnn]\nsize=1\nstride=1\npad=1\noutput=2\nhidden=2\nactivation=leaky\n"
    + YOLO.format(filters=6)
    + "classes=1\n",
    "tree": "channels=3\n[convolutional]\nfilters=7\nsize=1\nstride=8\nactivation=linear\n"
    "[region]\nanchors=1,1\nnum=1\nclasses=2\ncoords=4\nsoftmax=1\ntree=tiny.tree\n",
}


@cache
def shapes():
    return dark2onnx.load(MODELS / "shapes.cfg")


def tiny(kind, folder):
    (folder / "tiny.cfg").write_text(f"[net]\nbatch=1\nsubdivisions=1\nwidth=32\nheight=32\n{TINY[kind]}")
    (folder / "tiny.tree").write_text("animal -1\ndog 0\n")
    weights = np.random.default_rng(0).uniform(0.1, 0.5, 1000).astype("<f4")
    (folder / "tiny.weights").write_bytes(np.array([0, 2, 5, 64, 0], "<i4").tobytes() + weights.tobytes())
    return dark2onnx.load(folder / "tiny.cfg", allow_extra_weights=True)


def make(target, folder, network=None, convert=None, **options):
    model = dark2onnx.convert(network or shapes(), **SUITED[target] | (convert or {}))
    return bundle(model, target=target, output=folder, **options)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def frames():
    """RGB bytes at the network's size."""
    for path in sorted((MODELS / "pictures").glob("*.jpg")):
        image, _ = prepare(read_picture(path, 3), shapes().resize, shapes().size)
        yield np.rint(image.transpose(1, 2, 0) * 255).astype(np.uint8)


def oracle(frame, rule, score, overlap):
    rows = dark2onnx.evaluate(shapes(), frame.transpose(2, 0, 1)[None] / 255)["output0"][0].T
    found = suppress(to_corners(rows[:, :4]), rows[:, 4:], shapes().size, rule, score, overlap)
    assert len(found)
    return found


def check_found(found, expected):
    """`found` holds box, score and name. Near-equal scores may come in either order."""
    found, expected = sorted(found, key=lambda item: item[0][0]), expected[expected[:, 0].argsort()]
    assert [name for *_, name in found] == [shapes().names[int(label)] for label in expected[:, 5]]
    np.testing.assert_allclose([box for box, *_ in found], expected[:, :4], atol=0.02)
    np.testing.assert_allclose([score for _, score, _ in found], expected[:, 4], atol=2e-4)


def greedy(rows, overlap, by_class):
    kept = rows[:0]
    for row in rows[np.argsort(-rows[:, 4])]:
        earlier = kept[kept[:, 5] == row[5]] if by_class else kept
        if not (iou(row[:4], earlier[:, :4]) > overlap).any():
            kept = np.vstack([kept, row])
    return kept


def run_file(path, fed):
    session = onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"])
    (output,) = session.run(None, {session.get_inputs()[0].name: fed})
    return output


def deepstream_config(folder, name="config_infer_primary.txt"):
    config = configparser.ConfigParser(interpolation=None)
    config.read(folder / name, "utf-8")
    return config["property"], config["class-attrs-all"]


def as_deepstream(folder, pictures):
    """nvinfer and DeepStream-Yolo's parser on one batch, told nothing but the config."""
    main, classes = deepstream_config(folder)
    assert len(pictures) <= main.getint("batch-size") and main["parse-bbox-func-name"] == "NvDsInferParseYolo"
    labels = [line.split(";")[0] for line in (folder / main["labelfile-path"]).read_text("utf-8").split("\n") if line]
    assert len(labels) == main.getint("num-detected-classes")
    colours = np.stack(pictures)[..., {"0": [0, 1, 2], "1": [2, 1, 0]}[main["model-color-format"]]]
    fed = colours.transpose(0, 3, 1, 2) * np.float32(main["net-scale-factor"])
    for rows in run_file(folder / main["onnx-file"], fed):
        assert set(rows[:, 5]) <= set(range(len(labels)))  # it indexes an array with these, unchecked
        rows[:, :4] = rows[:, :4].clip(0, fed.shape[:1:-1] * 2)
        is_box = (rows[:, 2:4] - rows[:, :2] >= 1).all(axis=1)
        rows = rows[is_box & (rows[:, 4] >= classes.getfloat("pre-cluster-threshold"))]
        overlap = {"2": classes.getfloat("nms-iou-threshold"), "4": 1}[main["cluster-mode"]]
        yield [(row[:4], row[4], labels[int(row[5])]) for row in greedy(rows, overlap, True)[: classes.getint("topk")]]


def frigate_config(folder):
    """The `model` section and the tracked names. tests/consumers reads the same file with Frigate's YAML parser."""
    text = (folder / "frigate-model.yml").read_text("utf-8")
    pairs = re.findall(r"^  (\w+): (.+)$", text, re.MULTILINE)
    model = {key: ast.literal_eval(value) if value[0] in '"0123456789' else value for key, value in pairs}
    return model, [ast.literal_eval(name) for name in re.findall(r"^    - (.+)$", text, re.MULTILINE)]


def frigate_labels(path):
    with path.open(encoding="utf-8") as file:
        lines = list(file)
    if not lines[0].partition(" ")[0].isdigit():
        return dict(enumerate(map(str.strip, lines)))
    return {int(line.partition(" ")[0]): line.partition(" ")[2].strip() for line in lines}


def frigate_nms(rows):
    """Frigate 0.18 gives corners to OpenCV's NMSBoxes, which reads the second corner as a width and a height."""
    misread = np.column_stack([rows[:, :2], rows[:, :2] + rows[:, 2:4], rows[:, 4], np.arange(len(rows))])
    return rows[greedy(misread, 0.4, False)[:20, 5].astype(int)]


def as_frigate(folder, mounted_at, picture):
    """The yolo-generic detector on one region, told nothing but the config."""
    model, tracked = frigate_config(folder)
    model_file, label_file = (
        folder / PurePosixPath(model[k]).relative_to(mounted_at) for k in ("path", "labelmap_path")
    )
    assert (model["model_type"], model["input_pixel_format"]) == ("yolo-generic", "rgb")
    assert picture.shape == (model["height"], model["width"], 3)
    fed = picture[None].transpose({"nchw": (0, 3, 1, 2), "nhwc": (0, 1, 2, 3)}[model["input_tensor"]])
    table = run_file(model_file, {"float": fed / np.float32(255), "int": fed}[model["input_dtype"]]).squeeze()
    table = table.T if table.shape[0] < table.shape[1] else table
    rows = np.column_stack([to_corners(table[:, :4]), table[:, 4:].max(axis=1), table[:, 4:].argmax(axis=1)])
    labels = frigate_labels(label_file)
    found = [(row[:4], row[4], labels[int(row[5])]) for row in frigate_nms(rows[rows[:, 4] > 0.4])]
    return [item for item in found if item[2] in tracked]


@pytest.mark.parametrize(
    "convert",
    [
        {"batch": 4},
        {"batch": "dynamic", "input_name": "input", "tune": "tensorrt"},
        {"batch": "dynamic", "layout": "nms", "tune": "tensorrt"},
    ],
)
def test_deepstream_finds_what_the_oracle_finds(convert, tmp_path):
    make("deepstream", tmp_path, convert=convert, batch=4)
    rule = shapes().nms if convert.get("layout") == "nms" else NmsRule(best_class_only=True)
    for frame, found in zip(frames(), as_deepstream(tmp_path, list(frames())), strict=True):
        expected = oracle(frame, rule, 0.25, 0.45)
        expected[:, :4] = expected[:, :4].clip(0, shapes().size * 2)
        check_found(found, expected)


@pytest.mark.parametrize(
    ("convert", "options", "expected"),
    [
        ({}, {}, {"maintain-aspect-ratio": "0", "network-mode": "0", "batch-size": "1", "cluster-mode": "2"}),
        ({"resize": "letterbox"}, {}, {"maintain-aspect-ratio": "1", "symmetric-padding": "1"}),
        ({"batch": 3}, {}, {"batch-size": "3", "model-engine-file": "model_b3_gpu0_fp32.engine"}),
        ({"score_threshold": 0.5, "max_detections": 7}, {}, {"pre-cluster-threshold": "0.5", "topk": "7"}),
        (
            {},
            {"score_threshold": 0, "iou_threshold": 0.6},
            {"pre-cluster-threshold": "0.0", "nms-iou-threshold": "0.6"},
        ),
        ({"layout": "nms", "tune": "tensorrt"}, {}, {"cluster-mode": "4"}),
        ({}, {"parser_library": " /a b\\c;#.so"}, {"custom-lib-path": "\\s/a\\sb\\\\c;#.so"}),
    ],
)
def test_deepstream_config_follows_the_model(convert, options, expected, tmp_path):
    make("deepstream", tmp_path, convert=convert, **options)
    main, classes = deepstream_config(tmp_path)
    assert {key: {**main, **classes}[key] for key in expected} == expected


def run_script(script, tmp_path):
    """Gives trtexec's options, and the files that they name."""
    if sys.platform == "win32":
        pytest.skip("the script is for a Linux server")
    stand_in = tmp_path / "trtexec"
    stand_in.write_text('#!/bin/sh\nprintf "%s\\n" "$PWD" "$@"\n')
    stand_in.chmod(0o755)
    on_path, named = (
        subprocess.check_output(["sh", script], env=os.environ | variables, text=True)
        for variables in ({"PATH": f"{tmp_path}:{os.environ['PATH']}"}, {"TRTEXEC": str(stand_in)})
    )
    assert on_path == named
    folder, *words = named.splitlines()
    options = {word.partition("=")[0]: word.partition("=")[2] for word in words}
    assert "--stronglyTyped" in options and not {"--fp16", "--int8"} & options.keys()
    return options, Path(folder, options["--onnx"]), Path(folder, options["--saveEngine"])


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_reduced_precision_gets_a_strongly_typed_engine(precision, tmp_path):
    options = {"layout": "deepstream", "tune": "tensorrt", "precision": precision, "batch": "dynamic"}
    model = dark2onnx.convert(shapes(), **options, input_name="$(a) b", calibration=MODELS / "pictures")

    folder = bundle(model, target="deepstream", output=tmp_path / "a b", batch=3).folder
    main, _ = deepstream_config(folder)
    given, source, engine = run_script(folder / "build_engine.sh", tmp_path)
    assert (main["network-mode"], main["strongly-typed"]) == ("0", "1") and "engine-create-func-name" not in main
    assert (source, engine) == (folder / main["onnx-file"], folder / main["model-engine-file"])
    assert (given["--minShapes"], given["--maxShapes"]) == ("$(a) b:1x3x160x192", "$(a) b:3x3x160x192")

    made = bundle(model, target="triton", output=tmp_path / "c")
    _, source, engine = run_script(made.folder / "model/build_engine.sh", tmp_path)
    assert source.is_file() and engine.parent == made.folder / "model/1" and "build_engine.sh" in made.next_step
    assert f'backend: "tensorrt"\ndefault_model_filename: "{engine.name}"' in triton_config(made.folder)


def test_older_deepstream_pins_the_decoding_to_float32(tmp_path):
    make("deepstream", tmp_path, convert={"precision": "fp16", "tune": "tensorrt"})
    main, _ = deepstream_config(tmp_path, "config_infer_primary_tensorrt8.txt")
    pinned = {pin.removesuffix(":fp32:gpu") for pin in main["layer-device-precision"].split(";")}
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    last_convolution = max(index for index, node in enumerate(nodes) if node.op_type == "Conv")
    decoding = {node.name for node in nodes[last_convolution:] if node.op_type in ("Exp", "Sigmoid", "Mul", "Add")}
    assert main["network-mode"] == "2" and decoding and decoding <= pinned
    assert not pinned & {node.name for node in nodes if node.op_type == "Conv"}


def test_deepstream_s_copy_of_an_nms_model_has_one_output_and_still_verifies(tmp_path):
    made = make("deepstream", tmp_path, convert={"layout": "nms", "tune": "tensorrt"})
    assert [value.name for value in onnx.load(tmp_path / "model.onnx").graph.output] == ["output0"]
    assert "truncated" in made.notes[0] and dark2onnx.verify(tmp_path / "model.onnx", shapes(), provider="cpu").passed


def test_deepstream_takes_a_grey_network(tmp_path):
    make("deepstream", tmp_path / "out", tiny("grey", tmp_path))
    assert deepstream_config(tmp_path / "out")[0]["model-color-format"] == "2"


@pytest.mark.parametrize("convert", [{}, {"input": "uint8"}, {"tune": "cpu", "cpu_block": 8, "input_name": "frame"}])
def test_frigate_finds_what_the_oracle_finds(convert, tmp_path):
    made = make("frigate", tmp_path / "shapes", convert=convert)
    assert "size=(192, 192)" in made.notes[0]
    for frame in frames():
        found = as_frigate(made.folder, "/config/model_cache/shapes", frame)
        check_found(found, frigate_nms(oracle(frame, NmsRule(best_class_only=True), 0.4, 1)))


def test_frigate_suppresses_a_neighbour_that_does_not_overlap():
    """As docs/bundles.md says."""
    rows = np.array([[100, 100, 120, 120, 0.9, 0], [125, 100, 145, 120, 0.8, 1]])
    assert len(frigate_nms(rows)) == 1 and len(greedy(rows, 0.4, False)) == 2


@pytest.mark.parametrize("tune", ["portable", "tensorrt"])
def test_int8_for_a_cpu_is_kept_off_the_gpu(tune, tmp_path):
    """tests/gpu shows that Frigate's CUDA graph refuses it."""
    model = dark2onnx.convert(shapes(), tune=tune, precision="int8", calibration=MODELS / "pictures")
    bundle(model, target="frigate", output=tmp_path / "a")
    bundle(model, target="triton", output=tmp_path / "b")
    config = (tmp_path / "a/frigate-model.yml").read_text()
    assert (
        ("    type: onnx\n    device: CPU\n" in config)
        == ("KIND_CPU" in triton_config(tmp_path / "b"))
        == (tune == "portable")
    )


def test_bfloat16_is_refused(tmp_path):
    with pytest.raises(ModelError, match='precision="fp32"'):
        make("triton", tmp_path, convert={"precision": "bf16"})


def test_frigate_reads_odd_names_and_paths_back(tmp_path):
    names, home = ("30 zone", 'a: "b" \\ #c', "猫\u2028\t🐈"), '/a "b"/\\c'
    make("frigate", tmp_path, replace(shapes(), names=names), container_path=home)
    model, tracked = frigate_config(tmp_path)
    assert frigate_labels(tmp_path / "labels.txt") == dict(enumerate(names))
    assert (model["path"], tracked) == (f"{home}/model.onnx", list(names))


def triton_config(folder):
    return (folder / "model/config.pbtxt").read_text()


@pytest.mark.parametrize(
    ("convert", "lines"),
    [
        ({}, ["max_batch_size: 0", "TYPE_FP32 dims: [1, 3, 160, 192]", "dims: [1, 7, {boxes}]"]),
        ({"batch": "dynamic"}, ["max_batch_size: 8", "dims: [3, 160, 192]", "dims: [7, {boxes}]"]),
        ({"batch": "dynamic", "input": "picture", "layout": "nms"}, ["TYPE_UINT8 dims: [-1, -1, 3]", "dims: [300, 6]"]),
        ({"batch": "dynamic", "layout": "nms"}, ['"truncated" data_type: TYPE_FP32 dims: [1]']),
        ({"size": "dynamic"}, ["dims: [1, 3, -1, -1]", "dims: [1, 7, -1]"]),
        ({"layout": "boxes-confs", "output_names": "a,b"}, ['"a" data_type: TYPE_FP32 dims: [1, {boxes}, 1, 4]']),
        ({"tune": "cpu", "cpu_block": 8}, ["KIND_CPU"]),
        ({"tune": "cuda"}, ["KIND_GPU"]),
        ({"tune": "tensorrt", "batch": "dynamic"}, ['"images:1x3x160x192"', '"images:8x3x160x192"']),
        ({"tune": "tensorrt", "batch": "dynamic", "input": "picture"}, ['"images:1x1x1x3"', '"images:8x160x192x3"']),
        ({"input_name": 'é"\\'}, ['name: "\\303\\251\\"\\\\"']),
    ],
)
def test_triton_config_follows_the_model(convert, lines, tmp_path):
    made = make("triton", tmp_path, convert=convert)
    config, is_dynamic = triton_config(tmp_path), convert.get("batch") == "dynamic"
    for line in lines:
        assert line.format(boxes=shapes().shapes[shapes().output][-1]) in config
    assert ("dynamic_batching" in config, "batch is fixed" in str(made.notes)) == (is_dynamic, not is_dynamic)
    assert ("trt_engine_cache_enable" in config) == (convert.get("tune") == "tensorrt")
    assert "label_filename" not in config


def test_a_triton_engine_is_built_for_the_size_in_use(tmp_path):
    for size, largest in ((None, "2x3x160x192"), ("384x320", "2x3x320x384")):
        convert = {"tune": "tensorrt", "batch": "dynamic", "size": "dynamic"}
        make("triton", tmp_path, convert=convert, batch=2, size=size, overwrite=True)
        assert f'"trt_profile_max_shapes" value: "images:{largest}"' in triton_config(tmp_path)


def test_triton_engines_are_kept_apart_by_model_and_batch(tmp_path):
    def cache_of(model, batch):
        bundle(model, target="triton", output=tmp_path, overwrite=True, batch=batch, engine_cache="/engines")
        return re.search(r'"/engines/dark2onnx-\w+"', triton_config(tmp_path))[0]

    model = dark2onnx.convert(shapes(), tune="tensorrt", batch="dynamic")
    first = cache_of(model, 8)
    assert first == cache_of(model, 8) != cache_of(model, 4)
    weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = bytes(len(weights.raw_data))
    assert cache_of(model, 8) != first


@pytest.mark.parametrize(
    ("kind", "line"),
    [("classifier", 'label_filename: "labels.txt"'), ("recurrent", '"state_0_out"'), ("tree", '"objectness"')],
)
def test_triton_serves_what_the_others_cannot(kind, line, tmp_path):
    network = tiny(kind, tmp_path)
    make("triton", tmp_path / "out", network)
    assert line in triton_config(tmp_path / "out")
    with pytest.raises(ModelError, match="No convert option changes that"):
        make("frigate", tmp_path / "other", network)


@pytest.mark.parametrize(
    ("target", "kind", "words"),
    [
        ("frigate", "grey", "1 channels"),
        ("deepstream", "recurrent", "recurrent"),
        ("deepstream", "classifier", "not a"),
    ],
)
def test_networks_that_no_option_suits(target, kind, words, tmp_path):
    with pytest.raises(ModelError, match=words):
        bundle(dark2onnx.convert(tiny(kind, tmp_path)), target=target, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_cornernet_is_refused(tmp_path):
    network = invent_cornernet(replace(SQUEEZE, stacks=1, widths=(256, 16), repeats=(1, 1)), (63, 63))[0]
    model = dark2onnx.convert(replace(network, resize=replace(network.resize, views="saccade")), tune="none")
    for target, words in (("frigate", "ranked detections"), ("deepstream", "crops")):
        with pytest.raises(ModelError, match=words):
            bundle(model, target=target, output=tmp_path)


@pytest.mark.parametrize(
    ("target", "given", "remedy"),
    [
        ("deepstream", "", "with `--layout deepstream`"),
        ("deepstream", "--layout nms", "with `--tune tensorrt`"),
        ("deepstream", "--layout deepstream --tap 1", "without `--tap`"),
        ("deepstream", "--layout deepstream --resize crop", "with `--resize letterbox`"),
        ("deepstream", "--input uint8 --size dynamic", "with `--layout deepstream --input float --size 192x160`"),
        ("frigate", "--layout nms --batch dynamic --input picture", "with `--layout default --input uint8 --batch 1`"),
        ("frigate", "--layout boxes-confs --output-names a,b", "with `--layout default` and without `--output-names`"),
        ("frigate", "--opset 19", "with `--opset 17`"),
        ("frigate", "--size dynamic", "with `--size 192x160`"),
    ],
)
def test_a_refusal_names_options_that_work(target, given, remedy, tmp_path, capsys):
    def attempt(options):
        words = [word for pair in options.items() for word in pair]
        assert cli(capsys, "convert", MODELS / "shapes.cfg", "-o", tmp_path / "m.onnx", *words)[0] == 0
        return cli(capsys, "bundle", tmp_path / "m.onnx", "--target", target, "-o", tmp_path / "out", "--json")

    def pairs(text):
        return dict(re.findall(r"(--\S+) (\w+(?:[,-]\w+)*)", text))

    status, printed, error = attempt(pairs(given))
    assert (status, printed) == (2, "") and f"Convert it again {remedy}, keeping" in error
    assert not (tmp_path / "out").exists()
    added, _, dropped = remedy.partition("without")
    assert attempt({key: value for key, value in pairs(given).items() if key not in dropped} | pairs(added))[0] == 0


def test_frigate_needs_more_boxes_than_values(tmp_path):
    network = tiny("few-boxes", tmp_path)
    with pytest.raises(ModelError, match=r"`size=\(96, 96\)`"):
        make("frigate", tmp_path / "out", network)
    assert make("frigate", tmp_path / "out", network, {"size": (96, 96)}).notes == ()


@pytest.mark.parametrize(
    ("target", "name"),
    [("deepstream", "a;b"), ("triton", "a\nb"), ("frigate", "a\rb"), ("frigate", " a"), ("deepstream", "")],
)
def test_a_name_that_a_label_file_cannot_hold_is_refused(target, name, tmp_path):
    with pytest.raises(ModelError, match="`names`"):
        make(target, tmp_path, replace(shapes(), names=("x", name, "y")))
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("target", "convert", "options", "words"),
    [
        ("triton", {}, {"name": "../up"}, "Give a name"),
        ("triton", {}, {"name": ""}, "Give a name"),
        ("triton", {}, {"batch": 4}, 'batch="dynamic"'),
        ("triton", {"batch": "dynamic"}, {"batch": 0}, "batch must"),
        ("triton", {}, {"engine_cache": "/engines"}, 'tune="tensorrt"'),
        ("triton", {"tune": "tensorrt"}, {"engine_cache": "engines"}, "absolute"),
        ("triton", {"tune": "tensorrt"}, {"size": 320}, 'size="dynamic"'),
        ("triton", {}, {"score_threshold": 0.5}, "no use for score_threshold"),
        ("frigate", {}, {"name": "a", "batch": 1}, "no use for batch, name"),
        ("frigate", {}, {"container_path": "plus://a"}, "absolute"),
        ("deepstream", {}, {"parser_library": "a\nbatch-size=9"}, "one line"),
        ("deepstream", {}, {"iou_threshold": float("nan")}, "between 0 and 1"),
        ("deepstream", {"layout": "nms", "tune": "tensorrt"}, {"score_threshold": 0.1}, "score_threshold=0.1"),
    ],
)
def test_bad_options_are_refused(target, convert, options, words, tmp_path):
    with pytest.raises(OptionError, match=words):
        make(target, tmp_path, convert=convert, **options)
    assert not contents(tmp_path)


def test_an_unknown_target_is_refused(tmp_path):
    with pytest.raises(OptionError, match="triton, deepstream, frigate"):
        bundle("model.onnx", target="folder", output=tmp_path)


def test_an_input_name_that_tensorrts_profile_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ModelError, match="input_name"):
        make("triton", tmp_path, convert={"tune": "tensorrt", "batch": "dynamic", "input_name": "a:0"})


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda model: model.ClearField("metadata_props"), "no dark2onnx metadata"),
        (lambda model: setattr(model.graph.output[0], "name", "other"), "no longer has output0"),
        (lambda model: setattr(model.graph.input[0].type.tensor_type.shape.dim[2], "dim_value", 320), "changed"),
        (lambda model: setattr(model.graph.initializer[0], "data_location", onnx.TensorProto.EXTERNAL), "another file"),
    ],
)
def test_a_model_that_another_tool_edited_is_refused(edit, words, tmp_path):
    model = dark2onnx.convert(shapes())
    edit(model)
    with pytest.raises(ModelError, match=words):
        bundle(model, target="frigate", output=tmp_path)


@pytest.mark.parametrize("target", SUITED)
def test_the_command_writes_the_model_unchanged_and_lists_its_files(target, tmp_path, capsys):
    source, folder = tmp_path / "shapes.onnx", tmp_path / "new" / "[bold] out"
    dark2onnx.save(dark2onnx.convert(shapes(), **SUITED[target]), source)
    status, printed, error = cli(capsys, "bundle", source, "--target", target, "-o", folder, "--json")
    files = sorted(map(Path, json.loads(printed)["files"]))
    assert (status, error) == (0, "") and files == sorted(path for path in folder.rglob("*") if path.is_file())
    assert [path.read_bytes() for path in files if path.suffix == ".onnx"] == [source.read_bytes()]
    status, printed, _ = cli(capsys, "bundle", source, "--target", target, "-o", folder, "--overwrite")
    assert status == 0 and "Next: " in printed and all(str(path) in printed for path in files)


@pytest.mark.parametrize("target", SUITED)
def test_overwrite_is_needed_and_replaces_only_the_bundles_files(target, tmp_path):
    fresh = make(target, tmp_path / "fresh/out")
    made = make(target, tmp_path / "used/out", convert={"size": (96, 96)})
    (made.folder / "config.yml").write_text("mine")
    before = contents(made.folder)
    with pytest.raises(FileError, match="overwrite=True"):
        make(target, made.folder)
    assert contents(made.folder) == before
    make(target, made.folder, overwrite=True)
    assert contents(made.folder) == contents(fresh.folder) | {"config.yml": b"mine"}


def test_overwrite_does_not_write_through_a_link(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/labels.txt").symlink_to(tmp_path / "mine.txt")
    make("frigate", tmp_path / "out", overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "mine"
    assert (tmp_path / "out/labels.txt").read_text().startswith("0 circle\n")


@pytest.mark.parametrize(
    ("target", "other"),
    [
        ("deepstream", "model_b1_gpu0_fp32.engine"),
        ("deepstream", "model.onnx_b1_gpu0_fp32.engine"),
        ("triton", "model/2/model.onnx"),
    ],
)
def test_what_would_be_loaded_in_place_of_a_new_model_stops_it(target, other, tmp_path):
    make(target, tmp_path)
    (tmp_path / other).parent.mkdir(exist_ok=True)
    (tmp_path / other).write_text("old")
    make(target, tmp_path, overwrite=True)  # the same model again is harmless
    before = contents(tmp_path)
    with pytest.raises(FileError, match="in place of this one"):
        make(target, tmp_path, convert={"size": (96, 96)}, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("method", "step", "is_used"),
    [*(("rename", step, True) for step in range(6)), ("write_bytes", 2, True), ("rename", 2, False)],
)
def test_a_failure_at_any_step_leaves_what_was_there(method, step, is_used, failure, tmp_path, monkeypatch):
    if is_used:
        make("triton", tmp_path / "out", replace(shapes(), names=("a", "b", "c")))
    before, real, calls = contents(tmp_path), getattr(Path, method), iter(range(100))

    def failing(path, argument):
        if next(calls) == step:
            raise failure
        return real(path, argument)

    monkeypatch.setattr(Path, method, failing)
    with pytest.raises(FileError if isinstance(failure, OSError) else KeyboardInterrupt):
        make("triton", tmp_path / "out", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("in_the_way", ["out", "out/model", "out/model/config.pbtxt/file"])
def test_a_file_or_folder_in_the_way_is_left_alone(in_the_way, tmp_path):
    (tmp_path / in_the_way).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / in_the_way).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(FileError):
        make("triton", tmp_path / "out", overwrite=True)
    assert contents(tmp_path) == before
