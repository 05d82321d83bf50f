"""Recurrent layers, as loops whose steps share their weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ...errors import Decline
from ...ir import Builder, Effect, Type, Value, Variable
from ..onnx.building import moved, reshaped, size_of, sizes_of, sliced
from ..tflite.cells import Cell, Weights
from ..tflite.scan import in_loop, zeros
from .activations import activation
from .convolution import in_ranks, slid
from .describe import WRAPPERS_DROP_MASKS, Call, layer, tensors_in

_WEIGHTS = "kernel recurrent_kernel bias:use_bias"
_IN_CELL = " ".join(f"cell/{name}" for name in _WEIGHTS.split())
_IGNORED = "units unit_forget_bias unroll use_cudnn enable_caching_device cell input_dim input_length"
_CONVOLUTIONAL = "filters kernel_size rank"


def _weights(call: Call) -> dict[str, Value]:
    return {name.removeprefix("cell/"): call.weight(name) for name in call.layer.weights}


def _affine(b: Builder, x: Value, matrix: Value, bias: Value | None) -> Value:
    product = b.op("tf.MatMul", x, matrix)
    return product if bias is None else b.op("tf.BiasAdd", product, bias)


def _on_both(call: Call) -> tuple[dict[str, Value], int]:
    """The weights with one matrix for the input and the state together, and the number of units."""
    w = _weights(call)
    recurrent = w.pop("recurrent_kernel")
    return {**w, "kernel": call.b.op("tf.ConcatV2", w["kernel"], recurrent, 0)}, recurrent.static_shape()[0]


def _simple_cell(call: Call) -> Cell:
    (weights, units), function = _on_both(call), activation(call)

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        output = function(b, _affine(b, b.op("tf.ConcatV2", x, *state, 1), w["kernel"], w.get("bias")))
        return output, [output]

    return Cell(weights, [units], units, step)


def _lstm_gates(call: Call) -> Callable[[Builder, Value, Value], tuple[Value, Value]]:
    function, gate = activation(call), activation(call, "recurrent_activation")

    def update(b: Builder, sums: Value, memory: Value) -> tuple[Value, Value]:
        admit, forget, fresh, show = b.emit("tf.Split", sums.static_rank() - 1, sums, num_split=4)
        kept, added = b.op("tf.Mul", gate(b, forget), memory), b.op("tf.Mul", gate(b, admit), function(b, fresh))
        memory = b.op("tf.Add", kept, added)
        return b.op("tf.Mul", gate(b, show), function(b, memory)), memory

    return update


def _lstm_cell(call: Call) -> Cell:
    (weights, units), update = _on_both(call), _lstm_gates(call)

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        output, memory = update(
            b, _affine(b, b.op("tf.ConcatV2", x, state[0], 1), w["kernel"], w.get("bias")), state[1]
        )
        return output, [output, memory]

    return Cell(weights, [units, units], units, step)


def _gru_cell(call: Call) -> Cell:
    b, weights, resets_after = call.b, _weights(call), call.get("reset_after")
    function, gate = activation(call), activation(call, "recurrent_activation")
    units = weights["recurrent_kernel"].static_shape()[0]
    if not resets_after:
        parts = b.emit("tf.SplitV", weights["recurrent_kernel"], [2 * units, units], 1, num_split=2)
        weights["recurrent_kernel"], weights["fresh_kernel"] = parts
    elif "bias" in weights:
        weights["bias"], weights["recurrent_bias"] = b.emit("tf.Unpack", weights["bias"], num=2)

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        (hidden,) = state
        of_input = b.emit("tf.Split", 1, _affine(b, x, w["kernel"], w.get("bias")), num_split=3)
        sums = _affine(b, hidden, w["recurrent_kernel"], w.get("recurrent_bias"))
        of_state = b.emit("tf.Split", 1, sums, num_split=3 if resets_after else 2)
        keep, reset = (gate(b, b.op("tf.Add", of_input[at], of_state[at])) for at in (0, 1))
        recalled = b.op("tf.Mul", reset, of_state[2] if resets_after else hidden)
        recalled = recalled if resets_after else b.op("tf.MatMul", recalled, w["fresh_kernel"])
        fresh = function(b, b.op("tf.Add", of_input[2], recalled))
        output = b.op("tf.Add", fresh, b.op("tf.Mul", keep, b.op("tf.Sub", hidden, fresh)))
        return output, [output]

    return Cell(weights, [units], units, step)


def _convolutional_cell(call: Call, shape: Sequence[int | None]) -> tuple[Cell, tuple[int, ...]]:
    """The loop sees each image as one row. Also gives the shape of an image of the state."""
    weights, update, count = _weights(call), _lstm_gates(call), len(shape) - 1
    if None in shape:
        raise Decline("it is understood only for images of a fixed size")
    steps = {"strides": call.each("strides", count, 1), "dilations": call.each("dilation_rate", count, 1)}

    def convolved(b: Builder, x: Value, kernel: Value) -> Value:
        return slid(b, "tf.Conv#", b.op("tf.Reshape", x, [-1, *shape]), kernel, padding=call["padding"], **steps)

    one = call.b.const(np.zeros(np.prod(np.array(shape)), call.dtype))
    image = (*convolved(Builder(0), one, weights["kernel"]).static_shape()[1:-1], call["filters"])

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        hidden, memory = (b.reshape(part, [-1, *image]) for part in state)
        sums = convolved(b, x, w["kernel"])
        sums = b.op("tf.BiasAdd", sums, w["bias"]) if "bias" in w else sums
        recalled = slid(b, "tf.Conv#", hidden, w["recurrent_kernel"], padding="same", strides=[1] * count)
        flat = [b.reshape(part, [-1, math.prod(image)]) for part in update(b, b.op("tf.Add", sums, recalled), memory)]
        return flat[0], flat

    return Cell(weights, [math.prod(image)] * 2, math.prod(image), step), image


_CELLS = {"SimpleRNN": _simple_cell, "LSTM": _lstm_cell, "GRU": _gru_cell}


def _skipping_padding(cell: Cell, shows_zeros: bool) -> Cell:
    """A cell whose input has its mask as a last column. One more part of its state is the last output."""

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        counts = b.op("tf.Greater", sliced(b, x, {1: slice(-1, None)}), 0.5)
        output, fresh = cell.step(b, w, sliced(b, x, {1: slice(0, -1)}), state[:-1])
        output = b.op("tf.SelectV2", counts, output, 0 if shows_zeros else state[-1])
        return output, [*(b.op("tf.SelectV2", counts, new, old) for new, old in zip(fresh, state)), output]

    return Cell(cell.weights, [*cell.widths, cell.units], cell.units, step)


def _run(call: Call, x: Value, mask: Value | None, given: list[Value]) -> list[Value]:
    """The output, with any steps in the input's order, and then the final state."""
    b, kind = call.b, call.layer.kind
    inner = Call(call.scope, call.layer.parts["cell"], [], {}) if kind == "RNN" else call
    is_first = call.get("data_format") == "channels_first"
    x = moved(b, b.cast(x, "float32"), 2, -1) if is_first else b.cast(x, "float32")
    xs = x if call.get("time_major") else moved(b, x, 1, 0)
    if kind.startswith("ConvLSTM"):
        cell, image = _convolutional_cell(call, (xs.shape or ())[2:])
        xs = reshaped(b, xs, [*sizes_of(b, xs)[:2], int(np.prod(np.array((xs.shape or ())[2:])))])
    else:
        cell = _CELLS[inner.layer.kind.removesuffix("Cell")](inner)
        image = (cell.units,)
    batch = size_of(b, xs, 1)
    state = [b.as_rows(moved(b, part, 1, -1) if is_first else part, cell.units) for part in given]
    names = [f"{call.layer.name}/state_{at}" for at in range(len(cell.widths))] if call.get("stateful") else []
    state = (
        state or [_stored(b, name, batch, cell.units) for name in names] or [zeros(b, batch, n) for n in cell.widths]
    )
    if mask is not None:
        steps = b.op("tf.ExpandDims", b.cast(mask if call.get("time_major") else moved(b, mask, 1, 0), "float32"), 2)
        xs, state = b.op("tf.ConcatV2", xs, steps, 2), [*state, zeros(b, batch, cell.units)]
    looped = cell if mask is None else _skipping_padding(cell, call.get("zero_output_for_mask", False))
    call.read.add("zero_output_for_mask")
    outputs, state = in_loop(b, looped, xs, state, bool(call.get("go_backwards")))
    for name, value in zip(names, state):
        b.emit("state.write", value, effect=Effect.WRITES, variable=name)

    def shaped(value: Value) -> Value:
        value = reshaped(b, value, [*sizes_of(b, value)[:-1], *image]) if len(image) > 1 else value
        return moved(b, value, -1, -len(image)) if is_first else value

    if call.get("return_sequences"):
        output = outputs if call.get("time_major") else moved(b, outputs, 0, 1)
    else:
        output = state[0 if mask is None else -1]
    return [shaped(value) for value in (output, *state[: len(cell.widths) if call.get("return_state") else 0])]


def _stored(b: Builder, name: str, batch: Value, width: int) -> Value:
    if batch.const is None or b.variables is None:
        raise Decline("it is stateful, but its batch size is not fixed")
    initial = np.zeros((batch.const.item(), width), np.float32)
    b.variables[name] = Variable(Type.of(initial), initial)
    return b.op("state.read", types=[Type.of(initial)], effect=Effect.READS, variable=name)


def _given_state(call: Call) -> list[Value]:
    return tensors_in(call.get("initial_state")) or call.inputs[1:]


def _mask_read(call: Call) -> Value | None:
    """Keras 3 finds the mask by itself only for a layer that is given no other tensor."""
    is_missed = call.is_keras_3 and _given_state(call) and not call.get("mask")
    return None if is_missed else call.mask_of(call.inputs[0])


def _mask_passed_on(call: Call, gives_steps: bool) -> Value | None:
    return call.mask_of(call.inputs[0]) if gives_steps and call.scope.release < WRAPPERS_DROP_MASKS else None


@layer(in_ranks("ConvLSTM#"), _IN_CELL, None, f"{_IGNORED} {_CONVOLUTIONAL}")
@layer("SimpleRNN LSTM GRU", _IN_CELL, None, _IGNORED)
@layer("RNN", "", None, _IGNORED)
def _recurrent(call: Call) -> list[Value]:
    x, mask = call.inputs[0], _mask_read(call)
    output, *state = _run(call, x, mask, _given_state(call))
    if call.get("go_backwards") and call.get("return_sequences"):
        output = call.b.op("tf.ReverseV2", output, [0 if call.get("time_major") else 1])
    return [call.masked(output, _mask_passed_on(call, call.get("return_sequences"))), *state]


@layer("SimpleRNNCell LSTMCell GRUCell", _WEIGHTS)
def _lone_cell(call: Call) -> Value:
    raise Decline("a cell is understood only inside an RNN layer")


@layer("Bidirectional", mask=None, ignores="layer backward_layer")
def _bidirectional(call: Call) -> list[Value]:
    b, x, mask, given = call.b, call.inputs[0], _mask_read(call), _given_state(call)
    outputs: list[Value] = []
    states: list[Value] = []
    gives_steps = False
    for part, own in zip(call.layer.parts.values(), (given[: len(given) // 2], given[len(given) // 2 :])):
        gives_steps = bool(part.config.get("return_sequences"))
        inner = Call(call.scope, part, [], {"zero_output_for_mask": gives_steps})
        output, *state = _run(inner, x, mask, own)
        if gives_steps and bool(inner.get("go_backwards")) != bool(outputs):  # the two are the other way round
            output = b.op("tf.ReverseV2", output, [0 if inner.get("time_major") else 1])
        outputs, states = [*outputs, output], [*states, *state]
    mode = call.get("merge_mode")
    if mode == "concat":
        outputs = [b.op("tf.ConcatV2", *outputs, -1)]
    elif mode is not None:
        merged = reduce(lambda x, y: b.op({"sum": "tf.Add", "ave": "tf.Add", "mul": "tf.Mul"}[mode], x, y), outputs)
        outputs = [b.op("tf.Mul", merged, 0.5) if mode == "ave" else merged]
    return [*(call.masked(output, _mask_passed_on(call, gives_steps)) for output in outputs), *states]
