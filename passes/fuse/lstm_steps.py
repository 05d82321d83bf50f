"""Finds LSTMs in a trace, by their equations:

    c = sigmoid(forget) * c_before + sigmoid(input) * tanh(candidate)
    h = sigmoid(output) * tanh(c)

Each of the four gates must be an affine map of the last `h` and of other floats, which are the step's input. The
steps of one LSTM have the same maps, and the first starts from zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from surgery.ext import CONST, Array, Decline, Node

from .lstm_trace import MATRIX_PRODUCT, ZERO, Batch, Trace

INPUT_GATE, FORGET_GATE, CANDIDATE, OUTPUT_GATE = range(4)  # TFLite's order
_USED_FROM_THE_START = [INPUT_GATE, CANDIDATE, OUTPUT_GATE]


class _Gate(NamedTuple):
    """The floats that go into a gate's function. 1 - sigmoid(z) is the sigmoid of z with a `sign` of -1."""

    numbers: Array
    sign: int = 1


class _Update(NamedTuple):
    """One step's equations for one sequence of the batch. The first step has no `before` and no forget gate."""

    gates: dict[int, _Gate]
    cell: Array
    before: Array | None
    clip: float


class Weights(NamedTuple):
    """Each array has the gates on its first axis."""

    input: Array
    recurrent: Array
    bias: Array
    clip: float


@dataclass(eq=False)
class Lstm:
    """`inputs` and `outputs` have each step's numbers, a row for each sequence. `nodes` compute its state."""

    weights: Weights
    inputs: list[Array] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)
    nodes: set[Node | None] = field(default_factory=set)

    def sequences(self, time_major: bool) -> tuple[Array, Array]:
        """The numbers of the fused op's input and of its result."""
        return np.stack(self.inputs, int(not time_major)), np.stack(self.outputs, int(not time_major))


class Finder:
    """`is_held` says of each number whether a top-level tensor has it. `doubts` are why some cell is no LSTM."""

    def __init__(self, trace: Trace, is_held: Array) -> None:
        self._trace, self._is_held = trace, is_held
        self._by_last_cell: dict[bytes, Lstm] = {}
        self.doubts: list[str] = []

    def find(self) -> list[Lstm]:
        """The LSTMs of two steps or more, in the order in which they start."""
        found: dict[Lstm, None] = {}
        for batch in self._trace.batches:
            if batch.op != "tf.Mul":
                continue
            units = next((size for size in reversed(batch.shape) if size > 1), 1)
            rows = np.arange(batch.start, batch.start + batch.operands[0].size).reshape(-1, units)
            updates = [self._update(rows[0])]
            if updates[0] and all(updates := updates + [self._update(row) for row in rows[1:]]):
                try:
                    found[self._add_step(batch, rows, [update for update in updates if update])] = None
                except Decline as doubt:
                    self.doubts.append(str(doubt))
        return [lstm for lstm in found if len(lstm.outputs) > 1]

    def _add_step(self, batch: Batch, outputs: Array, updates: list[_Update]) -> Lstm:
        lstm = None
        if any(update.before is not None for update in updates):
            lstm = self._by_last_cell.pop(b"".join(np.asarray(update.before).tobytes() for update in updates), None)
            if lstm is None:
                raise Decline("its state does not start from zero, or passes through other ops between the steps")
        last = lstm.outputs[-1] if lstm else [None] * len(outputs)
        inputs, maps = zip(*[self._weights(update, hidden) for update, hidden in zip(updates, last)])
        is_second = lstm is not None and len(lstm.outputs) == 1
        if not all(_agree(maps[0], other) for other in maps[1:]) or (
            lstm and not _agree(lstm.weights, maps[0], is_second)
        ):
            raise Decline("its gates are not the same affine maps of the input and the last output in every step")
        lstm = lstm or Lstm(maps[0])
        lstm.weights = maps[0]
        lstm.inputs.append(np.stack(inputs))
        lstm.outputs.append(outputs)
        lstm.nodes |= {batch.node, *(cell.node for cell, _ in self._trace.by_batch(updates[0].cell))}
        self._by_last_cell[b"".join(update.cell.tobytes() for update in updates)] = lstm
        return lstm

    def _operands(self, numbers: Array, op: str) -> list[Array]:
        """The operands from which `op` computed these floats; none if another op did."""
        batch = self._trace.batch_of(numbers)
        return [operand[numbers - batch.start] for operand in batch.operands] if batch and batch.op == op else []

    def _pairs(self, numbers: Array, op: str) -> list[list[Array]]:
        """The operands of a commutative op, in both orders."""
        operands = self._operands(numbers, op)
        return [operands, operands[::-1]] if operands else []

    def _constant(self, numbers: Array) -> Array | None:
        batch = self._trace.batch_of(numbers)
        return batch.array[numbers - batch.start] if batch and batch.op == CONST else None

    def _scalar(self, numbers: Array) -> float | None:
        array = self._constant(numbers)
        return float(array[0]) if array is not None and (array == array[0]).all() else None

    def _sigmoid(self, numbers: Array) -> _Gate | None:
        if (difference := self._operands(numbers, "tf.Sub")) and self._scalar(difference[0]) == 1:
            gate = self._sigmoid(difference[1])
            return gate and _Gate(gate.numbers, -gate.sign)
        return next(map(_Gate, self._operands(numbers, "tf.Sigmoid")), None)

    def _gated(self, numbers: Array) -> Iterator[tuple[_Gate, Array]]:
        """The ways to read some floats as sigmoid(gate) * other."""
        return ((gate, other) for one, other in self._pairs(numbers, "tf.Mul") if (gate := self._sigmoid(one)))

    def _gated_tanh(self, numbers: Array) -> tuple[_Gate, Array] | None:
        ways = ((gate, x) for gate, other in self._gated(numbers) for x in self._operands(other, "tf.Tanh"))
        return next(ways, None)

    def _unclipped(self, numbers: Array) -> tuple[Array, float]:
        for outer, inner, sign in (("tf.Minimum", "tf.Maximum", 1), ("tf.Maximum", "tf.Minimum", -1)):
            for rest, bound in self._pairs(numbers, outer):
                limit = sign * (self._scalar(bound) or 0)
                for x, other in self._pairs(rest, inner) if limit > 0 else ():
                    if self._scalar(other) == -sign * limit:
                        return x, limit
        return numbers, 0.0

    def _update(self, hidden: Array) -> _Update | None:
        if not (last := self._gated_tanh(hidden)):
            return None
        output, cell = last
        total, clip = self._unclipped(cell)
        for new, old in self._pairs(total, "tf.Add") or [[total, np.full_like(total, ZERO)]]:
            if not (admitted := self._gated_tanh(new)):
                continue
            gates = {INPUT_GATE: admitted[0], CANDIDATE: _Gate(admitted[1]), OUTPUT_GATE: output}
            forget, before = next(self._gated(old), (None, old))
            if self._scalar(before) == 0:
                return _Update(gates, cell, None, clip)
            if forget:
                return _Update({**gates, FORGET_GATE: forget}, cell, before, clip)
        return None

    def _weights(self, update: _Update, hidden: Array | None) -> tuple[Array, Weights]:
        """The numbers of a step's input, in the order in which its gates read them, and the gates' maps."""
        units = len(update.cell)
        bias, terms = np.zeros((4, units), np.float32), []
        for index, gate in update.gates.items():
            factors = gate.sign * np.eye(units, dtype=np.float32)
            terms += [(index, *term) for term in self._terms(gate.numbers, factors, bias[index])]
        recurrent = [] if hidden is None else hidden.tolist()
        read = dict.fromkeys([*recurrent, *(number for _, numbers, _ in terms for number in numbers.tolist())])
        column = {number: position for position, number in enumerate(read)}
        matrix = np.zeros((4, units, len(read)), np.float32)
        for index, numbers, factors in terms:
            columns = [column[number] for number in numbers.tolist()]
            if len(set(columns)) == len(columns):
                matrix[index][:, columns] += factors
            else:
                np.add.at(matrix[index].T, columns, factors.T)
        if len(read) == len(recurrent):
            raise Decline("it has no input")
        inputs = np.array(list(read)[len(recurrent) :])
        return inputs, Weights(matrix[..., len(recurrent) :], matrix[..., : len(recurrent)], bias, update.clip)

    def _terms(
        self, numbers: Array, factors: Array, bias: Array, is_weighted: bool = False
    ) -> Iterator[tuple[Array, Array]]:
        """Write `factors @ floats` as a sum of such products over earlier floats. Constants are added to `bias`.

        It goes back through affine ops, but once past the weights, no further than to a tensor that the graph has.
        """
        for batch, picked in self._trace.by_batch(numbers):
            some, scaled = numbers[picked], factors[:, picked]
            if batch.op == CONST:
                bias += scaled @ batch.array[some - batch.start]
            elif is_weighted and self._is_held[some].all():
                yield some, scaled
            elif batch.op == MATRIX_PRODUCT:
                rows, columns = np.divmod(some - batch.start, len(batch.array))
                for row in dict.fromkeys(rows.tolist()):
                    product = scaled[:, rows == row] @ batch.array[columns[rows == row]]
                    yield from self._terms(batch.operands[0][row], product, bias, True)
            elif parts := self._linear_parts(batch, some):
                for operand, scale in parts:
                    yield from self._terms(operand, scaled * scale, bias, is_weighted)
            else:
                yield some, scaled

    def _linear_parts(self, batch: Batch, numbers: Array) -> list[tuple[Array, Array | float]]:
        """An elementwise op as a sum of scaled operands; nothing if it is not linear."""
        operands = self._operands(numbers, batch.op)
        if signs := {"tf.Add": (1, 1), "tf.Sub": (1, -1), "tf.Neg": (-1,)}.get(batch.op):
            return list(zip(operands, signs))
        for x, other in self._pairs(numbers, "tf.Mul") or [operands] * (batch.op == "tf.RealDiv"):
            if (scale := self._constant(other)) is not None:
                return [(x, scale if batch.op == "tf.Mul" else 1 / scale)]
        return []


def _agree(earlier: Weights, later: Weights, is_second_step: bool = False) -> bool:
    """The first step shows neither the forget gate nor the recurrent weights, which it multiplies with zero."""
    gates = _USED_FROM_THE_START if is_second_step else slice(None)
    return (
        earlier.clip == later.clip
        and np.array_equal(earlier.input[gates], later.input[gates])
        and np.array_equal(earlier.bias[gates], later.bias[gates])
        and (is_second_step or np.array_equal(earlier.recurrent, later.recurrent))
    )
