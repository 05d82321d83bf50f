"""Follows a handle back through the loops and branches that it was passed into."""

from __future__ import annotations

from collections.abc import Mapping

from surgery.ext import INPUT, Graph, Model, Node, Value

Owners = Mapping[Graph, Node]


def owners_of(model: Model) -> Owners:
    """The node that holds each nested graph."""
    return {nested: node for node in model.walk() for nested in node.graphs}


def origin_of(value: Value, owners: Owners) -> Value:
    """A tensor where it is computed, behind all that only hands it on. Of graphs, it leaves only those in `owners`."""
    while True:
        node = value.node
        if node.op in ("tf.Identity", "tf.IdentityN"):
            value = node.inputs[value.index]
            continue
        if node.op == INPUT and node.graph is not None and node.graph in owners:
            owner, position = owners[node.graph], node.graph.inputs.index(value)
        elif node.op == "while":
            owner, position = node, value.index
        else:
            return value
        body = owner.graphs[-1]
        if owner.op == "while" and origin_of(body.outputs[position], {}) is not body.inputs[position]:
            return value
        value = owner.inputs[position + (owner.op == "if")]
