"""Loop as the hub's `while`.

Loop(trips, keep going, *carried, *captured) gives (*carried, *stacked). Its body takes
(iteration, keep going, *carried, *captured) and gives (keep going, *carried, *items to stack).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...errors import Decline, Reason
from ...ir import INPUT, UNKNOWN, Builder, Graph, Node, OpSpec, Type, Value, infer_graph
from ...ir.opspec import register
from .building import INT32, as_index, as_scalar, clamped, element, joined, sliced, stored_at, zeros
from .declare import DEFINED
from .names import CAPTURES

_LONGEST_REHEARSAL = 2000


def _holds(condition: Value | None) -> bool:
    return condition is None or (condition.const is not None and bool(condition.const.all()))


class _Loop(NamedTuple):
    body: Graph
    trips: Value | None
    condition: Value | None
    carried: Sequence[Value]
    captured: Sequence[Value]

    @staticmethod
    def of(node: Node) -> _Loop:
        own = len(node.inputs) - node[CAPTURES]
        trips, condition = (None if value.is_absent else value for value in node.inputs[:2])
        return _Loop(node.graphs[0], trips, condition, node.inputs[2:own], node.inputs[own:])

    @property
    def items(self) -> Sequence[Value]:
        return self.body.outputs[1 + len(self.carried) :]

    @property
    def may_stop_early(self) -> bool:
        """ONNX Runtime heeds the body's condition even if the loop has none of its own."""
        verdict = self.body.outputs[0]
        while verdict.node.op in ("onnx.Identity", "onnx.Cast"):
            verdict = verdict.node.inputs[0]
        outside = dict(zip(self.body.inputs[::-1], self.captured[::-1]))
        tested = [self.condition, None if verdict is self.body.inputs[1] else outside.get(verdict, verdict)]
        return not all(map(_holds, tested))

    @property
    def iterations(self) -> int | None:
        is_known = self.trips and self.trips.const is not None and not self.may_stop_early
        return max(self.trips.constant().item(), 0) if self.trips and is_known else None


def _infer(node: Node) -> list[Type]:
    loop = _Loop.of(node)
    counters = [Type(dtype, value.shape or ()) for dtype, value in zip(("int64", "bool"), loop.body.inputs)]
    types, captured = [value.type for value in loop.carried], [value.type for value in loop.captured]
    while True:
        leaving = infer_graph(loop.body, [*counters, *types, *captured])[1:]
        widened = [before.widen(after) for before, after in zip(types, leaving)]
        if widened == types:
            break
        types = widened
    items = leaving[len(types) :]
    stacked = [item if item.shape is None else item.with_shape((loop.iterations, *item.shape)) for item in items]
    return [*types, *stacked]


def infer_around_subgraphs(node: Node) -> list[Type]:
    """For the other ops with subgraphs, whose results only the file's declarations describe."""
    for graph in node.graphs:
        for inner, outer in zip(graph.inputs[::-1], node.inputs[::-1][: node[CAPTURES]]):
            inner.type = outer.type
        infer_graph(graph)
    return [UNKNOWN] * len(node.outputs)


class Stack:
    """Collects one item per iteration: in place if the sizes are known beforehand, else by appending it, flat."""

    def __init__(self, item: Type, trips: Value | None) -> None:
        if item.shape is None:
            raise Decline(Reason.unsized("the rank of one of its scan outputs is unknown"))
        self._dtype, self._shape = item.dtype, item.shape
        self._trips = trips if item.is_static else None

    def start(self, b: Builder) -> list[Value]:
        """The contents, and the shape of an item. LiteRT misses that an empty tensor grows, so one element is spare."""
        sizes = [size or 0 for size in self._shape]
        return [zeros(b, [self._trips, *sizes] if self._trips else [1], self._dtype), b.vector([1, *sizes])]

    def add(self, b: Builder, iteration: Value, item: Value, contents: Value, shape: Value) -> list[Value]:
        if self._trips:
            return [stored_at(b, contents, iteration, item), shape]
        longer = joined(b, [contents, b.op("tf.Reshape", item, [-1])], 0)
        return [longer, b.op("tf.Shape", b.op("tf.ExpandDims", item, 0))]

    def finish(self, b: Builder, count: Value, contents: Value, shape: Value) -> Value:
        sizes = [element(b, shape, axis) if size is None else size for axis, size in enumerate(self._shape, 1)]
        if self._trips:
            return contents
        return b.op("tf.Reshape", sliced(b, contents, {0: slice(1, None)}), b.vector([count, *sizes]))


def _trip_limit(b: Builder, trips: Value | None) -> Value:
    if trips is None:
        return b.const(INT32.max)
    narrow = as_index(b, trips)
    if trips.const is None and narrow not in trips.node.inputs:
        narrow = b.cast(clamped(b, trips, 0, INT32.max), "int32")
    return b.op("tf.Maximum", as_scalar(b, narrow), 0)


def _deciding_nodes(loop: _Loop) -> list[Node]:
    """The part of the body on which its condition depends, in this iteration or a later one."""
    body, nodes = loop.body, set[Node]()
    results, carried = body.outputs[:1], list(zip(body.inputs[2:][: len(loop.carried)], body.outputs[1:]))
    while (grown := body.ancestors(value.node for value in results)) != nodes:
        nodes = grown
        results += [new for old, new in carried if old.node in nodes]
    return [node for node in body.ordered() if node in nodes and node.op != INPUT]


def _rehearsed_trips(loop: _Loop, limit: Value) -> int | None:
    """How often a loop runs whose condition counts, as in `while i < 10`; None if it depends on the data."""
    if limit.const is None or not _holds(loop.condition):
        return None
    nodes, carried = _deciding_nodes(loop), list(loop.carried)
    for trip in range(min(limit.const.item(), _LONGEST_REHEARSAL)):
        b = Builder()
        counters = _counters(b, loop, b.const(trip), b.const(True))
        values = dict(zip(loop.body.inputs, [*counters, *carried, *loop.captured]))
        for node in nodes:
            values.update(zip(node.outputs, b.copy(node, [values[value] for value in node.inputs])))
        verdict, *results = (values.get(value, value) for value in loop.body.outputs)
        if verdict.const is None:
            return None
        if not verdict.const.all() or trip + 1 == limit.const:
            return trip + 1
        carried = results[: len(carried)]
    return None


def _counters(b: Builder, loop: _Loop, iteration: Value, going: Value) -> list[Value]:
    """The body's first two inputs, which some exporters declare as vectors."""
    given = [b.cast(iteration, "int64"), going]
    return [b.reshape(value, own.static_shape()) for value, own in zip(given, loop.body.inputs)]


def _as_while(node: Node, b: Builder) -> list[Value]:
    loop = _Loop.of(node)
    if any(value.dtype in ("variant", "unknown") for value in (*loop.carried, *loop.items)):
        raise Decline("it carries a sequence, and only tensors can be converted")
    limit, stops_early, count = _trip_limit(b, loop.trips), loop.may_stop_early, len(loop.carried)
    if stops_early and (trips := _rehearsed_trips(loop, limit)):
        limit, stops_early = b.const(trips), False
    stacks = [Stack(item.type, None if stops_early else limit) for item in loop.items]
    varying = [value for value in loop.captured if value.const is None]

    def condition(b: Builder, iteration: Value, limit: Value, going: Value, *rest: Value) -> Value:
        in_range = b.op("tf.Less", iteration, limit)
        return b.op("tf.LogicalAnd", in_range, going) if stops_early else in_range

    def body(b: Builder, iteration: Value, limit: Value, going: Value, *rest: Value) -> list[Value]:
        passed = dict(zip(varying, rest[count:]))
        captured = [passed.get(value) or b.copy(value.node, ())[0] for value in loop.captured]
        counters = _counters(b, loop, iteration, going if stops_early else b.const(True))
        verdict, *results = b.inline(loop.body, [*counters, *rest[:count], *captured])
        held = iter(rest[count + len(varying) :])
        grown = [
            v for s, item in zip(stacks, results[count:]) for v in s.add(b, iteration, item, next(held), next(held))
        ]
        going = as_scalar(b, verdict) if stops_early else going
        return [b.op("tf.Add", iteration, 1), limit, going, *results[:count], *rest[count:][: len(varying)], *grown]

    going = as_scalar(b, loop.condition) if loop.condition else b.const(True)
    initial = [b.const(0), limit, going, *loop.carried, *varying, *(v for stack in stacks for v in stack.start(b))]
    iterations, _, _, *results = b.loop(initial, condition, body)
    held = iter(results[count + len(varying) :])
    return [*results[:count], *(stack.finish(b, iterations, next(held), next(held)) for stack in stacks)]


register(OpSpec("onnx.Loop", infer=_infer, definition=_as_while))
DEFINED.add("onnx.Loop")
