"""A config for DeepStream's nvinfer, with the box parser of DeepStream-Yolo."""

import shlex
from collections.abc import Iterator

from dark2onnx.base.values import fraction
from dark2onnx.model.options import NMS_ROWS
from dark2onnx.targets.planning import Job, Plan, check_path, text_file, unsuited

_NAME = "DeepStream"
_PARSER = "libnvdsinfer_custom_impl_Yolo.so"
_CONFIG = "config_infer_primary.txt"
_COLOUR_FORMATS = {3: 0, 1: 2}  # RGB and grey, by channels
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2}
_CLUSTER_BY_NMS, _NO_CLUSTERING = 2, 4
_BILINEAR = 1


def plan(
    job: Job,
    batch: int | None = None,
    parser_library: str = _PARSER,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
) -> Plan:
    info, options = job.info, job.info.options
    job.check_is_picture_detector(_NAME, list(_COLOUR_FORMATS))
    if info.resize.views == "saccade":
        raise unsuited(_NAME, "CornerNet-Saccade needs further looks at crops of each frame")
    job.demand(_NAME, dict(_changes(job)))
    score, iou = info.checked_thresholds(
        None if score_threshold is None else fraction("score-threshold", score_threshold),
        None if iou_threshold is None else fraction("iou-threshold", iou_threshold),
    )
    count, labels = job.batch(batch, 1), job.labels(_NAME, separators=";")
    letterbox = int(info.resize.fit == "letterbox")
    properties = {
        "gpu-id": 0,
        "gie-unique-id": 1,
        "process-mode": 1,
        "network-type": 0,
        "onnx-file": "model.onnx",
        # The name under which nvinfer saves, in its working folder, an engine made by engine-create-func-name.
        "model-engine-file": f"model_b{count}_gpu0_{options.precision}.engine",
        "labelfile-path": "labels.txt",
        "num-detected-classes": len(labels),
        "batch-size": count,
        "network-mode": _NETWORK_MODES[options.precision],
        "net-scale-factor": 1 / 255,
        "model-color-format": _COLOUR_FORMATS[info.input_shape[0]],
        "maintain-aspect-ratio": letterbox,
        "symmetric-padding": 1,
        "scaling-filter": _BILINEAR,
        "cluster-mode": _NO_CLUSTERING if info.layout.suppresses else _CLUSTER_BY_NMS,
        "parse-bbox-func-name": "NvDsInferParseYolo",
        "engine-create-func-name": "NvDsInferYoloCudaEngineGet",
        "custom-lib-path": _escaped(check_path("parser-library", parser_library, absolute=False)),
    }
    most = info.detection_limit or NMS_ROWS
    classes = {"pre-cluster-threshold": score, "nms-iou-threshold": iou, "topk": most}
    config = [
        "[property]",
        *(f"{key}={value}" for key, value in properties.items()),
        "",
        "[class-attrs-all]",
        *(f"{key}={value}" for key, value in classes.items()),
    ]
    files = {"model.onnx": job.model.SerializeToString(), "labels.txt": text_file(labels), _CONFIG: text_file(config)}
    parser = f"copy DeepStream-Yolo's {_PARSER} into the folder, " if parser_library == _PARSER else ""
    next_step = f"{parser}give {_CONFIG} to nvinfer, and start the pipeline from {shlex.quote(str(job.folder))}"
    # nvinfer loads a saved engine without a look at the ONNX file.
    return Plan(files, "model.onnx", list(_notes(job)), next_step, rivals="model_b*_gpu*.engine")


def _changes(job: Job) -> Iterator[tuple[str, str]]:
    info, options = job.info, job.info.options
    if not any(output.measure in ("ranked", "best_class") for output in info.layout.outputs) or info.layout.passes_on:
        yield "--layout deepstream", "its parser reads rows of box, score and class"
    if options.input != "float":
        yield "--input float", "it feeds planes of floats"
    if info.dynamic_size:
        yield "--size {}x{}".format(*info.size), "it needs a fixed size"
    if info.resize.fit not in ("stretch", "letterbox"):
        yield "--resize letterbox", "it can only stretch or letterbox a frame"
    if options.tune != "tensorrt" and (options.precision == "int8" or info.layout.suppresses):
        yield "--tune tensorrt", "TensorRT needs int8 and NMS in a form of its own"
    if job.model.functions:
        yield "--inline-functions", "TensorRT before version 9 reads no local functions"


def _escaped(text: str) -> str:
    """As GLib's key files, which nvinfer reads, hold a string."""
    return text.replace("\\", "\\\\").replace(" ", "\\s")


def _notes(job: Job) -> Iterator[str]:
    info = job.info
    if info.resize.fit == "letterbox" and info.resize.fill:
        yield "DeepStream pads a letterbox with black, so scores can differ from those of detect"
    if info.resize.views == "mirrored":
        yield "DeepStream does not also look at the mirrored frame, as detect does"
    has_own_rule = info.nms.distance_power is not None or info.nms.soft_sigma is not None
    if has_own_rule and not info.layout.suppresses:
        yield "DeepStream suppresses by plain IoU, unlike this network's source, so crowded boxes can differ"
    if info.options.precision == "fp16":
        yield "in DeepStream's float16 mode TensorRT may also decode boxes in float16, in steps of up to a pixel"
