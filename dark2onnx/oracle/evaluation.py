"""Runs a network node by node."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import Array
from dark2onnx.base.values import check_type
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.oracle.operations import ORACLES

Observer = Callable[[str, Array], Array]


def evaluate(network: Network, images: Array, state: Mapping[str, Array] | None = None) -> dict[str, Array]:
    """Run a network in NumPy, and return `output0`, each head's map, every `layer_<i>` and each `state_<k>_out`.

    Args:
        network: From `load`.
        images: Floats of shape [batch, channels, H, W], from 0 to 1.
        state: For a recurrent network: the result of the previous step, or the `state_<k>` inputs. Default: zeros.
    """
    check_type("network", network, Network, "dark2onnx.load")
    if not isinstance(state, Mapping | None):
        raise OptionError(f"state must be a dict, as evaluate gives, not {type(state).__name__}")
    outputs = {"output0": network.output, **network.side_outputs, **network.raw_outputs}
    outputs |= {f"layer_{layer.index}": layer.output for layer in network.layers if layer.output}
    outputs |= {f"{name}_out": value for name, value in network.states.items()}
    values = compute(network, _checked_inputs(network, np.asarray(images), state or {}), outputs.values())
    return {name: values[value] for name, value in outputs.items()}


def _checked_inputs(network: Network, images: Array, state: Mapping[str, Array]) -> dict[str, Array]:
    shape = network.input_shape
    fixed = 1 if network.dynamic_size else len(shape)
    if images.dtype.kind != "f" or images.ndim != len(shape) + 1 or images.shape[1:][:fixed] != shape[:fixed]:
        raise OptionError(
            f"images must be floats of shape {['batch', *shape]}, not {images.dtype} {list(images.shape)}"
        )
    if not len(images):
        raise OptionError("the batch of images is empty")
    if network.dynamic_size:
        network.resized((images.shape[3], images.shape[2]))  # names the layer at which this size fails
    if missing := [name for name in network.states if state and not state.keys() & {name, f"{name}_out"}]:
        raise OptionError(f"state lacks {', '.join(missing)}")
    inputs = {INPUT: images.astype(np.float32, copy=False)}
    for name in network.states:
        zeros = np.zeros((len(images), *network.shapes[name]), np.float32)
        inputs[name] = np.asarray(state.get(f"{name}_out", state.get(name, zeros)), np.float32)
        if inputs[name].shape != zeros.shape:
            raise OptionError(f"{name} must have shape {list(zeros.shape)}, not {list(inputs[name].shape)}")
    return inputs


def compute(
    network: Network, inputs: Mapping[str, Array], wanted: Iterable[str], observe: Observer | None = None
) -> dict[str, Array]:
    """The wanted values; the others are freed after their last use. `observe` sees each value, and may replace it."""
    kept = set(wanted)
    nodes = network.nodes_for(kept, known=inputs)
    last_reader = {name: node for node in nodes for name in node.inputs}
    values = dict(inputs)
    with np.errstate(all="ignore"):
        for node in nodes:
            result = ORACLES[type(node.op)](node.op, *(values[name] for name in node.inputs))
            values[node.output] = observe(node.output, result) if observe else result
            for name in set(node.inputs) - kept:
                if last_reader[name] is node:
                    del values[name]
    return values
