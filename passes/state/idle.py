"""Variables that never change a result: pruning masks and the weights that they are applied to, counters, seeds."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from surgery.ext import (
    Array,
    Blocker,
    Builder,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    Quirk,
    Reason,
    Refusal,
    Role,
    Runs,
    Value,
    constant_node,
    graph_pass,
)

from ..order import Loops, Simplify
from .values import READ, WRITE, accesses, carry_through, drop_stale_order, variables_in

# A variable that takes more values than this is taken for real state.
_MOST_VALUES = 3


@graph_pass(
    "fold-state",
    Phase.SIMPLIFY,
    runs=Runs.CLEANUP,
    part_of=["freeze"],
    priority=Simplify.IDLE_STATE,
    role=Role.DROPS_STATE,
)
def fold_idle_state(model: Model, context: Context) -> None:
    """Remove variables that never change a result, such as pruning masks and seeds. Real state is kept.

    read(w) * mask -> write(w), where that changes nothing   =>   the constant w
    """
    if not model.variables or not any(accesses(graph) for graph in model.graphs):
        return
    before = context.revision
    for graph in model.graphs:
        _forward_writes(graph, context)
    _drop_unobserved(model, context)
    by_name: dict[str, list[Node]] = defaultdict(list)
    for graph in model.graphs:
        for node in accesses(graph):
            by_name[node["variable"]].append(node)
    for name, nodes in by_name.items():
        variable = model.variables.get(name)
        if variable is not None and variable.initial is not None:
            _fold_if_steady([node for node in nodes if node.graph], variable.initial, context)
    if context.revision != before:
        for graph in model.graphs:
            drop_stale_order(graph)


def _forward_writes(graph: Graph, context: Context) -> None:
    """A read that follows a write gets the value that was written, inside loops and branches too."""
    current: dict[str, Value] = {}
    removed: list[Node] = []
    for node in graph.ordered():
        if node.op == WRITE:
            current[node["variable"]] = node.inputs[0]
        elif node.op == READ and node["variable"] in current:
            if current[node["variable"]].type.quant == node.output.type.quant:
                graph.replace_uses(node.output, current[node["variable"]])
                graph.remove(node)
                removed.append(node)
        elif node.graphs:
            for name in variables_in(node, WRITE):
                current.pop(name, None)
            if node.op in ("while", "if"):
                carry_through(node, [name for name in variables_in(node) if name in current], dict(current), removed)
                for nested in node.graphs:
                    _forward_writes(nested, context)
    if removed:
        context.record(removed)


def _drop_unobserved(model: Model, context: Context) -> None:
    """Remove the writes to variables that no output depends on, even through other variables."""
    writes: dict[str, list[Node]] = defaultdict(list)
    for graph in model.graphs:
        for node in accesses(graph):
            if node.op == WRITE:
                writes[node["variable"]].append(node)
    owners = {nested: node for node in model.walk() for nested in node.graphs}
    pending = [value.node for graph in model.graphs for value in graph.outputs]
    pending += [node for node in model.walk() if node.effect and node.op not in (READ, WRITE)]
    live: set[Node] = set()
    while pending:
        node = pending.pop()
        if node in live:
            continue
        live.add(node)
        pending += [value.node for value in node.inputs]
        pending += [value.node for nested in node.graphs for value in nested.outputs]
        pending += [owners[node.graph]] if node.graph in owners else []
        pending += writes.get(node["variable"], []) if node.op == READ else []
    _remove([node for nodes in writes.values() for node in nodes if node not in live], context)


def _remove(nodes: list[Node], context: Context) -> None:
    for node in nodes:
        if (graph := node.graph) is not None:
            producers = [value.node for value in node.inputs]
            graph.remove(node)
            context.record([*graph.remove_if_unused(producers), node])


def _fold_if_steady(nodes: list[Node], initial: Array, context: Context) -> None:
    """Make a variable constant if whatever reads it sees the same, whichever value it can hold at that time.

    Pruning leaves `w = w * mask` on every run, so w changes once; but only `w * mask` is ever used.
    """
    reads, writes = ([node for node in nodes if node.op == op] for op in (READ, WRITE))
    cone = _computed_from(reads) if writes else reads
    inside = set(cone)
    if any(write.inputs[0].const is None and write.inputs[0].node not in inside for write in writes):
        return
    seen = [
        value
        for node in cone
        for value in node.outputs
        if value.is_output or any(user not in inside and user not in writes for user, _ in value.uses)
    ]
    states, first = [initial], None
    for state in states:
        arrays = _evaluate(cone, state, context)
        first = arrays if first is None else first
        if arrays is None or first is None or not all(_equal(arrays[value], first[value]) for value in seen):
            return
        for write in writes:
            written = arrays.get(write.inputs[0], write.inputs[0].const)
            if written is not None and not any(_equal(written, other) for other in states):
                states.append(written)
        if len(states) > _MOST_VALUES:
            return
    for value in seen:
        graph = value.node.graph
        assert graph is not None and first is not None
        constant = constant_node(first[value], value.type.with_shape(first[value].shape), value.node.name)
        graph.replace_uses(value, graph.add(constant).output)
    _remove(writes, context)
    for node in reversed(cone):
        if node.graph is not None:
            context.record(node.graph.remove_if_unused([node]))


def _computed_from(reads: list[Node]) -> list[Node]:
    """The reads, and the nodes that depend on nothing but one of them and constants, in an order that can run."""
    cone, root = list(reads), {read: read for read in reads}
    for node in cone:
        for user in node.graph.successors(node) if node.graph else ():
            roots = {root.get(value.node) for value in user.inputs if value.const is None and not value.is_absent}
            if user not in root and roots == {root[node]} and not user.effect and not user.graphs:
                cone.append(user)
                root[user] = root[node]
    return cone


def _evaluate(cone: list[Node], state: Array, context: Context) -> dict[Value, Array] | None:
    b = Builder(growth=context.limits.folded_bytes)
    values: dict[Value, Value] = {}
    for node in cone:
        if node.op == READ:
            values[node.output] = b.const(state, node.output.type)
        else:
            values.update(zip(node.outputs, b.copy(node, [values.get(value, value) for value in node.inputs])))
    arrays = {old: new.const for old, new in values.items() if new.const is not None}
    return arrays if len(arrays) == len(values) else None


def _equal(first: Array, second: Array) -> bool:
    return first is second or bool(np.array_equal(first, second))


@graph_pass("fold-state", Phase.LOOPS, runs=Runs.CLEANUP, priority=Loops.REMAINING_STATE)
def account_for_state(model: Model, context: Context) -> None:
    """Refuse state whose value the file does not hold, and say what the rest asks of firmware."""
    nodes = [node for graph in model.graphs for node in accesses(graph)] if model.variables else []
    names = list(dict.fromkeys(node["variable"] for node in nodes))
    # Another entry point may be meant to be called first, to set the variable.
    writers = [{node["variable"] for node in accesses(graph) if node.op == WRITE} for graph in model.graphs]
    unset = [
        node["variable"]
        for index, graph in enumerate(model.graphs if names else ())
        for node in accesses(graph)
        if node.op == READ and model.variables[node["variable"]].initial is None
        if not any(node["variable"] in written for other, written in enumerate(writers) if other != index)
    ]
    if unset:
        reason = "the variable is read, but its value is not in the file"
        advice = "--set NAME=VALUE if you know the value; otherwise the model must be exported with its weights"
        blocker = Blocker("READ_VARIABLE", tuple(dict.fromkeys(unset)), reason, advice=advice)
        raise Refusal(f"{model.name} cannot be repaired: it lacks the values of its variables.", [blocker])
    if names and Quirk.MANUAL_VARIABLES in context.target.quirks:
        advice = Reason("--passes state-to-io makes the state inputs and outputs instead", "--passes")
        context.warn(
            advice.after(
                f"the model keeps state between runs in {len(names)} variable{'s' * (len(names) > 1)}, so the firmware "
                "must give the interpreter MicroResourceVariables (`surgery embed` writes that); "
            )
        )
