"""Defines the fused LSTM, RNN and SVDF ops. Their kernels give the next state after the results."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...errors import Decline, Reason
from ...ir import Array, Builder, Effect, Node, Type, Value, Variable
from ...ir.traits import ByNode
from ...ops.declare import composite
from ...ops.sizes import exact_quotient, shape_of_rank, total
from ...ops.traits import Recurrent
from . import cells
from .cells import Cell, Operands
from .describe import constant_operands
from .operands import quantized_as, real, real_operands
from .scan import in_loop, in_steps, size_of, zeros
from .state import STATE_OPERANDS, VARIABLE_TENSOR, is_sequence, is_streaming, takes_state
from .table import FUSES

# Up to this many steps take less room and time than a loop.
_SHORT = 4


class _Direction(NamedTuple):
    cell: Cell
    x: Value


_Directions = Callable[[Node, Builder, Operands], list[_Direction]]


def _cell_clip(node: Node) -> float:
    """An integer cell state also saturates at the end of its range."""
    memory = node.inputs[STATE_OPERANDS[node.op][0][1]].type
    limits = [node["cell_clip"], memory.quant.scale[0] * 32767 if memory.quant and memory.dtype == "int16" else 0]
    return min((limit for limit in limits if limit > 0), default=0.0)


def _input(operands: Operands) -> Value:
    if operands[0] is None:
        raise Decline("its input is left out")
    return operands[0]


def _lstm(node: Node, b: Builder, operands: Operands) -> list[_Direction]:
    return [_Direction(cells.lstm(node, b, operands[1:18], operands[20:24], (), _cell_clip(node)), _input(operands))]


def _rnn(node: Node, b: Builder, operands: Operands) -> list[_Direction]:
    return [_Direction(cells.rnn(node, b, operands[1:4], None), _input(operands))]


def _svdf(node: Node, b: Builder, operands: Operands) -> list[_Direction]:
    return [_Direction(cells.svdf(node, operands[1:4]), _input(operands))]


def _both_ways(b: Builder, pair: Sequence[Cell], x: Value, auxiliary: Value | None, weighted: bool) -> list[_Direction]:
    """A second input with weights of its own feeds both directions; without, it is the backward one's input."""
    if auxiliary is not None and weighted:
        x, auxiliary = b.op("tf.ConcatV2", x, auxiliary, 2), None
    return [_Direction(pair[0], x), _Direction(pair[1], auxiliary or x)]


def _bidirectional_lstm(node: Node, b: Builder, operands: Operands) -> list[_Direction]:
    pair = [
        cells.lstm(node, b, operands[own : own + 17], (), operands[extra : extra + 4], _cell_clip(node))
        for own, extra in ((1, 40), (18, 44))
    ]
    return _both_ways(b, pair, _input(operands), operands[39], any(operands[40:48]))


def _bidirectional_rnn(node: Node, b: Builder, operands: Operands) -> list[_Direction]:
    pair = [cells.rnn(node, b, operands[own : own + 3], operands[extra]) for own, extra in ((1, 10), (5, 11))]
    return _both_ways(b, pair, _input(operands), operands[9], any(operands[10:12]))


def _directions(node: Node, b: Builder, build: _Directions) -> list[_Direction]:
    if not takes_state(node):
        raise Decline("it is of an early form, which does not take its state as operands")
    operands = [None if value.is_absent else value for value in real_operands(b, node)]
    return build(node, b, operands + [None] * (48 - len(operands)))


def _time_first(node: Node, b: Builder, x: Value) -> Value:
    """Swaps time and batch where the node has the batch first, so it is its own inverse."""
    if node["time_major"]:
        return x
    if x.type.is_static and 1 in (shape := x.static_shape())[:2]:
        return b.reshape(x, [shape[1], shape[0], shape[2]])
    return b.op("tf.Transpose", x, [1, 0, 2])


def _run(
    node: Node, b: Builder, directions: Sequence[_Direction], start: Callable[[int, Value, int], Value], loops: bool
) -> tuple[list[Value], dict[int, Value]]:
    """The results, and the final state by operand. `start(position, batch, width)` gives the initial state."""
    outputs: list[Value] = []
    final: dict[int, Value] = {}
    for backward, ((cell, x), positions) in enumerate(zip(directions, STATE_OPERANDS[node.op])):
        xs = _time_first(node, b, x) if is_sequence(node) else x
        batch = size_of(b, xs, int(is_sequence(node)))
        state = [start(position, batch, width) for position, width in zip(positions, cell.widths)]
        if is_sequence(node):
            steps = shape_of_rank(xs, 3)[0]
            scan = in_loop if loops and (steps is None or steps > _SHORT) else in_steps
            output, state = scan(b, cell, xs, state, bool(backward))
            output = _time_first(node, b, output)
        else:
            output, state = cell.step(b, cell.weights, xs, state)
        outputs.append(output)
        final.update(zip(positions, state))
    if node.get("merge_outputs"):
        outputs = [b.op("tf.ConcatV2", *outputs, 2)]
    return [quantized_as(b, new, old.type) for new, old in zip(outputs, node.outputs)], final


def _spell_out(node: Node, b: Builder, build: _Directions) -> list[Value]:
    directions = _directions(node, b, build)
    variables: dict[int, str] = {}

    def start(position: int, batch: Value, width: int) -> Value:
        tensor = node.inputs[position]
        if tensor.node.op != VARIABLE_TENSOR:
            return b.reshape(real(b, tensor), [-1, width])
        if tensor.is_output or len(tensor.uses) > 1:
            raise Decline(f"its state '{tensor.label}' is also read elsewhere")
        if b.variables is None or not is_streaming(node):
            return zeros(b, batch, width)
        if batch.const is None:
            raise Decline(Reason.unsized("the batch size of its state is not fixed"))
        initial = b.full((batch.const.item(), width), 0)
        variables[position] = name = f"{node.name}/state_{position}"
        b.variables[name] = Variable(Type.of(initial), initial)
        return b.emit("state.read", types=[Type.of(initial)], effect=Effect.READS, variable=name)[0]

    outputs, final = _run(node, b, directions, start, loops=True)
    for position, name in variables.items():
        b.emit("state.write", final[position], effect=Effect.WRITES, variable=name)
    b.note("warning", f"{node.op[4:]} is spelt out, and {_KEPT if variables else _RESTARTED}")
    return outputs


_KEPT = "its state now lives in resource variables, which reset_all_variables() does not clear"
_RESTARTED = "its state now starts from zero on every run, as the fused op's did only after a reset"


def _evaluate(node: Node, arrays: Sequence[Array | None], build: _Directions) -> list[Array]:
    b = Builder(growth=sys.maxsize)
    node = node.clone(constant_operands(b, node, arrays))

    def start(position: int, batch: Value, width: int) -> Value:
        state = real(b, node.inputs[position])
        rows = batch.constant().item()
        return b.reshape(state, [rows, width]) if state.type.size == rows * width else zeros(b, batch, width)

    outputs, final = _run(node, b, _directions(node, b, build), start, loops=False)
    states = [quantized_as(b, value, node.inputs[position].type) for position, value in final.items()]
    return [value.constant() for value in (*outputs, *states)]


def _infer(node: Node) -> list[Type]:
    """A result has the shape of the input, but for its last size, which is that of the state that it equals."""
    x = node.inputs[0]
    if not takes_state(node):
        return [value.type for value in node.outputs]
    if node.op == "tfl.SVDF":
        widths = [exact_quotient(shape_of_rank(node.inputs[1], 2)[0], node["rank"])]
    else:
        widths = [(node.inputs[group[0]].shape or [None])[-1] for group in STATE_OPERANDS[node.op]]
    leading = shape_of_rank(x, 3 if is_sequence(node) else 2)[:-1]
    shapes = [(*leading, width) for width in ([total(widths)] if node.get("merge_outputs") else widths)]
    types = [value.type for value in node.outputs] or [x.type] * len(shapes)
    return [type.with_shape(shape) for type, shape in zip(types, shapes)]


def _recurrence(node: Node) -> Recurrent:
    state = tuple(at for group in STATE_OPERANDS[node.op] for at in group) if takes_state(node) else ()
    return Recurrent(state, int(is_sequence(node) and node["time_major"]), is_streaming(node))


_TRAITS = [ByNode(Recurrent, _recurrence)]


def _describe(name: str, build: _Directions, defaults: Mapping[str, Any]) -> None:
    def kernel(node: Node, *arrays: Array | None) -> list[Array]:
        return _evaluate(node, arrays, build)

    @composite(name, "input *operands", {**FUSES, **defaults}, infer=_infer, kernel=kernel, traits=_TRAITS, pure=False)
    def definition(node: Node, b: Builder) -> list[Value]:
        return _spell_out(node, b, build)


_CLIPS = {"cell_clip": 0.0, "proj_clip": 0.0}
_describe("tfl.LSTM", _lstm, _CLIPS)
_describe("tfl.UNIDIRECTIONAL_SEQUENCE_LSTM", _lstm, {**_CLIPS, "time_major": False})
_describe("tfl.BIDIRECTIONAL_SEQUENCE_LSTM", _bidirectional_lstm, {**_CLIPS, "time_major": True})
_describe("tfl.RNN", _rnn, {})
_describe("tfl.UNIDIRECTIONAL_SEQUENCE_RNN", _rnn, {"time_major": False})
_describe("tfl.BIDIRECTIONAL_SEQUENCE_RNN", _bidirectional_rnn, {"time_major": False})
_describe("tfl.SVDF", _svdf, {"rank": 1})
