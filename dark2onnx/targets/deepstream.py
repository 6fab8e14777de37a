"""A config for DeepStream's nvinfer, with the box parser of DeepStream-Yolo."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnx

from dark2onnx.base.shell import quote
from dark2onnx.base.spelling import named
from dark2onnx.model.layouts import TRUNCATED
from dark2onnx.model.metadata import stamp
from dark2onnx.model.options import NMS_ROWS
from dark2onnx.targets import trtexec
from dark2onnx.targets.job import Contents, Job, text_file, unsuited
from dark2onnx.targets.options import BundleOptions

OPTIONS = ("batch", "parser_library", "score_threshold", "iou_threshold")

_NAME = "DeepStream"
_PARSER = "libnvdsinfer_custom_impl_Yolo.so"
_CONFIG = "config_infer_primary.txt"
_TENSORRT_8_CONFIG = "config_infer_primary_tensorrt8.txt"
_TENSORRT_8_OPSET = 17
_COLOUR_FORMATS = {3: 0, 1: 2}  # RGB and grey, by channels
_CLUSTER_BY_NMS = 2
_NO_CLUSTERING = 4
_NO_PRECISION_FLAG = 0
_FLOAT16_FLAG = 2
_BILINEAR = 1


def contents(job: Job, options: BundleOptions) -> Contents:
    info = job.info
    job.check_is_picture_detector(_NAME, list(_COLOUR_FORMATS))
    if info.resize.views == "saccade":
        raise unsuited(_NAME, "CornerNet-Saccade needs further looks at crops of each frame")
    job.demand(_NAME, dict(_changes(job)))
    score, iou = info.checked_thresholds(options.score_threshold, options.iou_threshold)
    batch = info.plan.checked_batch(options.batch)
    labels = job.labels(_NAME, separators=";")
    properties = {
        "gpu-id": 0,
        "gie-unique-id": 1,
        "process-mode": 1,
        "network-type": 0,
        "onnx-file": "model.onnx",
        "labelfile-path": "labels.txt",
        "num-detected-classes": len(labels),
        "batch-size": batch,
        "net-scale-factor": 1 / 255,
        "model-color-format": _COLOUR_FORMATS[info.input_shape[0]],
        "maintain-aspect-ratio": int(info.resize.fit == "letterbox"),
        "symmetric-padding": 1,
        "scaling-filter": _BILINEAR,
        "cluster-mode": _NO_CLUSTERING if info.layout.suppresses else _CLUSTER_BY_NMS,
        "parse-bbox-func-name": "NvDsInferParseYolo",
        "custom-lib-path": _escaped(str(options.parser_library or _PARSER)),
    }
    classes = {"pre-cluster-threshold": score, "nms-iou-threshold": iou, "topk": info.plan.max_detections or NMS_ROWS}
    files = {"model.onnx": _with_one_output(job).SerializeToString(), "labels.txt": text_file(labels)}
    for name, engine in _engine_settings(job, batch).items():
        files[name] = text_file(
            [*_group("property", {**properties, **engine}), "", *_group("class-attrs-all", classes)]
        )

    steps = [] if options.parser_library else [f"copy DeepStream-Yolo's {_PARSER} into the folder"]
    if info.plan.number_format.is_reduced:
        engine_file = _own_engine_file(batch, "fp32")
        files[trtexec.SCRIPT] = trtexec.script("model.onnx", engine_file, trtexec.shape_profile(job, batch))
        steps.append(f"on DeepStream 7.1 or 8 run {trtexec.SCRIPT}")
    steps += [f"give {_CONFIG} to nvinfer", f"and start the pipeline from {quote(job.folder)}"]
    # nvinfer loads a saved engine without a look at the ONNX file.
    return Contents(files, "model.onnx", list(_notes(job)), ", ".join(steps), overriding="model*_b*_gpu*.engine")


def _engine_settings(job: Job, batch: int) -> Mapping[str, Mapping[str, object]]:
    """How nvinfer gets its engine, for each config file."""
    numbers = job.info.plan.number_format
    if not numbers.is_reduced:
        settings = {
            "network-mode": _NO_PRECISION_FLAG,
            "engine-create-func-name": "NvDsInferYoloCudaEngineGet",
            # The name under which nvinfer saves, in its working folder, an engine made by that function.
            "model-engine-file": f"model_b{batch}_gpu0_fp32.engine",
        }
        return {_CONFIG: settings}
    # Only nvinfer's own builder reads strongly-typed (DeepStream 9) and layer-device-precision. With TensorRT 10 it
    # no longer makes the latter binding, so DeepStream 7.1 and 8 need the script's engine, or they compute in float32.
    typed = {"network-mode": _NO_PRECISION_FLAG, "strongly-typed": 1}
    configs = {_CONFIG: typed | {"model-engine-file": _own_engine_file(batch, "fp32")}}
    if not numbers.is_quantised:  # nvinfer sets the INT8 flag only with a calibration table, which Q/DQ rules out
        configs[_TENSORRT_8_CONFIG] = {
            "network-mode": _FLOAT16_FLAG,
            "model-engine-file": _own_engine_file(batch, "fp16"),
            "layer-device-precision": ";".join(f"{name}:fp32:gpu" for name in _float32_nodes(job.model)),
        }
    return configs


def _own_engine_file(batch: int, mode: str) -> str:
    """Where nvinfer saves an engine that it has built itself. The name tells network-mode, and not the precision."""
    return f"model.onnx_b{batch}_gpu0_{mode}.engine"


def _float32_nodes(model: onnx.ModelProto) -> list[str]:
    """TensorRT names each layer after its node."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.value_info, *graph.output)
    floats = {value.name for value in values if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    return [node.name for node in graph.node if node.output[0] in floats]


def _with_one_output(job: Job) -> onnx.ModelProto:
    """The parser reads whichever output TensorRT lists first, and TensorRT need not keep the model's order."""
    if TRUNCATED not in job.info.outputs:
        return job.model
    model = onnx.ModelProto()
    model.CopyFrom(job.model)
    del model.graph.output[[value.name for value in model.graph.output].index(job.info.outputs[TRUNCATED])]
    stamp(
        model, replace(job.info, outputs={role: name for role, name in job.info.outputs.items() if role != TRUNCATED})
    )
    return model


def _changes(job: Job) -> Iterator[tuple[str, str]]:
    info = job.info
    plan = job.info.plan
    if not any(output.measure in ("ranked", "best_class") for output in info.layout.outputs) or info.layout.passes_on:
        yield named("layout", "deepstream"), "its parser reads rows of box, score and class"
    if plan.input != "float":
        yield named("input", "float"), "it feeds planes of floats"
    if info.dynamic_size:
        yield named("size", info.size), "it needs a fixed size"
    if info.resize.fit not in ("stretch", "letterbox"):
        yield named("resize", "letterbox"), "it can only stretch or letterbox a frame"
    has_nms_loop = info.layout.suppresses and any(node.op_type == "Loop" for node in job.model.graph.node)
    if job.is_unsigned_int8 or has_nms_loop:
        yield named("tune", "tensorrt"), "TensorRT needs int8 and NMS in a form of its own"
    if job.model.functions:
        yield named("inline_functions", True), "TensorRT before version 9 reads no local functions"


def _group(name: str, values: Mapping[str, object]) -> list[str]:
    return [f"[{name}]", *(f"{key}={value}" for key, value in values.items())]


def _escaped(text: str) -> str:
    """As GLib's key files, which nvinfer reads, hold a string."""
    return text.replace("\\", "\\\\").replace(" ", "\\s")


def _notes(job: Job) -> Iterator[str]:
    info = job.info
    numbers = job.info.plan.number_format
    if info.resize.fit == "letterbox" and info.resize.fill:
        yield "DeepStream pads a letterbox with black, so scores can differ from those of detect"
    if info.resize.views == "mirrored":
        yield "DeepStream does not also look at the mirrored frame, as detect does"
    has_own_rule = info.nms.distance_power is not None or info.nms.soft_sigma is not None
    if has_own_rule and not info.layout.suppresses:
        yield "DeepStream suppresses by plain IoU, unlike this network's source, so crowded boxes can differ"
    yield from job.nms_notes()
    if TRUNCATED in info.outputs:
        yield (
            f"DeepStream reads one output, so the bundle's model has no `{TRUNCATED}`. Run detect on your most "
            "crowded frames: it fails if the model's NMS has too little room"
        )
    if numbers.is_quantised:
        yield "INT8 needs DeepStream 7.1 or later"
    elif numbers.is_reduced:
        yield f"for float16 on DeepStream 7.0 or earlier, use {_TENSORRT_8_CONFIG}"
    if info.plan.opset > _TENSORRT_8_OPSET:
        yield f"opset {info.plan.opset} needs DeepStream 7.1 or later"
