"""Spells `while` and `if` out as TF1 control flow, which every TensorFlow release runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...ir import Graph, Node
from .emitter import Emitter, Scope, Tensor


class Written(NamedTuple):
    """The results of a node or graph, and the NodeDefs to wait for to be sure that it has run."""

    results: Sequence[Tensor]
    done: Sequence[str]


GraphWriter = Callable[[Graph, Scope, Sequence[Tensor]], Written]


def write_if(
    out: Emitter, scope: Scope, node: Node, name: str, inputs: list[Tensor], after: list[str], write: GraphWriter
) -> Written:
    """Switch sends the operands to one branch and leaves the other dead; Merge takes what is alive."""
    condition = out.scalar(scope, name, inputs[0], node.inputs[0].rank)
    if after:
        (condition,) = out.op(scope, "Identity", name, condition, after=after)
    sides = {}
    for tensor in dict.fromkeys([condition, *inputs[1:]]):
        sides[tensor] = out.op(scope, "Switch", name, tensor, condition)
    has_effect = bool(node.total_effect)
    branches = []
    for graph, port, label in zip(node.graphs, (1, 0), ("then", "else")):
        (pivot,) = out.op(scope, "Identity", f"{name}/{label}", sides[condition][port])
        inner = scope.nested(f"{name}/{label}", pivot.node)
        results, done = write(graph, inner, [sides[tensor][port] for tensor in inputs[1:]])
        if has_effect or not results:
            results = [*results, *out.op(inner, "Identity", f"{name}/{label}", pivot, after=done)]
        branches.append(results)
    merged = [out.op(scope, "Merge", name, otherwise, then)[0] for then, otherwise in zip(*branches, strict=True)]
    return Written(merged[: len(node.outputs)], [merged[-1].node])


def write_while(
    out: Emitter, scope: Scope, node: Node, name: str, inputs: list[Tensor], after: list[str], write: GraphWriter
) -> Written:
    """Each value that changes goes round Enter, Merge, Switch, the body and NextIteration, and leaves by Exit."""
    condition, body = node.graphs
    count = len(inputs)
    changing = [slot for slot in range(count) if body.outputs[slot] is not body.inputs[slot]]
    # Iterations overlap, so one more value carries the order of reads and writes from each to the next.
    has_token = bool(node.total_effect) or not changing
    if has_token:
        inputs, changing = [*inputs, out.constant(scope, name, np.array(True))], [*changing, count]
    entered = [
        out.op(scope, "Enter", name, tensor, after=after, frame_name=name, is_constant=slot not in changing)[0]
        for slot, tensor in enumerate(inputs)
    ]
    invariants = {tensor for slot, tensor in enumerate(entered) if slot not in changing}
    frame = Scope()
    returning = {slot: Tensor(out.names.fresh(f"{name}/NextIteration"), 0, inputs[slot].dtype) for slot in changing}
    values = list(entered)
    for slot in changing:
        values[slot] = out.op(frame, "Merge", name, entered[slot], returning[slot])[0]

    def inside(label: str) -> Scope:
        gate = [values[count].node] if has_token else []
        return scope.nested(f"{name}/{label}", values[changing[0]].node, invariants, gate)

    inner = inside("condition")
    (test,), done = write(condition, inner, values[:count])
    (go_on,) = out.op(inner, "LoopCond", name, out.scalar(inner, name, test, condition.outputs[0].rank), after=done)
    results = list(inputs)
    for slot in changing:
        leaving, staying = out.op(frame, "Switch", name, values[slot], go_on)
        (results[slot],) = out.op(frame, "Exit", name, leaving)
        (values[slot],) = out.op(frame, "Identity", name, staying)
    inner = inside("body")
    following, done = write(body, inner, values[:count])
    for slot in changing:
        tensor, waits = (values[slot], done) if slot == count else (following[slot], [])
        out.named(inner, "NextIteration", returning[slot].node, tensor, after=waits)
    return Written(results[:count], [results[changing[-1]].node])
