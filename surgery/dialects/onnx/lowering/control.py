"""The hub's `while` as Loop. Its `if` is written as If."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir import Builder, Node, Type, Value, build_graph
from ..names import CAPTURES, SUBGRAPHS
from .table import OnnxBuilder, lowers


def _copied(b: Builder, node: Node, position: int, arguments: Sequence[Value]) -> list[Value]:
    """One of a loop's graphs, applied to `arguments`. Its types hold for every iteration, so they are kept."""
    graph = node.graphs[position]
    values = dict(zip(graph.inputs, arguments, strict=True))
    for inner in graph.ordered():
        if not inner.outputs or inner.output not in values:
            b.nodes.append(inner.clone([values[value] for value in inner.inputs]))
            values.update(zip(inner.outputs, b.nodes[-1].outputs))
    return [values[value] for value in graph.outputs]


@lowers("while", "Loop")
def _loop(node: Node, b: OnnxBuilder) -> list[Value]:
    """ONNX tests before the first iteration and at the end of each. Values that never change are captured."""
    body = node.graphs[1]
    fixed = [slot for slot, value in enumerate(body.inputs) if body.outputs[slot] is value]
    carried = [slot for slot in range(len(body.inputs)) if slot not in fixed]
    slots = carried + fixed

    def test(b: Builder, values: Sequence[Value]) -> Value:
        return b.reshape(_copied(b, node, 0, values)[0], [])

    def iteration(b: Builder, count: Value, going: Value, *values: Value) -> list[Value]:
        results = _copied(b, node, 1, [values[slots.index(slot)] for slot in range(len(slots))])
        return [test(b, results), *(results[slot] for slot in carried)]

    types = [body.inputs[slot].type for slot in slots]
    operands = [b.absent(), test(b, node.inputs), *(node.inputs[slot] for slot in slots)]
    loop = b.node("Loop", operands, [node.outputs[slot].type for slot in carried])
    loop.attrs.update({SUBGRAPHS: ("body",), CAPTURES: len(fixed)})
    loop.graphs = (build_graph([Type("int64", ()), Type("bool", ()), *types], iteration, f"{node.name}/body"),)
    results = dict(zip(carried, loop.outputs))
    return [results.get(slot, value) for slot, value in enumerate(node.inputs)]
