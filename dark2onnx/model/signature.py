"""Which outputs a network has under given options, and what they are called.

An output's *role* is its default name. `--output-names` can give it another.
"""

from dark2onnx.base.errors import OptionError
from dark2onnx.ir.network import Network
from dark2onnx.model.options import Options

_BOX_ROLES = {"default": ["output0"], "nms": ["output0"], "boxes-confs": ["boxes", "confs"], "deepstream": ["output"]}


def check_options(network: Network, options: Options) -> None:
    if options.layout != "default" and network.task != "detect":
        raise OptionError(f"--layout {options.layout} is for detectors, and this network has no detection head")
    if network.resize.views == "saccade" and options.layout == "deepstream":
        raise OptionError("--layout deepstream has no place for the attention maps that CornerNet-Saccade works by")
    if network.gives_rows and options.layout in ("nms", "boxes-confs"):
        raise OptionError(f"--layout {options.layout} does not apply: this network gives rows of box, score and class")
    if (options.precision, options.tune) == ("int8", "cuda"):
        raise OptionError("the CUDA provider has no INT8 convolutions. Use --tune tensorrt, or --precision fp16")
    if options.input != "float" and network.size is None:
        raise OptionError(f"--input {options.input} is for pictures, and this network has a flat input")
    if options.input == "picture" and network.dynamic_size:
        raise OptionError("--input picture already takes any size and resizes it: give --size WxH, not dynamic")


def direct_outputs(network: Network, options: Options) -> dict[str, str]:
    """The outputs that are plain values of the network, as role and value."""
    if options.layout == "raw":
        outputs = dict(network.raw_outputs)
    elif network.task != "detect":
        outputs = {"output0": network.output}
    else:
        outputs = dict(network.side_outputs) if options.layout == "default" else {}
    outputs |= {f"layer_{index}": network.layer_output(index) for index in options.tap}
    return outputs | {f"{name}_out": value for name, value in network.states.items()}


def output_names(network: Network, options: Options) -> dict[str, str]:
    """Role and name of every output, in the model's order."""
    box_roles = _BOX_ROLES.get(options.layout, []) if network.task == "detect" else []
    roles = [*box_roles, *direct_outputs(network, options)]
    own = [role for role in roles if not role.startswith(("layer_", "state_"))]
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
