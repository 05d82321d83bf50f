"""Scan as the hub's `while`. Its operands are (*state, *sequences, *captured), and it gives (*state, *stacked)."""

from __future__ import annotations

from ...errors import Decline
from ...ir import UNKNOWN, Builder, Node, OpSpec, Type, Value, infer_graph
from ...ir.opspec import register
from ...ops.sizes import normalize_axis, with_new_axis, with_size
from .building import moved, size_of
from .declare import DEFINED
from .loops import Stack, infer_around_subgraphs
from .names import CAPTURES, OPSET


def _groups(node: Node) -> tuple[list[Value], list[Value], list[Value]]:
    own = len(node.inputs) - node[CAPTURES]
    first = own - node["num_scan_inputs"]
    return list(node.inputs[:first]), list(node.inputs[first:own]), list(node.inputs[own:])


def _each(node: Node, name: str, count: int) -> list[int]:
    return list(node.get(f"scan_{name}", [0] * count))


def _infer(node: Node) -> list[Type]:
    state, sequences, captured = _groups(node)
    if node[OPSET] < 9 or any(value.shape is None for value in sequences):
        return infer_around_subgraphs(node)
    axes = [normalize_axis(a, x.static_rank()) for x, a in zip(sequences, _each(node, "input_axes", len(sequences)))]
    steps = [x.type.with_shape(with_size(x.shape or (), axis)) for x, axis in zip(sequences, axes)]
    types = infer_graph(node.graphs[0], [*(x.type for x in state), *steps, *(x.type for x in captured)])
    items, length = types[len(state) :], (sequences[0].shape or ())[axes[0]]
    stacked = [
        UNKNOWN if item.shape is None else item.with_shape(with_new_axis(item.shape, axis, length))
        for item, axis in zip(items, _each(node, "output_axes", len(items)))
    ]
    return [*(x.type for x in state), *stacked]


def _as_while(node: Node, b: Builder) -> list[Value]:
    (state, sequences, captured), graph = _groups(node), node.graphs[0]
    items = graph.outputs[len(state) :]
    if node[OPSET] < 9:
        raise Decline("only its form from opset 9 on can be converted")

    def turned(x: Value, is_reversed: int) -> Value:
        return b.op("tf.ReverseV2", x, [0]) if is_reversed else x

    ways = zip(sequences, *(_each(node, f"input_{name}", len(sequences)) for name in ("axes", "directions")))
    sequences = [turned(moved(b, x, axis, 0), direction) for x, axis, direction in ways]
    length, varying = size_of(b, sequences[0], 0), [value for value in captured if value.const is None]
    stacks, fixed = [Stack(item.type, length) for item in items], len(state) + len(sequences) + len(varying)

    def body(b: Builder, step: Value, length: Value, *rest: Value) -> list[Value]:
        read, passed = rest[len(state) :][: len(sequences)], dict(zip(varying, rest[len(state) + len(sequences) :]))
        outer = [passed.get(value) or b.copy(value.node, ())[0] for value in captured]
        results = b.inline(graph, [*rest[: len(state)], *(b.op("tf.GatherV2", x, step, 0) for x in read), *outer])
        held = zip(stacks, results[len(state) :], rest[fixed::2], rest[fixed + 1 :: 2])
        grown = [value for stack, *own in held for value in stack.add(b, step, *own)]
        return [b.op("tf.Add", step, 1), length, *results[: len(state)], *rest[len(state) : fixed], *grown]

    initial = [b.const(0), length, *state, *sequences, *varying, *(v for stack in stacks for v in stack.start(b))]
    results = b.loop(initial, lambda b, step, length, *_: b.op("tf.Less", step, length), body)[2:]
    stacked = [stack.finish(b, length, *own) for stack, *own in zip(stacks, results[fixed::2], results[fixed + 1 :: 2])]
    ways = zip(stacked, *(_each(node, f"output_{name}", len(items)) for name in ("axes", "directions")))
    return [*results[: len(state)], *(moved(b, turned(x, direction), 0, axis) for x, axis, direction in ways)]


register(OpSpec("onnx.Scan", infer=_infer, definition=_as_while))
DEFINED.add("onnx.Scan")
