"""The metadata that Ultralytics' exporters write, from YOLOv5's two keys to the newer models' full set."""

import ast
from dataclasses import dataclass

import msgspec
import onnx

from dark2onnx.base.errors import ModelError
from dark2onnx.base.types import Size
from dark2onnx.model.metadata import properties_of

_YOLOV5_SIZE = (640, 640)  # at which its own detect.py runs a file of any size


@dataclass(frozen=True)
class UltralyticsMetadata:
    names: tuple[str, ...]
    size: Size
    task: str
    is_final: bool  # the output is ranked detections, which need no NMS
    letterboxes: bool  # Ultralytics wrote it, and runs it so. Other tools copy these keys for its readers' sake

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "UltralyticsMetadata | None":
        keys = properties_of(model)
        if not {"names", "stride"} <= keys.keys():
            return None
        try:
            names = msgspec.convert(
                ast.literal_eval(keys["names"]), dict[int, str | int] | list[str | int], str_keys=True
            )
            listed = names if isinstance(names, list) else [names[number] for number in range(len(names))]
            height, width = msgspec.convert(ast.literal_eval(keys.get("imgsz", str(_YOLOV5_SIZE))), tuple[int, int])
        except (
            ValueError,
            SyntaxError,
            TypeError,
            KeyError,
            RecursionError,
            MemoryError,
            msgspec.MsgspecError,
        ) as error:
            raise ModelError(f"this model's Ultralytics metadata (names or imgsz) is damaged: {error}") from error
        is_detr = "rtdetr" in f"{keys.get('head')} {keys.get('description')}".lower().replace("-", "")
        is_yolov5 = model.producer_name == "pytorch" and "task" not in keys
        return cls(
            names=tuple(map(str, listed)),
            size=(width, height),
            task="RT-DETR" if is_detr else keys.get("task", "detect"),
            is_final=keys.get("end2end") == "True" or "'nms': True" in keys.get("args", ""),
            letterboxes=is_yolov5 or keys.get("author") == "Ultralytics",
        )
