"""TensorFlow's fused recurrent cells. An LSTM's results are i, cs, f, o, ci, co and h, in that order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ir import Array, Builder, Node, Shape, Type, Value
from .declare import composite
from .elementwise import sigmoid
from .sizes import known_int, same_size, shape_of_rank

_LSTM_OPERANDS = "x cs_prev h_prev w wci wcf wco b"
_LSTM_DEFAULTS = {"forget_bias": 1.0, "cell_clip": 3.0, "use_peephole": False}
_LSTM_RESULTS = 7
_CELL, _HIDDEN = 1, 6


def _gate_order(node: Node) -> str:
    return "ifco" if node.op == "tf.BlockLSTMV2" else "icfo"


def _state_shape(x: Shape, *states: Value) -> Shape:
    batches, widths = zip(*[shape_of_rank(state, 2) for state in states])
    return same_size(x[-2], *batches), same_size(*widths)


def _run_lstm_cell(node: Node, x: Array, cell: Array, hidden: Array, *weights: Array) -> list[Array]:
    w, wci, wcf, wco, bias = weights
    gates = dict(zip(_gate_order(node), np.split(np.concatenate([x, hidden], 1) @ w + bias, 4, 1)))
    peephole, clip = node["use_peephole"], node["cell_clip"]
    i = sigmoid(gates["i"] + (cell * wci if peephole else 0))
    f = sigmoid(gates["f"] + node["forget_bias"] + (cell * wcf if peephole else 0))
    ci = np.tanh(gates["c"])
    cs = np.clip(ci * i + cell * f, -clip, clip) if clip > 0 else ci * i + cell * f
    o, co = sigmoid(gates["o"] + (cs * wco if peephole else 0)), np.tanh(cs)
    return [i, cs, f, o, ci, co, co * o]


def _affine(b: Builder, x: Value, hidden: Value, weights: Value, bias: Value) -> Value:
    return b.op("tf.BiasAdd", b.op("tf.MatMul", b.op("tf.ConcatV2", x, hidden, 1), weights), bias)


def _lstm_step(node: Node, b: Builder, x: Value, cell: Value, hidden: Value, *weights: Value) -> list[Value]:
    w, wci, wcf, wco, bias = weights
    gates = dict(zip(_gate_order(node), b.emit("tf.Split", 1, _affine(b, x, hidden, w, bias), num_split=4)))
    if node["forget_bias"]:
        gates["f"] = b.op("tf.Add", gates["f"], node["forget_bias"])

    def gate(name: str, seen: Value, peephole: Value) -> Value:
        total = b.op("tf.Add", gates[name], b.op("tf.Mul", seen, peephole)) if node["use_peephole"] else gates[name]
        return b.op("tf.Sigmoid", total)

    i, f, ci = gate("i", cell, wci), gate("f", cell, wcf), b.op("tf.Tanh", gates["c"])
    cs = b.op("tf.Add", b.op("tf.Mul", ci, i), b.op("tf.Mul", cell, f))
    if node["cell_clip"] > 0:
        cs = b.op("tf.ClipByValue", cs, -node["cell_clip"], node["cell_clip"])
    o, co = gate("o", cs, wco), b.op("tf.Tanh", cs)
    return [i, cs, f, o, ci, co, b.op("tf.Mul", co, o)]


def _infer_lstm_cell(node: Node) -> list[Type]:
    x, cell, hidden = node.inputs[:3]
    return [Type(x.dtype, _state_shape(shape_of_rank(x, 2), cell, hidden))] * _LSTM_RESULTS


@composite("tf.LSTMBlockCell", _LSTM_OPERANDS, _LSTM_DEFAULTS, infer=_infer_lstm_cell, kernel=_run_lstm_cell)
def _lstm_cell(node: Node, b: Builder) -> list[Value]:
    return _lstm_step(node, b, *node.inputs)


def _infer_block_lstm(node: Node) -> list[Type]:
    x, cell, hidden = node.inputs[1:4]
    shape = shape_of_rank(x, 3)
    return [Type(x.dtype, (shape[0], *_state_shape(shape, cell, hidden)))] * _LSTM_RESULTS


def _run_block_lstm(node: Node, length: Array, x: Array, cell: Array, hidden: Array, *weights: Array) -> list[Array]:
    if not 0 <= length.item() <= len(x):
        raise ValueError(f"the length {length.item()} is out of range for {len(x)} steps")
    results = np.zeros((_LSTM_RESULTS, len(x), *cell.shape), x.dtype)
    for step in range(length.item()):
        results[:, step] = _run_lstm_cell(node, x[step], cell, hidden, *weights)
        cell, hidden = results[_CELL, step], results[_HIDDEN, step]
    return list(results)


def _lstm_loop(node: Node, b: Builder, steps: Value, zeros: Value, wanted: Sequence[int]) -> list[Value]:
    """Run `steps` steps, and collect the results numbered in `wanted` over copies of `zeros`."""
    _, x, cell, hidden, *weights = node.inputs
    fixed = [steps, x, *weights]
    passed = [value for value in fixed if value.const is None]

    def inside(b: Builder, values: Sequence[Value]) -> list[Value]:
        arguments = iter(values[len(values) - len(passed) :])
        return [next(arguments) if value.const is None else b.const(value.const, value.type) for value in fixed]

    def condition(b: Builder, step: Value, *values: Value) -> Value:
        return b.op("tf.Less", step, inside(b, values)[0])

    def body(b: Builder, step: Value, cell: Value, hidden: Value, *values: Value) -> list[Value]:
        _, x, *weights = inside(b, values)
        results = _lstm_step(node, b, b.op("tf.GatherV2", x, step, 0), cell, hidden, *weights)
        start = b.op("tf.Pack", step, 0, 0)
        collected = [
            b.op("tf.XlaDynamicUpdateSlice", so_far, b.op("tf.ExpandDims", results[number], 0), start)
            for number, so_far in zip(wanted, values)
        ]
        return [b.op("tf.Add", step, 1), results[_CELL], results[_HIDDEN], *collected, *values[len(wanted) :]]

    return b.loop([b.const(0), cell, hidden, *[zeros] * len(wanted), *passed], condition, body)[3 : 3 + len(wanted)]


@composite(
    "tf.BlockLSTM", f"seq_len_max:index {_LSTM_OPERANDS}", _LSTM_DEFAULTS, infer=_infer_block_lstm,
    kernel=_run_block_lstm,
)  # fmt: skip
@composite(
    "tf.BlockLSTMV2", f"seq_len_max:index {_LSTM_OPERANDS}", {**_LSTM_DEFAULTS, "forget_bias": 0.0, "cell_clip": 0.0},
    infer=_infer_block_lstm, kernel=_run_block_lstm,
)  # fmt: skip
def _block_lstm(node: Node, b: Builder) -> list[Value]:
    length, x, cell = node.inputs[:3]
    total = shape_of_rank(x, 3)[0]
    shape = b.op("tf.ConcatV2", b.op("tf.Slice", b.op("tf.Shape", x), [0], [1]), b.op("tf.Shape", cell), 0)
    zeros = b.op("tf.Fill", shape, b.const(0, x.dtype))
    # Only what is read is collected; the other results get a stand-in that nothing reads.
    wanted = [value.index for value in node.outputs if node.graph is None or value.is_used] or [_HIDDEN]
    limit = b.reshape(b.cast(length, "int32"), [])
    if total is None or known_int(length) is not None:
        results = _lstm_loop(node, b, limit, zeros, wanted)
    else:
        # A loop of fixed length can be unrolled, so run every step and blank those past the limit.
        live = b.op("tf.Less", np.arange(total, dtype=np.int32).reshape(-1, 1, 1), limit)
        results = [b.op("tf.SelectV2", live, steps, 0) for steps in _lstm_loop(node, b, b.const(total), zeros, wanted)]
    return [dict(zip(wanted, results)).get(number, results[0]) for number in range(_LSTM_RESULTS)]


def _infer_gru_cell(node: Node) -> list[Type]:
    x, hidden = node.inputs[:2]
    return [Type(x.dtype, _state_shape(shape_of_rank(x, 2), hidden))] * 4


def _run_gru_cell(node: Node, x: Array, hidden: Array, *weights: Array) -> list[Array]:
    w_ru, w_c, b_ru, b_c = weights
    reset, update = np.split(sigmoid(np.concatenate([x, hidden], 1) @ w_ru + b_ru), 2, 1)
    candidate = np.tanh(np.concatenate([x, hidden * reset], 1) @ w_c + b_c)
    return [reset, update, candidate, update * hidden + (1 - update) * candidate]


@composite("tf.GRUBlockCell", "x h_prev w_ru w_c b_ru b_c", infer=_infer_gru_cell, kernel=_run_gru_cell)
def _gru_cell(node: Node, b: Builder) -> list[Value]:
    x, hidden, w_ru, w_c, b_ru, b_c = node.inputs
    reset, update = b.emit("tf.Split", 1, b.op("tf.Sigmoid", _affine(b, x, hidden, w_ru, b_ru)), num_split=2)
    candidate = b.op("tf.Tanh", _affine(b, x, b.op("tf.Mul", hidden, reset), w_c, b_c))
    change = b.op("tf.Mul", update, b.op("tf.Sub", hidden, candidate))
    return [reset, update, candidate, b.op("tf.Add", change, candidate)]
