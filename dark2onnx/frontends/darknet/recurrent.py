"""Recurrent sections. One call is one time step, and the state is an input and an output."""

from collections.abc import Callable, Mapping

from dark2onnx.base.errors import SourceError
from dark2onnx.frontends.darknet.activations import ACTIVATIONS, Activation, read_activation
from dark2onnx.frontends.darknet.context import Context
from dark2onnx.frontends.darknet.weighted import (
    Window,
    convolve,
    multiply,
    read_conv_kernel,
    read_dense_kernel,
    read_window,
)
from dark2onnx.ir.builder import Value

SubLayer = Callable[[Value], Value]
_LINEAR = ACTIVATIONS["linear"]


def _dense(context: Context, inputs: int, outputs: int, activation: Activation = _LINEAR) -> SubLayer:
    kernel = read_dense_kernel(context, inputs, outputs, context.options.flag("batch_normalize"))
    return lambda x: activation(multiply(x, kernel))


def _conv(context: Context, channels: int, filters: int, window: Window, activation: Activation) -> SubLayer:
    kernel = read_conv_kernel(context, channels, filters, window, context.options.flag("batch_normalize"))
    return lambda x: activation(convolve(context, x, kernel, window))


def _read_size_keeping_window(context: Context) -> Window:
    window = read_window(context.options, 3, (1, 1))
    if context.options.integer("stride", 1) != 1 or 2 * window.padding != window.size - 1:
        raise SourceError("its convolutions must keep the map's size: use stride=1, an odd size and pad=1")
    return window


def _simple_step(context: Context, x: Value, state: Value, layers: tuple[SubLayer, SubLayer, SubLayer]) -> Value:
    from_input, from_state, to_output = layers
    hidden = from_input(x) + from_state(state)
    if context.options.flag("shortcut"):
        hidden = hidden + state
    context.builder.update_state(state, hidden)
    return to_output(hidden)


def rnn(context: Context) -> Value:
    options = context.options
    outputs = options.positive("output")
    activation = read_activation(context, "logistic")
    hidden = options.positive("hidden") if context.fork.rnn_has_hidden_size else outputs
    own = {1: ACTIVATIONS["logistic"], 2: ACTIVATIONS["loggy"]}.get(options.integer("logistic", 0), activation)
    x = context.x
    layers = (
        _dense(context, x.size, hidden, activation),
        _dense(context, hidden, hidden, own),
        _dense(context, hidden, outputs, activation),
    )
    return _simple_step(context, x, context.builder.new_state((hidden,)), layers)


def crnn(context: Context) -> Value:
    always_3x3 = context.fork.crnn_is_always_3x3
    keys = ("hidden_filters", "output_filters") if always_3x3 else ("hidden", "output")
    hidden, outputs = (context.options.positive(key) for key in keys)
    window = Window(3, 1) if always_3x3 else _read_size_keeping_window(context)
    activation = read_activation(context, "logistic")
    x = context.map
    layers = (
        _conv(context, x.shape[0], hidden, window, activation),
        _conv(context, hidden, hidden, window, activation),
        _conv(context, hidden, outputs, window, activation),
    )
    return _simple_step(context, x, context.builder.new_state((hidden, *x.shape[1:])), layers)


def _gates(context: Context, records: tuple[str, ...]) -> tuple[Value, int, dict[str, SubLayer]]:
    """U layers read the input and W layers the hidden state."""
    outputs = context.options.positive("output")
    x = context.x.flatten()
    return x, outputs, {name: _dense(context, x.size if name[0] == "U" else outputs, outputs) for name in records}


def gru(context: Context) -> Value:
    x, outputs, layers = _gates(context, context.fork.gru_records)
    state = context.builder.new_state((outputs,))
    update, reset = ((layers[f"U{gate}"](x) + layers[f"W{gate}"](state)).unary("sigmoid") for gate in "zr")
    candidate = layers["Uh"](x) + layers["Wh"](reset * state)
    hidden = update * state + (1 - update) * candidate.unary("tanh" if context.options.flag("tanh") else "sigmoid")
    context.builder.update_state(state, hidden)
    return hidden


def _lstm_step(
    sums: Mapping[str, Value], cell: Value, layers: Mapping[str, SubLayer], squash: Activation
) -> tuple[Value, Value]:
    """The new hidden state and cell. V layers, where present, let a gate see the cell."""

    def gate(name: str, seen: Value) -> Value:
        return (sums[name] + layers[f"V{name}"](seen) if f"V{name}" in layers else sums[name]).unary("sigmoid")

    cell = gate("f", cell) * cell + gate("i", cell) * squash(sums["g"])
    return gate("o", cell) * squash(cell), cell


def lstm(context: Context) -> Value:
    x, outputs, layers = _gates(context, context.fork.lstm_records)
    state, cell = (context.builder.new_state((outputs,)) for _ in range(2))
    sums = {gate: layers[f"U{gate}"](x) + layers[f"W{gate}"](state) for gate in "figo"}
    hidden, new_cell = _lstm_step(sums, cell, layers, ACTIVATIONS["tanh"])
    context.builder.update_state(state, hidden)
    context.builder.update_state(cell, new_cell)
    return hidden


def conv_lstm(context: Context) -> Value:
    options = context.options
    outputs = options.positive("output")
    bound = options.integer("state_constrain", 32, minimum=0)
    window = _read_size_keeping_window(context)
    activation = read_activation(context, "linear")
    squash_name = options.bare_word("lstm_activation", "tanh")
    if squash_name not in ("tanh", "leaky", "linear"):
        raise SourceError("lstm_activation must be tanh, leaky or linear: Darknet computes no others")
    if options.flag("bottleneck"):
        raise SourceError("bottleneck=1 runs only in Darknet's GPU code, and is not supported")
    x = context.map
    peepholes = ["Vf", "Vi", "Vo"] if options.flag("peephole") else []
    records = peepholes + [kind + gate for kind in "WU" for gate in "figo"]
    layers = {
        name: _conv(context, x.shape[0] if name[0] == "U" else outputs, outputs, window, activation) for name in records
    }
    state, cell = (context.builder.new_state((outputs, *x.shape[1:])) for _ in range(2))
    sums = {gate: layers[f"U{gate}"](x) + layers[f"W{gate}"](state) for gate in "figo"}
    hidden, new_cell = _lstm_step(sums, cell, layers, ACTIVATIONS[squash_name])
    context.builder.update_state(state, hidden)
    context.builder.update_state(cell, new_cell.unary("clip", -bound, bound) if bound else new_cell)
    return hidden


def history(context: Context) -> Value:
    """At one time step per call, Darknet keeps no history: the earlier frames are zeros."""
    frames = context.options.positive("history_size", 4)
    x = context.map
    return x.extend(frames * x.shape[0])
