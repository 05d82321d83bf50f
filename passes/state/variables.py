"""TensorFlow's ref and resource variables, as `state.read` and `state.write`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from surgery.ext import (
    CONST,
    Context,
    Decline,
    Effect,
    Graph,
    Model,
    Node,
    Phase,
    Type,
    Value,
    Variable,
    constant_node,
    graph_pass,
)

from ..order import Structure
from ..training.editing import add_node, graph_holding, substitute
from ..training.handles import Handles
from ..training.vocabulary import ASSIGNS, DECREMENTS, INCREMENTS, MERGES, RESOURCE, VARIABLES, is_write
from ..training.weights import VARIABLE_READS, drop_writes, make_constant, tensor_form

_TOKEN = np.array(False)


@graph_pass("variables-to-state", Phase.STRUCTURE, priority=Structure.VARIABLES)
def variables_to_state(model: Model, context: Context) -> None:
    """Turn the TensorFlow variables that are left into reads and writes of state."""
    if model.dialect != "tf":
        return
    for graph in model.graphs:
        handles = Handles(graph)
        if fixed := [node for node in handles.writes if node.op == CONST or node.name in context.pinned]:
            drop_writes([write for variable in fixed for write in handles.writes[variable]], context)
            make_constant(model, graph, [variable for variable in fixed if variable.op != CONST], context)
            handles = Handles(graph)
        if handles.writes:
            _convert(model, graph, handles, context)


def _convert(model: Model, graph: Graph, handles: Handles, context: Context) -> None:
    """The tensors that stood for a variable carry a token, which keeps each access in its branch, loop and order."""
    handles.check_unambiguous(even_if_unwritten=True)
    for variable in handles.writes:
        _declare(model, variable, context)
    for value, variable in handles.variable_of.items():
        name, type = variable.name, model.variables[variable.name].type
        is_handle = variable.op == RESOURCE or value.dtype == "resource"
        for user, slot in value.uses:
            if (user, slot) in handles.handing_on or (slot == 0 and is_write(user.op)):
                continue
            if is_handle and (slot or user.op not in VARIABLE_READS):
                raise Decline(f"{user.op} '{user.name}' uses the variable '{name}' in a way that is not understood")
            contents = _read(user, value, name, type)
            if user.op in VARIABLE_READS:
                substitute(user, tensor_form(user, contents))
                context.record([user], [contents.node])
            else:
                graph_holding(user).set_input(user, slot, contents)
        if value.is_output and not is_handle:
            contents = _read(add_node(value.node, "tf.NoOp", (), ()), value, name, type)
            owner = graph_holding(value.node)
            owner.outputs = [contents if output is value else output for output in owner.outputs]
        value.type = Type.of(_TOKEN)
    for variable, writes in handles.writes.items():
        for write in writes:
            context.record([write], [_write(write, variable.name, model.variables[variable.name].type)])
        substitute(variable, constant_node(_TOKEN))
        context.record([variable])


def _declare(model: Model, variable: Node, context: Context) -> None:
    if variable.source[0] not in VARIABLES:
        context.assume(f"'{variable.name}' was frozen although each run writes to it, so it becomes state again")
    if variable.name not in model.variables:
        type = Type(variable.attrs.get("dtype", "unknown"), variable.attrs.get("shape"))
        model.variables[variable.name] = Variable(type, None)


def _access(user: Node, token: Value, op: str, inputs: Iterable[Value], types: Iterable[Type], name: str) -> Node:
    """A read or write that happens when `user` would run."""
    graph = graph_holding(user)
    node = add_node(user, op, inputs, types, variable=name)
    node.effect = Effect.READS if op == "state.read" else Effect.WRITES
    # A Merge waits for none of its other operands.
    for before in () if user.op in MERGES else graph.predecessors(user):
        graph.add_order(before, node)
    graph.add_order(add_node(user, "tf.Identity", [token], [Type.of(_TOKEN)]), node)
    return node


def _read(user: Node, token: Value, name: str, type: Type) -> Value:
    return _access(user, token, "state.read", (), [type], name).output


def _write(write: Node, name: str, type: Type) -> Node:
    if write.op not in ASSIGNS | INCREMENTS | DECREMENTS:
        raise Decline(
            f"each run changes the variable '{name}' by {write.op} '{write.name}', which cannot be expressed as state; "
            "if that is a training step, choose --outputs that do not depend on it"
        )
    token, contents = write.inputs
    if write.op not in ASSIGNS:
        operands = [_read(write, token, name, type), contents]
        contents = add_node(write, "tf.Add" if write.op in INCREMENTS else "tf.Sub", operands, [type]).output
    node = _access(write, token, "state.write", [contents], (), name)
    graph_holding(write).add_order(node, substitute(write, Node("tf.Identity", [token], [token.type])))
    return node
