"""FOLDER: prints each picture's boxes as labelling tools read them from what `detect` wrote there.

A box is its class name, x1, y1, x2, y2 and, where the tool keeps one, its score.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import unquote

import datumaro
from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
from label_studio_sdk.converter.imports.yolo import convert_yolo_to_ls
from pycocotools.coco import COCO


def by_datumaro(path):
    def boxes_of(item):
        return sorted(item.annotations, key=lambda box: box.id)

    dataset = datumaro.Dataset.import_from(str(path), "coco_instances")
    names = dataset.categories()[datumaro.AnnotationType.label]
    return {
        item.id: [[names[box.label].name, *map(float, box.points), box.attributes["score"]] for box in boxes_of(item)]
        for item in dataset
    }


def by_label_studio(convert, source):
    def box_of(region):
        box, width, height = region["value"], region["original_width"] / 100, region["original_height"] / 100
        left, top = box["x"] * width, box["y"] * height
        return [*box["rectanglelabels"], left, top, left + box["width"] * width, top + box["height"] * height]

    convert(str(source), "tasks.json", out_type="predictions")
    tasks = json.loads(Path("tasks.json").read_text(encoding="utf-8"))
    return {
        Path(unquote(task["data"]["image"]).rpartition("=")[2]).stem: list(
            map(box_of, task["predictions"][0]["result"])
        )
        for task in tasks
    }


def by_pycocotools(path):
    def box_of(item):
        x, y, width, height = item["bbox"]
        return [coco.cats[item["category_id"]]["name"], x, y, x + width, y + height, item["score"]]

    coco = COCO(path)
    return {Path(image["file_name"]).stem: list(map(box_of, coco.imgToAnns[key])) for key, image in coco.imgs.items()}


folder = Path(sys.argv[1])
annotations = folder / "annotations/instances_default.json"
with redirect_stdout(sys.stderr):
    read = {
        "Datumaro": by_datumaro(annotations),
        "Label Studio": by_label_studio(convert_coco_to_ls, annotations),
        "Label Studio, from label files": by_label_studio(convert_yolo_to_ls, folder),
        "pycocotools": by_pycocotools(annotations),
    }
print(json.dumps(read))
