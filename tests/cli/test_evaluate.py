"""`eval` as users run it, and its Python twin."""

import json
import shutil
import sys
import weakref
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from helpers import DATA, HEADER, PICTURES, SAMPLE, cfg_text, cli, head, split_command, write_model
from PIL import Image

import dark2onnx
from dark2onnx.accuracy import comparison
from dark2onnx.detection.evaluation import compare_models, measure_accuracy

BEST = str(Path("backup/my net_1000.weights"))
WEIGHTS = SAMPLE.with_suffix(".weights").read_bytes()


def disturbed(amount):
    values = np.frombuffer(WEIGHTS[20:], "<f4")
    factors = np.exp(amount * np.random.default_rng(0).normal(size=len(values)))
    return WEIGHTS[:20] + (values * factors).astype("<f4").tobytes()


def document(capsys, *arguments):
    status, out, err = cli(capsys, "eval", *arguments, "--json")
    assert (status, err) == (0, "")
    return json.loads(out)


@pytest.fixture
def training(tmp_path, monkeypatch):
    """Darknet's usual layout, as the current folder. The middle checkpoint is the best."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PICTURES, "data/obj")
    for name, content in {
        "cfg/my net.cfg": SAMPLE.read_bytes(),
        "data/obj.names": b"Kreis\nQuadrat\nDreieck\n",
        "data/obj.data": b"classes = 3\nvalid = data/valid.txt\nnames = data/obj.names\nbackup = backup/\n",
        "data/valid.txt": "".join(f"data/obj/scene-{number}.jpg\n" for number in range(1, 5)).encode(),
        "backup/my net_900.weights": disturbed(0.5),
        "backup/my net_1000.weights": WEIGHTS,
        "backup/my net_last.weights": disturbed(0.3),
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
    return "cfg/my net.cfg", "data/obj.data"


@pytest.fixture(scope="module")
def weak_file(sample, tmp_path_factory):
    path = tmp_path_factory.mktemp("weak") / "weak.onnx"
    dark2onnx.save(dark2onnx.convert(sample, size="96x64"), path)
    return path


def test_the_sample_detects_well_on_fresh_pictures(sample_file, fresh_pictures):
    assert measure_accuracy(sample_file, fresh_pictures).map50 > 0.97


def test_a_training_folder_becomes_a_verified_model_in_two_commands(capsys, training):
    status, out, _ = cli(capsys, "eval", *training, "--weights", "backup", "--size", "320x192", "--fork", "alexeyab")
    rows = [line.split() for line in out.splitlines() if line.startswith("my net_")]
    assert [row[1] for row in rows] == ["net_900.weights", "net_1000.weights", "net_last.weights"]
    assert status == 0 and [row[-1] == "best" for row in rows] == [False, True, False]
    words = split_command(out.partition("Next: dark2onnx")[2])
    assert words[:4] == ["convert", str(Path("data/obj.data")), str(Path("cfg/my net.cfg")), BEST]
    assert "alexeyab" in words
    status, out, _ = cli(capsys, *words)
    assert status == 0 and "PASSED" in out
    info = dark2onnx.Detector("my net.onnx").info
    assert (info.names[0], info.size) == ("Kreis", (320, 192))


@pytest.mark.parametrize(
    "arguments",
    [
        ["cfg/my net.cfg", "data/obj.data"],
        ["data/obj.data", "cfg/my net.cfg", "backup"],
        ["data/obj.data", "cfg/my net.cfg", "backup/my net_1000.weights"],
        ["cfg/my net.cfg", "data/obj", "--weights", "backup/my net_900.weights", "backup/my net_1000.weights"],
    ],
)
def test_other_ways_to_name_the_checkpoints(capsys, training, arguments):
    assert document(capsys, *arguments)["best"] == BEST


def test_bad_checkpoints_get_a_row_that_says_so(capsys, training):
    Path("backup/my net_1.weights").write_bytes(WEIGHTS[:-4] + np.float32("nan").tobytes())
    # Finite, but the network overflows.
    values = np.frombuffer(WEIGHTS[20:], "<f4")
    Path("backup/my net_2.weights").write_bytes(WEIGHTS[:20] + (np.sign(values) * 1e15).astype("<f4").tobytes())
    Path("backup/my net_3.weights").write_bytes(WEIGHTS[:5000])
    found = document(capsys, *training)
    assert [item["status"] for item in found["models"]] == ["diverged", "diverged", "unusable", *["measured"] * 3]
    assert found["best"] == BEST
    _, out, err = cli(capsys, "eval", *training)
    assert out.count("diverged") == 2 and "cut short" in err
    status, out, err = cli(capsys, "eval", *training, "--weights", "backup/my net_1.weights")
    assert (status, out) == (2, "") and "NaN" in err


@pytest.mark.filterwarnings("error")
def test_boxes_of_any_size_can_be_scored(tmp_path):
    values = np.frombuffer(WEIGHTS[20:], "<f4").copy()
    last_biases = values[-24 * 33 :][:24]
    last_biases[2:4] = 45  # the first anchor's width and height, as exponents
    (tmp_path / "a.weights").write_bytes(WEIGHTS[:20] + values.tobytes())
    accuracy = measure_accuracy(SAMPLE, PICTURES, weights=tmp_path / "a.weights", coco=True)
    assert accuracy.true_positives == 16 and accuracy.false_positives and accuracy.coco.map > 0.5


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_the_table_gives_each_best_threshold_in_full(capsys, training):
    arguments = (*training, "--weights", "backup/my net_last.weights")
    thresholds = [item["best_f1"]["score_threshold"] for item in document(capsys, *arguments)["classes"]]
    rows = cli(capsys, "eval", *arguments)[1].splitlines()[2:5]
    assert [float(row.split()[-1]) for row in rows] == thresholds
    assert any(round(threshold, 3) != threshold for threshold in thresholds)


def test_a_model_that_finds_nothing_scores_zero(capsys, tmp_path):
    cfg = write_model(tmp_path, cfg_text(head(classes=3)))
    cfg.with_suffix(".weights").write_bytes(HEADER + np.float32([-50] * 16 + [0] * 48).tobytes())
    status, out, _ = cli(capsys, "eval", cfg, PICTURES, "--coco", "-o", tmp_path)
    assert status == 0 and "0.00% at IoU 0.5:0.95" in out and "0 right, 0 wrong, 16 missed" in out
    assert json.loads((tmp_path / "coco-results.json").read_text()) == []


def test_the_checkpoints_of_another_cfg_are_left_out(capsys, training):
    shutil.copy(SAMPLE, "cfg/other.cfg")
    Path("backup/other_1000.weights").write_bytes(WEIGHTS)
    found = document(capsys, *training)
    assert len(found["models"]) == 3 and "other_1000" in found["notes"][0]
    assert len(document(capsys, "cfg/other.cfg", *training)["models"]) == 4


def test_only_one_model_is_open_at_a_time(training, monkeypatch):
    alive, most_alive = weakref.WeakSet(), []

    class Counted(comparison.Detector):
        def __init__(self, *given, **named):
            super().__init__(*given, **named)
            alive.add(self)
            most_alive.append(len(alive))

    monkeypatch.setattr(comparison, "Detector", Counted)
    compare_models(training[:1], training[1])
    assert most_alive == [1, 1, 1]


def test_a_cluster_gets_each_checkpoint_as_onnx(training, monkeypatch):
    def stand_in(model, pictures, address, notes, **settings):
        assert isinstance(model, bytes)
        return dark2onnx.Detector(model, **settings).stream(pictures), address

    monkeypatch.setattr(comparison, "stream_on_ray", stand_in)
    best = compare_models(training[:1], training[1], ray="there").best
    assert (best.model, best.accuracy.map50, best.accuracy.provider) == (BEST, 1, "there")


def test_a_data_file_gives_its_list_and_its_names(capsys, training, sample_file):
    Path("data/valid.txt").write_bytes(b"\xef\xbb\xbfC:\\darknet\\data\\obj\\scene-3.jpg\r\n\r\n")
    found = document(capsys, sample_file, "data/obj.data")
    assert [item["name"] for item in found["classes"]] == ["Kreis", "Quadrat", "Dreieck"]
    assert (found["pictures"], found["map50"], found["map50_labelled"]) == (1, pytest.approx(1 / 3), 1)
    out = cli(capsys, "eval", sample_file, "data/obj.data")[1]
    assert "100.00% over the labelled classes" in out and "33.33% as Darknet" in out


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("obj.names", "ring\nsquare\ncircle", "number the classes alike"),
        ("obj.data", "classes=2\nvalid=data/valid.txt", "classes=2"),
        ("obj.data", "train=data/valid.txt", "no valid= line"),
    ],
)
def test_a_data_file_that_does_not_suit_the_model_is_refused(capsys, training, sample_file, name, text, message):
    Path("data", name).write_text(text)
    status, out, err = cli(capsys, "eval", sample_file, "data/obj.data")
    assert (status, out) == (2, "") and message in err


def test_two_models_are_compared_class_by_class(capsys, sample_file, weak_file):
    found = document(capsys, weak_file, sample_file, PICTURES)
    weak, best = found["models"]
    assert found["best"] == found["model"] == str(sample_file) and found.items() >= best.items()
    assert found["lead"]["map"] == best["map"] - weak["map"] > 0
    assert f"{found['lead']['map'] * 100:+.2f}" in cli(capsys, "eval", weak_file, sample_file, PICTURES)[1]


def test_a_lead_is_clear_only_on_enough_pictures(capsys, tmp_path, sample_file, weak_file, fresh_pictures):
    assert compare_models([weak_file, sample_file], fresh_pictures).lead.is_clear
    assert "not clearly better" in cli(capsys, "eval", SAMPLE, sample_file, PICTURES)[1]
    (tmp_path / "one.txt").write_text(str(PICTURES / "scene-1.jpg"), encoding="utf-8")
    assert compare_models([weak_file, sample_file], tmp_path / "one.txt").lead.margin is None


def test_checkpoints_are_found_whichever_program_named_them(capsys, training):
    shutil.copy(SAMPLE, "cfg/my net-3l.cfg")
    own = ["my net.backup", "my net_ckpt_12.pth", "last.pth.tar", "epoch3.ckpt", "my net_5.WEIGHTS"]
    for name in (*own, "my net-3l_ckpt_1.pth", "my net-3l.backup", "chart.png", "my net.weights.md5"):
        Path("backup", name).write_bytes(WEIGHTS)
    found = {Path(item["model"]).name for item in document(capsys, *training)["models"]}
    assert found == {*own, "my net_900.weights", "my net_1000.weights", "my net_last.weights"}


def test_the_checkpoints_of_a_yolov5_run(capsys, tmp_path):
    source = DATA / "pytorch" / "v7.0-stock" / "model.pt"
    folder = tmp_path / "exp" / "weights"
    folder.mkdir(parents=True)
    for name in ("best.pt", "epoch9.pt", "best.onnx"):
        shutil.copy(source, folder / name)
    (folder / "epoch10.pt").write_bytes(source.read_bytes()[:3000])
    shutil.copy(PICTURES / "scene-1.jpg", tmp_path)
    (tmp_path / "scene-1.txt").write_text("0 .5 .5 .2 .2", encoding="utf-8")
    for models in ([tmp_path / "exp"], ["--weights", folder]):
        found = document(capsys, *models, tmp_path, "--size", "64")
        rows = [(Path(item["model"]).name, item["status"]) for item in found["models"]]
        assert rows == [("best.pt", "measured"), ("epoch9.pt", "measured"), ("epoch10.pt", "unusable")]


def test_tiles_find_what_is_too_small_in_the_whole_picture(tmp_path, sample_file):
    canvas = Image.new("RGB", (3200, 2000), "gray")
    canvas.paste(Image.open(PICTURES / "scene-1.jpg"))
    canvas.save(tmp_path / "a.jpg")
    np.savetxt(tmp_path / "a.txt", np.loadtxt(PICTURES / "scene-1.txt") / [1, 5, 5, 5, 5])
    whole, tiled = (measure_accuracy(sample_file, tmp_path, **more) for more in ({}, {"tile_size": (640, 400)}))
    assert whole.recall < 0.5 and tiled.recall == 1


def test_the_thresholds_by_class_are_an_option_of_detect(capsys, weak_file):
    line = next(line for line in cli(capsys, "eval", weak_file, PICTURES)[1].splitlines() if "by class" in line)
    thresholds = line.split()[-1].strip('"')
    found = dark2onnx.Detector(weak_file, class_thresholds=thresholds).stream(PICTURES)
    best = [item.best_f1 for item in measure_accuracy(weak_file, PICTURES).classes]
    assert sum(map(len, found)) == sum(item.true_positives + item.false_positives for item in best)


def test_map50_keeps_its_meaning_at_another_iou(weak_file, fresh_pictures):
    usual, strict = (measure_accuracy(weak_file, fresh_pictures, iou=iou) for iou in (0.5, 0.8))
    assert strict.map < strict.map50 == usual.map50 == usual.map
    assert strict.true_positives < usual.true_positives


def test_the_best_threshold_gives_its_counts_in_a_detector(weak_file, fresh_pictures):
    accuracy = measure_accuracy(weak_file, fresh_pictures)
    best = accuracy.best_f1
    results = dark2onnx.Detector(weak_file, score_threshold=best.score_threshold).stream(fresh_pictures)
    assert sum(map(len, results)) == best.true_positives + best.false_positives and best.f1 >= accuracy.f1
    assert sum(item.false_negatives for item in accuracy.classes) == accuracy.false_negatives > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"layout": "nms", "score_threshold": 0.9, "iou_threshold": 0.1},
        {"layout": "nms", "tune": "cuda", "max_candidates": 2, "input": "picture"},
        {"layout": "nms", "max_detections": 2},
        {"max_detections": 2},
    ],
)
def test_a_models_own_thresholds_and_limits_do_not_cut_the_figure(sample, weak_file, settings):
    whole = measure_accuracy(weak_file, PICTURES)
    accuracy = measure_accuracy(dark2onnx.convert(sample, size="96x64", **settings), PICTURES, provider="cpu")
    assert accuracy.map50 == pytest.approx(whole.map50, abs=0.01) and accuracy.notes
    assert ("larger max_detections" in accuracy.notes[-1]) == ("max_detections" in settings)


def test_a_limit_can_be_measured(sample):
    assert measure_accuracy(sample, PICTURES, max_detections=1).true_positives == 4


def test_coco_figures_equal_the_evaluators_own_on_the_files_written(capsys, tmp_path, weak_file, fresh_pictures):
    found = document(capsys, weak_file, fresh_pictures, "--coco", "-o", tmp_path)
    truth = COCO(tmp_path / "coco-annotations.json")
    evaluator = COCOeval_faster(truth, truth.loadRes(tmp_path / "coco-results.json"), "bbox")
    evaluator.run()
    assert [-1 if value is None else value for value in found["coco"].values()] == pytest.approx(evaluator.stats)
    assert 0 < found["coco"]["map"] < found["coco"]["map50"] == pytest.approx(found["map50"], abs=0.02)
    again = document(capsys, weak_file, tmp_path / "coco-annotations.json", "--coco")
    assert (again["coco"], again["map50"]) == (pytest.approx(found["coco"]), pytest.approx(found["map50"]))


def test_a_crowd_is_ignored_by_coco_and_results_keep_the_datasets_ids(capsys, tmp_path, sample_file):
    result = dark2onnx.Detector(sample_file).detect(PICTURES / "scene-1.jpg")
    boxes = [
        {"image_id": "x", "category_id": 30 - int(label), "bbox": [x1, y1, x2 - x1, y2 - y1], "iscrowd": int(not rank)}
        for rank, (x1, y1, x2, y2, _, label) in enumerate(result.as_array().tolist())
    ]
    categories = [{"id": 30 - number, "name": name} for number, name in enumerate(result.names)]
    path = tmp_path / "a.json"
    images = [{"id": "x", "file_name": "scene-1.jpg"}]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    found = document(capsys, sample_file, path, "--pictures", PICTURES, "--coco", "-o", tmp_path)
    assert (found["coco"]["map"], found["false_positives"]) == (1, 1)
    written = json.loads((tmp_path / "coco-results.json").read_text())
    assert {(item["image_id"], item["category_id"]) for item in written} == {("x", 28), ("x", 29), ("x", 30)}


def test_the_report_and_its_replacement(capsys, training):
    Path("data/obj.names").write_text("$\\bad{$\n猫\n_größe " + "long " * 30, encoding="utf-8")
    status, out, _ = cli(capsys, "eval", *training, "-o", "report", "--iou", "0.9")
    charts = {"precision-recall.png", "thresholds.png", "confusion.png"}
    files = {path.name for path in Path("report").iterdir()}
    assert status == 0 and files >= {*charts, "models.png", "worst-01.jpg"}
    assert all(np.asarray(Image.open(f"report/{name}")).std() > 10 for name in files)
    assert max(len(line) for line in out.splitlines() if not line.startswith(("Wrote", "Next"))) <= 80
    assert "--overwrite" in cli(capsys, "eval", *training, "-o", "report")[2]
    Path("report/mine.txt").touch()
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSerif.ttf")
    document(capsys, SAMPLE, "data/obj", "-o", "report", "--overwrite", "--font", font)
    assert {path.name for path in Path("report").iterdir()} == {*charts, "mine.txt"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--weights", SAMPLE.with_suffix(".weights")], "--weights is for a cfg"),
        (["--fork", "alexeyab"], "--fork is for reading a source"),
        (["--resize", "letterbox"], "--resize is for reading a source"),
        (["--pictures", PICTURES], "--pictures is for COCO"),
        (["--overwrite"], "--overwrite is for the files of --output"),
        (["-o", PICTURES / "report"], "is inside"),
        (["-o", "report", "--font", SAMPLE], "not a TrueType"),
        (["--iou", "50"], "--iou must be between 0 and 1"),
        (["--points", "1"], "--points must be 0"),
        (["--score-threshold", "0.001"], "at least 0.005"),
        (["--size", "64"], "shapes.onnx: this model's size is fixed"),
        (["--batch", "2"], "fixed batch"),
    ],
)
def test_an_option_takes_effect_or_is_refused(capsys, sample_file, arguments, message):
    status, out, err = cli(capsys, "eval", sample_file, PICTURES, *arguments)
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize(
    ("module", "keywords", "extra"),
    [("matplotlib", {"output": "x"}, "plot"), ("faster_coco_eval", {"coco": 1}, "coco")],
)
def test_a_missing_extra_is_named(monkeypatch, sample_file, module, keywords, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(dark2onnx.Dark2OnnxError, match=rf"dark2onnx\[{extra}\]"):
        measure_accuracy(sample_file, PICTURES, **keywords)


@pytest.mark.parametrize(
    ("model", "dataset"), [(3, PICTURES), (SAMPLE, None), (SAMPLE.parent, PICTURES), ([], PICTURES)]
)
def test_wrong_arguments_in_python(model, dataset):
    for function, models in ((measure_accuracy, model), (compare_models, model), (compare_models, [model])):
        with pytest.raises(dark2onnx.Dark2OnnxError):
            function(models, dataset)
