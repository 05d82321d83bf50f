"""LSTM, GRU and RNN: one product for the inputs of all steps, then a loop, or plain steps if there are few."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.sizes import same_shape
from .activations import ACTIVATIONS
from .building import as_index, clamped, element, joined, size_of, split, stored_at, zeros
from .declare import define
from .matrices import times_matrix

_PLAIN_STEPS = 8
_OPERANDS = "x weights recurrence bias lengths:index initial_h initial_c peepholes"

Function = Callable[[Builder, Value], Value]
# step(builder, this step's projected input, *states, *parameters) gives the new states, the output first.
Step = Callable[..., Sequence[Value]]


class _Direction(NamedTuple):
    """One direction's share of the operands."""

    node: Node
    position: int
    functions: Sequence[Function]

    def operand(self, b: Builder, name: str) -> Value | None:
        value = self.node.operand(name)
        return None if value is None else element(b, value, self.position)

    def biases(self, b: Builder) -> list[Value]:
        """The input's and the recurrence's."""
        bias, width = self.operand(b, "bias"), size_of(b, self.node.inputs[1], 1)
        return [zeros(b, [width], self.node.inputs[0].dtype)] * 2 if bias is None else split(b, bias, 0, 2)

    def gate(self, b: Builder, function: int, x: Value) -> Value:
        limit = self.node.get("clip")
        return self.functions[function](b, x if limit is None else clamped(b, x, -limit, limit))


class _Cell(NamedTuple):
    """`bias` is added to the projected inputs, and `parameters` are handed to each step."""

    bias: Value
    parameters: Sequence[Value]
    step: Step


def _recur(b: Builder, h: Value, recurrence: Value) -> Value:
    return b.op("tf.MatMul", h, recurrence, transpose_b=True)


def _rnn_cell(b: Builder, direction: _Direction, recurrence: Value) -> _Cell:
    def step(b: Builder, x: Value, h: Value, recurrence: Value) -> list[Value]:
        return [direction.gate(b, 0, b.op("tf.Add", x, _recur(b, h, recurrence)))]

    return _Cell(b.op("tf.Add", *direction.biases(b)), [recurrence], step)


def _lstm_cell(b: Builder, direction: _Direction, recurrence: Value) -> _Cell:
    def step(b: Builder, x: Value, h: Value, c: Value, recurrence: Value, *peepholes: Value) -> list[Value]:
        gates = split(b, b.op("tf.Add", x, _recur(b, h, recurrence)), 1, 4)  # input, output, forget, candidate

        def gate(position: int, cell: Value) -> Value:
            peep = [b.op("tf.Mul", cell, peepholes[position])] if peepholes else []
            return direction.gate(b, 0, b.op("tf.Add", gates[position], *peep) if peep else gates[position])

        admit = gate(0, c)
        keep = b.op("tf.Sub", 1, admit) if direction.node.get("input_forget") else gate(2, c)
        c = b.op("tf.Add", b.op("tf.Mul", keep, c), b.op("tf.Mul", admit, direction.gate(b, 1, gates[3])))
        return [b.op("tf.Mul", gate(1, c), direction.functions[2](b, c)), c]

    peepholes = direction.operand(b, "peepholes")
    parameters = [recurrence, *(split(b, peepholes, 0, 3) if peepholes else ())]
    return _Cell(b.op("tf.Add", *direction.biases(b)), parameters, step)


def _gru_cell(b: Builder, direction: _Direction, recurrence: Value) -> _Cell:
    def step(b: Builder, x: Value, h: Value, for_gates: Value, for_candidate: Value, bias: Value) -> list[Value]:
        inputs = split(b, x, 1, 3)
        recurred = split(b, _recur(b, h, for_gates), 1, 2)
        update, reset = (direction.gate(b, 0, b.op("tf.Add", *pair)) for pair in zip(inputs, recurred))
        if direction.node.get("linear_before_reset"):
            memory = b.op("tf.Mul", reset, b.op("tf.Add", _recur(b, h, for_candidate), bias))
        else:
            memory = b.op("tf.Add", _recur(b, b.op("tf.Mul", reset, h), for_candidate), bias)
        candidate = direction.gate(b, 1, b.op("tf.Add", inputs[2], memory))
        return [b.op("tf.Add", b.op("tf.Mul", b.op("tf.Sub", 1, update), candidate), b.op("tf.Mul", update, h))]

    own, recurrent = direction.biases(b)
    *gate_biases, candidate_bias = split(b, recurrent, 0, 3)
    *gate_weights, candidate_weights = split(b, recurrence, 0, 3)
    bias = b.op("tf.Add", own, joined(b, [*gate_biases, b.op("tf.ZerosLike", candidate_bias)], 0))
    return _Cell(bias, [joined(b, gate_weights, 0), candidate_weights, candidate_bias], step)


def _functions(node: Node, defaults: Sequence[str], directions: int) -> list[Function]:
    """The activations of all directions. Each takes the next alpha and beta, if it has any use for them."""
    known = {name.lower(): activation for name, activation in ACTIVATIONS.items()}
    supplies = {key: iter(node.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Function] = []
    for name in node.get("activations") or list(defaults) * directions:
        if name.lower() not in known:
            raise Decline(f"the activation {name} cannot be converted")
        build, parameters = known[name.lower()]
        functions.append(partial(_activate, build, [next(supplies[key], value) for key, value in parameters.items()]))
    return functions


def _activate(build: Callable[..., Value], parameters: Sequence[float], b: Builder, x: Value) -> Value:
    return build(b, x, *parameters)


def _scan(
    b: Builder, cell: _Cell, inputs: Value, states: Sequence[Value], lengths: Value | None, backward: bool
) -> list[Value]:
    """Every step's output, then the last states. A sequence that has ended keeps its states and gives zeros."""
    count = len(states)
    fixed = [*cell.parameters, *([lengths] if lengths else [])]

    def advance(b: Builder, time: Value, x: Value, *values: Value) -> list[Value]:
        new = cell.step(b, x, *values[: count + len(cell.parameters)])
        if lengths is None:
            return [new[0], *new]
        running = b.op("tf.Less", time, values[-1])
        return [b.op("tf.SelectV2", running, *pair) for pair in [(new[0], 0), *zip(new, values)]]

    steps = size_of(b, inputs, 0)
    if steps.const is not None and 0 < steps.const <= _PLAIN_STEPS:
        outputs = {}
        for time in range(steps.const.item())[:: -1 if backward else 1]:
            outputs[time], *states = advance(b, b.const(time), element(b, inputs, time), *states, *fixed)
        return [b.op("tf.Pack", *[outputs[time] for time in sorted(outputs)]), *states]

    def body(b: Builder, done: Value, steps: Value, inputs: Value, outputs: Value, *values: Value) -> list[Value]:
        time = b.op("tf.Sub", b.op("tf.Sub", steps, 1), done) if backward else done
        output, *new = advance(b, time, b.op("tf.GatherV2", inputs, time, 0), *values)
        return [b.op("tf.Add", done, 1), steps, inputs, stored_at(b, outputs, time, output), *new, *values[count:]]

    empty = zeros(b, [steps, size_of(b, inputs, 1), size_of(b, states[0], 1)], inputs.dtype)
    initial = [b.const(0), steps, inputs, empty, *states, *fixed]
    return b.loop(initial, lambda b, done, steps, *rest: b.op("tf.Less", done, steps), body)[3 : 4 + count]


def _lengths(node: Node, b: Builder, x: Value) -> Value | None:
    """As a column; None if every sequence is known to be whole."""
    lengths, steps = node.operand("lengths"), size_of(b, x, 0).const
    if lengths is None or (lengths.const is not None and (lengths.const == steps).all()):
        return None
    return b.op("tf.ExpandDims", as_index(b, lengths), 1)


def _define_layer(op_type: str, make_cell: Callable[..., _Cell], state_names: Sequence[str], *defaults: str) -> None:
    @define(op_type, _OPERANDS, direction="forward", layout=0)
    def definition(node: Node, b: Builder) -> list[Value]:
        x, weights, recurrence = node.inputs[:3]
        batch_first = node["layout"]
        x = b.transpose(x, (1, 0, 2)) if batch_first else x
        backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[node["direction"]]
        functions, lengths = _functions(node, defaults, len(backwards)), _lengths(node, b, x)
        blank = zeros(b, [size_of(b, x, 1), size_of(b, recurrence, 2)], x.dtype)
        results = []
        for position, backward in enumerate(backwards):
            direction = _Direction(node, position, functions[position * len(defaults) :])
            cell = make_cell(b, direction, element(b, recurrence, position))
            inputs = b.op("tf.Add", times_matrix(b, x, element(b, weights, position), transpose=True), cell.bias)
            initial = [node.operand(name) for name in state_names]
            states = [element(b, state, position, batch_first) if state else blank for state in initial]
            same_shape(blank.shape, *(state.shape for state in states))
            outputs, *states = _scan(b, cell, inputs, states, lengths, backward)
            if lengths is not None:
                states = [b.op("tf.SelectV2", b.op("tf.Greater", lengths, 0), state, 0) for state in states]
            results.append([outputs, *states])
        sequences, *finals = zip(*results)
        outputs = b.op("tf.Pack", *sequences, axis=1)
        outputs = b.transpose(outputs, (2, 0, 1, 3)) if batch_first else outputs
        return [outputs, *(b.op("tf.Pack", *states, axis=batch_first) for states in finals)][: len(node.outputs)]


_define_layer("RNN", _rnn_cell, ["initial_h"], "Tanh")
_define_layer("GRU", _gru_cell, ["initial_h"], "Sigmoid", "Tanh")
_define_layer("LSTM", _lstm_cell, ["initial_h", "initial_c"], "Sigmoid", "Tanh", "Tanh")
