"""One time step of each fused recurrent op, in hub ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.traits import FusesActivation
from .describe import clip
from .table import ACTIVATION

Weights = Mapping[str, Value]
Operands = Sequence[Value | None]

_GATES = ("input", "forget", "cell", "output")
_NORM_EPSILON = 1e-8


class Cell(NamedTuple):
    """`step(b, weights, x, state)` gives the output and the next state. `widths` are those of the state's matrices.

    A step may be built inside a loop, so it takes its weights as an argument.
    """

    weights: Weights
    widths: Sequence[int]
    units: int
    step: Callable[[Builder, Weights, Value, Sequence[Value]], tuple[Value, list[Value]]]


def _joined(b: Builder, parts: Operands, axis: int) -> Value:
    present = [part for part in parts if part is not None]
    if not present:
        raise Decline("weights that it needs are left out")
    return present[0] if len(present) == 1 else b.op("tf.ConcatV2", *present, axis)


def _present(**weights: Value | None) -> dict[str, Value]:
    return {name: value for name, value in weights.items() if value is not None}


def _affine(b: Builder, x: Value, matrix: Value, bias: Value | None) -> Value:
    product = b.op("tf.MatMul", x, matrix, transpose_b=True)
    return product if bias is None else b.op("tf.BiasAdd", product, bias)


def _limited(b: Builder, x: Value, limit: float) -> Value:
    return clip(b, x, -limit, limit) if limit > 0 else x


def _normalized(b: Builder, x: Value) -> Value:
    centred = b.op("tf.Sub", x, b.op("tf.Mean", x, [1], keep_dims=True))
    variance = b.op("tf.Mean", b.op("tf.Mul", centred, centred), [1], keep_dims=True)
    return b.op("tf.Mul", centred, b.op("tf.Rsqrt", b.op("tf.Add", variance, _NORM_EPSILON)))


def lstm(node: Node, b: Builder, operands: Operands, norms: Operands, auxiliary: Operands, cell_clip: float) -> Cell:
    """`operands` are the 17 that every LSTM op lists: input and recurrent weights, peepholes, biases, projection."""
    gates = _GATES if operands[0] is not None else _GATES[1:]  # without an input gate, it is 1 - the forget gate
    first = len(_GATES) - len(gates)
    on_input, on_state, biases = operands[first:4], operands[4 + first : 8], operands[11 + first : 15]
    diagonal, function = node.get("diagonal_recurrent_tensors", False), node[ACTIVATION]
    blocks = [on_input, *([auxiliary[first:]] if any(auxiliary) else []), *([] if diagonal else [on_state])]
    matrix = _joined(b, [_joined(b, block, 0) for block in blocks], 1)
    cells = matrix.static_shape()[0] // len(gates)
    weights = _present(matrix=matrix, projection=operands[15], projection_bias=operands[16])
    weights |= _present(input_peephole=operands[8], forget_peephole=operands[9], output_peephole=operands[10])
    per_gate = {"diagonal": on_state if diagonal else (), "norm": norms[first:], "bias": biases if any(norms) else ()}
    for kind, values in per_gate.items():
        weights |= _present(**{f"{gate}_{kind}": value for gate, value in zip(gates, values)})
    if not any(norms):
        weights["bias"] = _joined(b, biases, 0)

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        hidden, memory = state
        sums = _affine(b, x if diagonal else b.op("tf.ConcatV2", x, hidden, 1), w["matrix"], w.get("bias"))
        parts = dict(zip(gates, b.emit("tf.Split", 1, sums, num_split=len(gates))))

        def gate(name: str, seen: Value) -> Value:
            total = parts[name]
            for kind, source in (("diagonal", hidden), ("peephole", seen)):
                if f"{name}_{kind}" in w:
                    total = b.op("tf.Add", total, b.op("tf.Mul", source, w[f"{name}_{kind}"]))
            if f"{name}_norm" in w:
                total = b.op("tf.Add", b.op("tf.Mul", _normalized(b, total), w[f"{name}_norm"]), w[f"{name}_bias"])
            return FusesActivation.apply(b, total, function) if name == "cell" else b.op("tf.Sigmoid", total)

        forget = gate("forget", memory)
        admit = gate("input", memory) if "input" in gates else b.op("tf.Sub", 1, forget)
        memory = b.op("tf.Add", b.op("tf.Mul", forget, memory), b.op("tf.Mul", admit, gate("cell", memory)))
        memory = _limited(b, memory, cell_clip)
        output = b.op("tf.Mul", gate("output", memory), FusesActivation.apply(b, memory, function))
        if "projection" in w:
            output = _limited(b, _affine(b, output, w["projection"], w.get("projection_bias")), node["proj_clip"])
        return output, [output, memory]

    units = weights["projection"].static_shape()[0] if "projection" in weights else cells
    return Cell(weights, [units, cells], units, step)


def rnn(node: Node, b: Builder, operands: Operands, auxiliary: Value | None) -> Cell:
    on_input, on_state, bias = operands
    matrix = _joined(b, [on_input, auxiliary, on_state], 1)

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        sums = _affine(b, b.op("tf.ConcatV2", x, *state, 1), w["matrix"], w.get("bias"))
        output = FusesActivation.apply(b, sums, node[ACTIVATION])
        return output, [output]

    units = matrix.static_shape()[0]
    return Cell(_present(matrix=matrix, bias=bias), [units], units, step)


def svdf(node: Node, operands: Operands) -> Cell:
    """The state holds each filter's last responses, the newest last."""
    weights = _present(features=operands[0], time=operands[1], bias=operands[2])
    filters, memory = weights["time"].static_shape()
    units = filters // node["rank"]

    def step(b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        history = b.reshape(_affine(b, x, w["features"], None), [-1, filters, 1])
        if memory > 1:
            older = b.op("tf.Slice", b.reshape(state[0], [-1, filters, memory]), [0, 0, 1], [-1, -1, -1])
            history = b.op("tf.ConcatV2", older, history, 2)
        sums = b.op("tf.Sum", b.reshape(b.op("tf.Mul", history, w["time"]), [-1, units, node["rank"] * memory]), [2])
        sums = b.op("tf.BiasAdd", sums, w["bias"]) if "bias" in w else sums
        return FusesActivation.apply(b, sums, node[ACTIVATION]), [b.reshape(history, [-1, filters * memory])]

    return Cell(weights, [filters * memory], units, step)
