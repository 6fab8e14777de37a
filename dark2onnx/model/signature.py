"""Which outputs a network has under given options, and what they are called.

An output's *role* is its default name. `--output-names` can give it another.
"""

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import CornerPool
from dark2onnx.model.layouts import TRUNCATED, Layout, find_layout
from dark2onnx.model.options import Options

_TENSORRT_TOP_K = 3840


def layout_of(network: Network, options: Options) -> Layout:
    return find_layout(network.output_kind, options.layout)


def layout_values(network: Network, options: Options) -> list[str]:
    """The network's values that the layout's own outputs are made from."""
    layout = layout_of(network, options)
    values = [network.output, *network.side_outputs.values()] if layout.outputs else []
    if layout.by_head:
        values += [*network.candidates_by_head(), *(str(head.objectness) for head in network.heads)]
    return values


def check_options(network: Network, options: Options) -> None:
    """Refuse options that this network cannot be built with."""
    layout = layout_of(network, options)
    if network.resize.views == "saccade" and layout.passes_on is None:
        raise OptionError(
            f"--layout {layout.name} has no place for the attention maps that choose this network's crops"
        )
    if layout.by_head and (network.side_outputs or not all(head.objectness for head in network.heads)):
        raise OptionError(f"--layout {layout.name} needs [yolo] or [region] heads without a tree")
    if options.opset < (lowest := options.number_format.lowest_opset):
        raise OptionError(f"--precision {options.precision} needs operators that ONNX has from --opset {lowest} on")
    if options.input != "float" and network.size is None:
        raise OptionError(f"--input {options.input} is for pictures, and this network has a flat input")
    if options.input == "picture" and network.dynamic_size:
        raise OptionError("--input picture already takes any size and resizes it: give --size WxH, not dynamic")
    largest = max(options.max_detections or 0, options.max_candidates or 0)
    if layout.suppresses and options.tune == "tensorrt" and largest > _TENSORRT_TOP_K:
        raise OptionError(f"TensorRT allows --max-detections and --max-candidates of up to {_TENSORRT_TOP_K}")


def check_effects(network: Network, options: Options) -> None:
    """Refuse options that would change nothing."""
    options.check_tuning()
    options.check_precision()
    suppresses = layout_of(network, options).suppresses
    conditions = {
        "max_candidates": (suppresses, "without --layout nms"),
        "nms_rounds": (suppresses and options.for_gpu, "without --layout nms and --tune cuda or tensorrt"),
        "score_threshold": (network.task != "features", "on a network that gives no scores"),
        "max_detections": (network.task != "features", "on a network that gives no scores"),
        "iou_threshold": (
            network.task == "detect" and network.nms.soft_sigma is None,
            "on a network without plain NMS",
        ),
        "inline_functions": (
            any(isinstance(node.op, CornerPool) for node in network.nodes),
            "on a network without corner pooling",
        ),
        "resize": (network.size is not None, "on a network with a flat input"),
    }
    for name, (applies, reason) in conditions.items():
        if name in options.given() and not applies:
            raise OptionError(f"{named(name)} has no effect {reason}")


def direct_outputs(network: Network, options: Options) -> dict[str, str]:
    """The outputs that are plain values of the network, as role and value."""
    passed_on = {
        "result": {"output0": network.output},
        "side_outputs": network.side_outputs,
        "raw_outputs": network.raw_outputs,
        None: {},
    }[layout_of(network, options).passes_on]
    taps = {f"layer_{index}": network.layer_output(index) for index in options.tap}
    return {**passed_on, **taps} | {f"{name}_out": value for name, value in network.states.items()}


def output_names(network: Network, options: Options) -> dict[str, str]:
    """Role and name of every output, in the model's order."""
    roles = [*layout_of(network, options).by_role(len(network.heads)), *direct_outputs(network, options)]
    own = [role for role in roles if not role.startswith(("layer_", "state_", TRUNCATED))]
    given = list(options.output_names) or own
    if len(given) != len(own):
        raise OptionError(f"--output-names needs one name for each of {', '.join(own)}, but has {len(given)}")
    # The layout's own names in another order reorder the outputs, so that `confs,boxes` cannot mislabel them.
    names = {name: name for name in given} if set(given) == set(own) else dict(zip(own, given, strict=True))
    if any(name in own and name != role for role, name in names.items()):
        raise OptionError(f"--output-names would give one of {', '.join(own)} the name of another")
    names |= {role: role for role in roles if role not in own}
    taken = [options.input_name, *network.states, *names.values()]
    if len(set(taken)) < len(taken):
        raise OptionError("--input-name and --output-names must give every input and output a name of its own")
    return names
