"""Edits of a graph in which ordering edges still carry meaning: they also say which branch or loop a node is in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from surgery.ext import INPUT, Array, Effect, Graph, Model, Node, Type, Value, constant_node

from .vocabulary import IDENTITIES


def graph_holding(node: Node) -> Graph:
    assert node.graph is not None
    return node.graph


def add_node(beside: Node, op: str, inputs: Iterable[Value], types: Iterable[Type], **attrs: Any) -> Node:
    """Add a node that does part of the work of `beside`."""
    node = Node(op, inputs, types, attrs, f"{beside.name}/{op.rpartition('.')[2]}")
    node.source = beside.source
    return graph_holding(beside).add(node)


def add_constant(beside: Node, array: Array, type: Type | None = None) -> Value:
    node = constant_node(array, type, f"{beside.name}/Const")
    node.source = beside.source
    return graph_holding(beside).add(node).output


def substitute(old: Node, new: Node) -> Node:
    """Give `new` the name, the readers and the ordering edges of `old`, which goes."""
    graph = graph_holding(old)
    if new.graph is None:
        graph.add(new)
    new.name, new.source = old.name, old.source
    for before in graph.control_inputs(old):
        graph.add_order(before, new)
    for after in graph.control_outputs(old):
        graph.add_order(new, after)
    for stale, fresh in zip(old.outputs, new.outputs):
        fresh.name = stale.name
        graph.replace_uses(stale, fresh)
    graph.discard([old])
    return new


def pass_through(node: Node, value: Value, result: int = 0) -> None:
    """Make a node hand `value` on as one of its results. Nothing may read the others."""
    graph = graph_holding(node)
    leaders, followers = graph.control_inputs(node), graph.control_outputs(node)
    if leaders or followers or not node.outputs:
        value = add_node(node, "tf.Identity", [value], [value.type]).output
        for before in leaders:
            graph.add_order(before, value.node)
        for after in followers:
            graph.add_order(value.node, after)
    if node.outputs:
        graph.replace_uses(node.outputs[result], value)
    graph.discard([node])


def keeping_order(graph: Graph) -> set[Node]:
    """The nodes at either end of an ordering edge, which `Graph.bypass` cannot take."""
    return {node for edge in graph.ordering_edges() for node in edge}


def through_identities(value: Value) -> Value:
    while value.node.op in IDENTITIES:
        value = value.node.inputs[0]
    return value


def splice(node: Node, body: Graph, arguments: Sequence[Value], prefix: str = "") -> list[Node]:
    """Put a copy of `body`, applied to `arguments`, in the place of `node`. Returns the copied nodes.

    As with the node itself, nothing starts before all its operands are there, and nothing follows before all its
    effects are over.
    """
    graph = graph_holding(node)
    start, end = add_node(node, "tf.NoOp", (), ()), add_node(node, "tf.NoOp", (), ())
    for before in graph.control_inputs(node):
        graph.add_order(before, start)
    for operand in dict.fromkeys(node.inputs):
        # An edge straight from a Switch would not tell its sides apart.
        graph.add_order(add_node(node, "tf.Identity", [operand], [operand.type]), start)
    graph.add_order(start, end)
    copies: dict[Node, Node] = {}
    for parameter, argument in zip(body.inputs, arguments, strict=True):
        copies[parameter.node] = add_node(node, "tf.Identity", [argument], [argument.type])
    inner = [member for member in body.nodes if member.op != INPUT]
    for member in inner:
        copy = copies[member] = graph.add(member.clone(()))
        if prefix:
            _move_into_scope(copy, prefix)
    for member, copy in copies.items():
        if member.inputs:
            graph.set_inputs(copy, [copies[value.node].outputs[value.index] for value in member.inputs])
        else:
            graph.add_order(start, copy)
        for before in body.control_inputs(member):
            graph.add_order(copies[before], copy)
        if member.total_effect == Effect.WRITES or member.op == "tf.ReadVariableOp":
            graph.add_order(copy, end)
    for stale, result in zip(node.outputs, body.outputs, strict=True):
        fresh = add_node(node, "tf.Identity", [copies[result.node].outputs[result.index]], [result.type])
        fresh.output.name = stale.label
        graph.add_order(end, fresh)
        graph.replace_uses(stale, fresh.output)
    for after in graph.control_outputs(node):
        graph.add_order(end, after)
    graph.discard([node])
    return [copies[member] for member in inner]


def _move_into_scope(node: Node, prefix: str) -> None:
    node.name = f"{prefix}/{node.name}"
    for value in node.outputs:
        value.name = ""
    if "frame_name" in node.attrs:
        node.attrs["frame_name"] = f"{prefix}/{node.attrs['frame_name']}"


def pin(model: Model, value: Value, array: Array) -> None:
    """Replace a tensor by a constant. An input leaves the interface."""
    node, graph = value.node, graph_holding(value.node)
    constant = constant_node(array, value.type.with_shape(array.shape), node.name)
    if node.op == INPUT:
        forget_input(model, graph, value)
    if len(node.outputs) == 1:
        substitute(node, constant)
    else:
        graph.replace_uses(value, add_constant(node, array, constant.output.type))


def forget_input(model: Model, graph: Graph, value: Value) -> None:
    """Take an input out of the signatures of its graph."""
    for position, signature in enumerate(model.signatures):
        if model.graphs[signature.graph] is graph:
            inputs = {key: name for key, name in signature.inputs.items() if name != value.label}
            model.signatures[position] = replace(signature, inputs=inputs)
