"""Runs a graph without data, to learn where each float comes from.

Every float that the graph computes gets a number. A tensor is an array of such numbers, so an op that only moves
data is applied to them as it is, and leaves no trace. Loops run step by step on their real counters. What remains is
the arithmetic, the same whether the model has a loop or a chain of steps, and however it splits and transposes.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from surgery.ext import (
    CONST,
    INPUT,
    Array,
    Builder,
    Decline,
    Graph,
    Node,
    Sliding,
    Value,
    build_graph,
    evaluate,
    expand,
)

MATRIX_PRODUCT, OTHER = "product", "other"
ZERO = 0  # the number of the constant 0, which is also what padding and unset list items come out as
_PRODUCTS = {"tf.MatMul": ("transpose_a", "transpose_b"), "tf.BatchMatMulV2": ("adj_x", "adj_y")}
_UNWORKABLE = (Decline, ValueError, LookupError, TypeError, ArithmeticError)
# Following a loop costs time and memory for each step. Beyond this, it is left as it is.
_MOST_NODES, _MOST_NUMBERS = 1 << 19, 1 << 25


class Known(NamedTuple):
    """A tensor whose contents do not depend on the model's inputs."""

    array: Array


class Batch(NamedTuple):
    """The floats that one op computed at one time, numbered from `start`. `node` is the top-level node that ran it.

    An elementwise op has the numbers of its `operands`, flat. A matrix product has one operand, a matrix whose rows
    it multiplies with those of `array`. A constant has its contents in `array`.
    """

    start: int
    op: str
    node: Node | None
    shape: tuple[int, ...]
    operands: Sequence[Array]
    array: Array


class Trace:
    """`numbers` has those of each top-level float tensor of fixed shape."""

    def __init__(self, graph: Graph) -> None:
        self.batches = [Batch(ZERO, CONST, None, (1,), (), np.zeros(1, np.float32))]
        self.count = 1
        self._starts = [ZERO]
        self._running: Node | None = None
        self._nodes_run = 0
        self._definitions: dict[Node, Graph] = {}
        self._constants: dict[int, tuple[Array, Array]] = {}
        values = self._run(graph, [self._fresh(value) for value in graph.inputs], is_top=True)
        self.numbers = {value: found for value, found in values.items() if isinstance(found, np.ndarray)}

    def batch_of(self, numbers: Array) -> Batch | None:
        """The batch that all these numbers are from, if there is one."""
        first, last = (bisect_right(self._starts, number) for number in (int(numbers.min()), int(numbers.max())))
        return self.batches[first - 1] if first == last else None

    def by_batch(self, numbers: Array) -> Iterator[tuple[Batch, Array | slice]]:
        """Each batch that some of a vector's numbers are from, and an index that picks those."""
        if batch := self.batch_of(numbers):
            yield batch, slice(None)
            return
        owners = np.array([bisect_right(self._starts, number) - 1 for number in numbers.tolist()])
        for owner in dict.fromkeys(owners.tolist()):
            yield self.batches[owner], owners == owner

    def _run(self, graph: Graph, arguments: Sequence[Any], is_top: bool = False) -> dict[Value, Any]:
        """What each value is: `Known`, an array of numbers, a list of such arrays, or None for anything else."""
        values = dict(zip(graph.inputs, arguments))
        for node in graph.ordered():
            if node.op == INPUT:
                continue
            self._running = node if is_top else self._running
            try:
                results = self._apply(node, [values[value] for value in node.inputs])
            except _UNWORKABLE:
                results = None
            values.update(zip(node.outputs, results or [self._fresh(value) for value in node.outputs]))
        self._nodes_run += graph.node_count
        return values

    def _call(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        values = self._run(graph, arguments)
        return [values[value] for value in graph.outputs]

    def _apply(self, node: Node, operands: list[Any]) -> list[Any] | None:
        spec = node.spec
        if node.op == CONST:
            return [Known(node.output.constant())]
        if spec is None or not spec.pure or node.total_effect:
            return None
        if node.graphs:
            return self._loop(node, operands) if node.op == "while" else self._branch(node, operands)
        if any(value.dtype == "list" for value in (*node.inputs, *node.outputs)):
            return self._move(node, operands)
        if all(isinstance(operand, Known) or value.is_absent for operand, value in zip(operands, node.inputs)):
            arrays = evaluate(node, [operand and operand.array for operand in operands])
            return arrays and list(map(Known, arrays))
        if node.output.dtype != "float32" or node.trait(Sliding) is not None:
            return None
        if spec.definition:
            return self._call(self._definition(node), operands)
        if spec.moves_data:
            return self._move(node, operands)
        if node.op in _PRODUCTS:
            return [self._product(node, operands)]
        if not spec.elementwise or any(value.dtype != "float32" for value in node.inputs):
            return None
        spread = np.broadcast_arrays(*map(self._numbered, operands))
        return [self._add(node.op, spread[0].shape, [numbers.reshape(-1) for numbers in spread])]

    def _loop(self, node: Node, values: list[Any]) -> list[Any] | None:
        condition, body = node.graphs
        while self._nodes_run < _MOST_NODES and self.count < _MOST_NUMBERS:
            if not _known(self._call(condition, values)[0]).item():
                return values
            values = self._call(body, values)
        return None

    def _branch(self, node: Node, operands: list[Any]) -> list[Any]:
        return self._call(node.graphs[not _known(operands[0]).item()], operands[1:])

    def _definition(self, node: Node) -> Graph:
        def body(b: Builder, *inputs: Value) -> list[Value]:
            return expand(node.clone([_with_constants(b, old) or new for old, new in zip(node.inputs, inputs)]), b)

        if node not in self._definitions:
            self._definitions[node] = build_graph([value.type for value in node.inputs], body)
        return self._definitions[node]

    def _move(self, node: Node, operands: list[Any]) -> list[Any] | None:
        """Apply an op's own kernel to the numbers. Its other operands, such as positions, must be known."""
        assert node.spec is not None and node.spec.kernel is not None
        if any(value.dtype not in ("float32", "list") for value in node.outputs):
            return None
        data = [value.dtype in ("float32", "list") for value in node.inputs]
        if any(not is_data and value in node.data_inputs() for value, is_data in zip(node.inputs, data)):
            return None
        arrays = [self._numbered(operand) if is_data else _known(operand) for operand, is_data in zip(operands, data)]
        moved = node.spec.kernel(node, *arrays)
        results = moved if isinstance(moved, list | tuple) else [moved]
        return [r if v.dtype == "list" else np.asarray(r, np.int64) for r, v in zip(results, node.outputs)]

    def _product(self, node: Node, operands: list[Any]) -> Array:
        """With the constant on the left, the result is the transpose of the product the other way round."""
        side = int(isinstance(operands[0], Known))
        flips = [bool(node[name]) != bool(position) for position, name in enumerate(_PRODUCTS[node.op])]
        data, weights = self._numbered(operands[side]), _known(operands[1 - side])
        data = data.swapaxes(-1, -2) if flips[side] else data
        weights = weights.swapaxes(-1, -2) if flips[1 - side] else weights
        leading = np.broadcast_shapes(data.shape[:-2], weights.shape[:-2])
        shape = (*leading, data.shape[-2], weights.shape[-2])
        rows = data.reshape(-1, data.shape[-1])
        numbers = self._add(MATRIX_PRODUCT, shape, [rows], weights.reshape(weights.shape[-2:]))
        return numbers.swapaxes(-1, -2) if side else numbers

    def _numbered(self, operand: Any) -> Any:
        if operand is None:
            raise Decline("its shape is not fixed")
        if not isinstance(operand, Known):
            return operand
        array = operand.array
        if id(array) not in self._constants:  # the entry holds the array, so that its id stays its own
            numbers = self._add(CONST, array.shape, array=array.reshape(-1)) if array.any() else ZERO
            self._constants[id(array)] = array, np.broadcast_to(np.int64(numbers), array.shape)
        return self._constants[id(array)][1]

    def _fresh(self, value: Value) -> Array | None:
        size = value.type.size
        is_numbered = value.dtype == "float32" and size and self.count + size < _MOST_NUMBERS
        return self._add(OTHER, value.static_shape()) if is_numbered else None

    def _add(self, op: str, shape: tuple[int, ...], operands: Sequence[Array] = (), array: Any = None) -> Array:
        start, size = self.count, int(np.prod(shape))
        if not 0 < size < _MOST_NUMBERS - start:
            raise Decline("it is empty, or too large to follow")
        self.batches.append(Batch(start, op, self._running, shape, operands, array))
        self._starts.append(start)
        self.count += size
        return np.arange(start, self.count).reshape(shape)


def _known(operand: Any) -> Array:
    if not isinstance(operand, Known):
        raise Decline("it depends on the data")
    return operand.array


def _with_constants(b: Builder, value: Value) -> Value | None:
    """A copy of a constant or absent operand, for a definition that has to see it."""
    return b.copy(value.node, ())[0] if value.const is not None or value.is_absent else None
