"""Recognizes one step of an LSTM or a GRU by its equations, however its gates are joined and split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from surgery.ext import Array, Decline, FusesActivation, Graph, Node, Slicing, Value


class Cell(NamedTuple):
    """`states` are the positions in the loop of h, and of an LSTM's c. The arrays are ONNX's W, R and B."""

    op_type: str
    x: Value
    states: Sequence[int]
    arrays: Sequence[Array]
    options: dict[str, int]


class _Affine(NamedTuple):
    """`bias`, plus each tensor times its matrix, plus the `bare` tensors."""

    bias: Array
    products: list[tuple[Value, Array]]
    bare: list[Value]


def _operands(value: Value, op: str) -> list[tuple[Value, Value]]:
    """Those of a commutative op, in both orders."""
    inputs = value.node.inputs
    return [(inputs[0], inputs[1]), (inputs[1], inputs[0])] if value.node.op == op else []


def _gated(value: Value) -> Iterator[tuple[Value, Value]]:
    """The ways to read a value as sigmoid(gate) * other."""
    return ((one, other) for one, other in _operands(value, "tf.Mul") if one.node.op == "tf.Sigmoid")


def _width(value: Value) -> int:
    if not value.shape or len(value.shape) != 2 or value.shape[1] is None or value.dtype != "float32":
        raise Decline("it is no matrix of floats")
    return value.shape[1]


def _first_column(value: Value) -> int | None:
    """Where a value starts in the matrix of which it is some columns."""
    node = value.node
    if node.op in ("tf.Split", "tf.SplitV") and node["axis"] in (1, -1):
        return sum(map(_width, node.outputs[: value.index]))
    if node.op == "tf.Slice" and node["begin"][0] == 0 and node["size"][0] in (-1, (node.inputs[0].shape or [])[0]):
        return int(node["begin"][1])
    match slicing.index if (slicing := node.trait(Slicing)) else ():
        case [slice(start=None | 0, stop=None, step=1), slice(step=1) as columns]:
            return range(_width(node.inputs[0]))[columns].start
    return None


def _product(node: Node) -> tuple[Array, Value | None] | None:
    """The matrix by which a node multiplies its first operand, and its bias."""
    if node.op == "tf.MatMul" and not node["transpose_a"]:
        matrix = node.inputs[1].constant()
        return matrix.T if node["transpose_b"] else matrix, None
    if node.op == "tfl.FULLY_CONNECTED" and node[FusesActivation.OPTION] == "NONE":
        return node.inputs[1].constant().T, node.operand(2)
    return None


def _row(constant: Array, start: int, units: int) -> Array:
    if constant.ndim > 2 or constant.size != (constant.shape or (1,))[-1]:
        raise Decline("its bias differs within the batch")
    return np.broadcast_to(constant.ravel()[start : start + units] if constant.size > 1 else constant.ravel(), units)


def _affine(value: Value, start: int, units: int) -> _Affine:
    """Some columns of a value."""
    node, zeros = value.node, np.zeros(units, np.float32)
    if value.const is not None:
        return _Affine(_row(value.const, start, units), [], [])
    if _width(value) < start + units or node.is_quantized:
        raise Decline("it is broadcast or quantized")
    if node.op in ("tf.Add", "tf.BiasAdd"):
        first, second = (_affine(operand, start, units) for operand in node.inputs)
        return _Affine(first.bias + second.bias, first.products + second.products, first.bare + second.bare)
    if (offset := _first_column(value)) is not None:
        return _affine(node.data_inputs()[0], offset + start, units)
    if product := _product(node):
        x, (matrix, bias) = node.inputs[0], product
        parts = x.node.data_inputs() if x.node.op == "tf.ConcatV2" and x.node["axis"] in (1, -1) else [x]
        *blocks, rest = np.split(matrix[:, start : start + units], np.cumsum([*map(_width, parts)]))
        if rest.size or len(blocks[-1]) != _width(parts[-1]):
            raise Decline("it reshapes its operand")
        return _Affine(_row(bias.constant(), start, units) if bias else zeros, list(zip(parts, blocks)), [])
    if _width(value) != units:
        raise Decline("it is not linear")
    return _Affine(zeros, [], [value])


def _function_of(value: Value, op: str, units: int) -> _Affine:
    if value.node.op != op or _width(value) != units:
        raise Decline("it has another activation")
    return _affine(value.node.inputs[0], 0, units)


def _arrays(
    gates: Sequence[_Affine], recurrent: Sequence[Value], last_bias: Array | None = None
) -> tuple[Value, list[Array]]:
    """The step's input, and W, R and B. Each gate may read that input, and its own tensor of `recurrent`."""
    others = {x for gate, own in zip(gates, recurrent) for x, _ in gate.products if x is not own}
    if len(others) != 1 or any(gate.bare for gate in gates):
        raise Decline("its gates do not read just one input")
    (x,), zeros = others, np.zeros_like(gates[0].bias)

    def stacked(operands: Sequence[Value]) -> Array:
        blank = np.zeros((_width(operands[0]), len(zeros)), np.float32)
        sums = [sum((m for y, m in gate.products if y is own), blank) for gate, own in zip(gates, operands)]
        return np.concatenate([matrix.T for matrix in sums])

    biases = [*(gate.bias for gate in gates), *[zeros] * (len(gates) - 1), zeros if last_bias is None else last_bias]
    return x, [array[None] for array in (stacked([x] * len(gates)), stacked(recurrent), np.concatenate(biases))]


def _lstms(body: Graph, slot: int) -> Iterator[Cell]:
    """c = sigmoid(forget) * c + sigmoid(input) * tanh(candidate), h = sigmoid(output) * tanh(c)"""
    h = body.inputs[slot]
    for output, squashed in _gated(body.outputs[slot]):
        if squashed.node.op != "tf.Tanh" or (c := squashed.node.inputs[0]) not in body.outputs:
            continue
        states, units = (slot, body.outputs.index(c)), _width(h)
        for old, new in _operands(c, "tf.Add"):
            for forget in (gate for gate, kept in _gated(old) if kept is body.inputs[states[1]]):
                for admit, candidate in _gated(new):
                    gates = [_function_of(gate, "tf.Sigmoid", units) for gate in (admit, output, forget)]
                    x, arrays = _arrays([*gates, _function_of(candidate, "tf.Tanh", units)], [h] * 4)
                    yield Cell("LSTM", x, states, arrays, {})


def _blends(new: Value, h: Value) -> Iterator[tuple[Value, Value]]:
    """The z and n of z * h + (1 - z) * n, or of n + z * (h - n)."""
    for one, other in _operands(new, "tf.Add"):
        for update, kept in _gated(one):
            if kept.node.op == "tf.Sub" and kept.node.inputs == (h, other):
                yield update, other
            for rest, candidate in _operands(other, "tf.Mul") if kept is h else ():
                whole, taken = rest.node.inputs if rest.node.op == "tf.Sub" else (rest, None)
                if taken is update and whole.const is not None and whole.const.size == 1 and whole.const.item() == 1:
                    yield update, candidate


def _grus(body: Graph, slot: int) -> Iterator[Cell]:
    """The reset gate scales h, or else what the candidate's weights make of h."""
    h = body.inputs[slot]
    for update, candidate in _blends(body.outputs[slot], h):
        units = _width(h)
        last = _function_of(candidate, "tf.Tanh", units)
        for term in last.bare[:1] or [x for x, _ in last.products]:
            for reset, memory in _gated(term):
                gates = [_function_of(gate, "tf.Sigmoid", units) for gate in (update, reset)]
                inner = _affine(memory, 0, units)
                if not last.bare and memory is h:
                    x, arrays = _arrays([*gates, last], [h, h, term])
                    yield Cell("GRU", x, [slot], arrays, {"linear_before_reset": 0})
                elif last.bare and {x for x, _ in inner.products} == {h} and h not in dict(last.products):
                    whole = _Affine(last.bias, last.products + inner.products, last.bare[1:] + inner.bare)
                    x, arrays = _arrays([*gates, whole], [h] * 3, inner.bias)
                    yield Cell("GRU", x, [slot], arrays, {"linear_before_reset": 1})


def cell_of(body: Graph) -> Cell | None:
    for slot in range(len(body.inputs)):
        with suppress(Decline):
            if cell := next(_lstms(body, slot), None) or next(_grus(body, slot), None):
                return cell
    return None
