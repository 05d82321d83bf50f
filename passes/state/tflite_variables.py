"""TFLite's resource variables become the hub's state, with the values that CALL_ONCE gives them."""

from __future__ import annotations

from surgery.ext import (
    Array,
    Builder,
    Context,
    Effect,
    Graph,
    Model,
    ModelError,
    Node,
    Phase,
    RuleBuilder,
    Type,
    Value,
    Variable,
    graph_pass,
    replace,
)

from ..order import Structure
from ..training.passing import Owners, origin_of, owners_of

_HANDLE, _READ, _ASSIGN = "tfl.VAR_HANDLE", "tfl.READ_VARIABLE", "tfl.ASSIGN_VARIABLE"
_ARITY = {_HANDLE: (0, 1), _READ: (1, 1), _ASSIGN: (2, 0), "tfl.CALL_ONCE": (0, 0)}


@graph_pass("respell", Phase.STRUCTURE, priority=Structure.OLD_FORMS)
def raise_variables(model: Model, context: Context) -> None:
    if model.dialect != "tfl":
        return
    nodes = list(model.walk())
    owners = owners_of(model)
    for node in nodes:
        if node.op in _ARITY and (len(node.inputs), len(node.outputs)) != _ARITY[node.op]:
            raise ModelError(f"{node.op.removeprefix('tfl.')} '{node.name}' has the wrong number of tensors")
    accesses = {node: _variable_name(node.inputs[0], owners) for node in nodes if node.op in (_READ, _ASSIGN)}
    if not accesses or None in accesses.values():
        return
    initial: dict[str, tuple[Type, Array]] = {}
    calls = [node for node in nodes if node.op == "tfl.CALL_ONCE"]
    for call in calls:
        values = _initial_values(call.graphs[0], accesses)
        if values is None:
            return
        initial.update(values)
    for call in calls:
        _remove_assignments(call, context)
    for node, name in accesses.items():
        if node.graph is None or name is None:
            continue
        b = RuleBuilder(context)
        value = node.output if node.op == _READ else node.inputs[1]
        type, array = initial.get(name, (value.type, None))
        model.variables.setdefault(name, Variable(type, array))
        if node.op == _READ:
            declared = value.type.refine(type) if value.shape else value.type.with_shape(type.shape)
            replace(node, b, b.emit("state.read", types=[declared], effect=Effect.READS, variable=name))
        else:
            replace(node, b, b.emit("state.write", value, effect=Effect.WRITES, variable=name))
    for graph in model.all_graphs():
        handles = graph.find(_HANDLE)
        for handle in handles:
            handle.effect = Effect.NONE
            for follower in graph.control_outputs(handle):
                for leader in handle.after:
                    graph.add_order(leader, follower)
                graph.remove_order(handle, follower)
        graph.remove_if_unused(handles)


def _variable_name(handle: Value, owners: Owners) -> str | None:
    """The variable behind a handle, which may have been passed into loops and branches."""
    handle = origin_of(handle, owners)
    if handle.node.op != _HANDLE:
        return None
    container, name = handle.node.get("container") or "", handle.node.get("shared_name") or ""
    return f"{container}/{name}" if container else str(name)


def _initial_values(graph: Graph, accesses: dict[Node, str | None]) -> dict[str, tuple[Type, Array]] | None:
    """What an initializing graph assigns; None if any of it is not a constant."""
    b = Builder(growth=1 << 30)
    folded: dict[Value, Value] = {}
    values: dict[str, tuple[Type, Array]] = {}
    for node in graph.ordered():
        if node.op == _ASSIGN:
            value = folded.get(node.inputs[1])
            if value is None or value.const is None:
                return None
            values[accesses[node] or ""] = value.type, value.const
        elif node.op == _READ or node.graphs:
            return None
        elif node.op != _HANDLE and not node.effect and all(value in folded for value in node.inputs):
            folded.update(zip(node.outputs, b.copy(node, [folded[value] for value in node.inputs])))
    return values


def _remove_assignments(call: Node, context: Context) -> None:
    """Empty an initializing graph of variables. The call goes too, unless it also fills tables."""
    graph = call.graphs[0]
    for op in (_ASSIGN, _HANDLE):
        for node in graph.nodes:
            if node.op == op:
                graph.remove(node)
    graph.prune()
    if not graph.nodes and call.graph is not None:
        call.graph.remove(call)
        context.record([call])
