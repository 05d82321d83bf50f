"""`--inputs`: new inputs in the middle of a graph, and dropping what the outputs do not need."""

from __future__ import annotations

from collections.abc import Sequence

from surgery.ext import INPUT, Context, Effect, Graph, Model, Node, Shape, Type, UsageError, Value, infer_node

from ..control.regions import Frame, Guards
from ..training.vocabulary import DEFAULTED, ENTERS, FEEDERS, IDENTITIES, MERGES, SWITCHES, is_write


def cut_at(graph: Graph, tensors: Sequence[Value], context: Context) -> list[Value]:
    """Make inputs of some tensors, ahead of the other inputs. Returns them."""
    inner = [value for value in tensors if value.node.op != INPUT]
    upstream = graph.ancestors(value.node for value in inner)
    types = _inferred_types(graph, inner, upstream)
    if any(node.op in ENTERS for node in upstream):
        guards = Guards(graph)
        for value in inner:
            if any(isinstance(item, Frame) for item in guards.of(value)):
                raise UsageError(f"--inputs: '{value.label}' lies inside a loop, so it has a value for each iteration")
    inputs = {value: value for value in tensors}
    for value, type in zip(inner, types):
        if type.dtype in ("unknown", "resource", "variant", "list"):
            raise UsageError(f"--inputs: '{value.label}' is not a tensor that can be fed (its type is {type.dtype})")
        fed = inputs[value] = graph.add_input(value.label, type)
        fed.node.source, fed.origin = value.node.source, value.origin
        graph.replace_uses(value, fed)
        context.record([value.node], name="cut")
    graph.inputs = list(dict.fromkeys([*inputs.values(), *graph.inputs]))
    if inner and context.model.dialect == "tf":
        _stop_waiting_for(graph, upstream)
    return list(inputs.values())


def _inferred_types(graph: Graph, tensors: Sequence[Value], upstream: set[Node]) -> list[Type]:
    declared = [value.type for value in tensors]
    for node in graph.ordered() if tensors else ():
        if node in upstream and node.op != DEFAULTED:  # a default's shape is not that of what may be fed
            before = [value.type for value in node.outputs]
            infer_node(node)
            for value, shape in zip(node.outputs, _pipeline_shapes(node)):
                value.type = value.type.refine(value.type.with_shape(shape))
            for value, type in zip(node.outputs, before):
                value.type = value.type.refine(type)
            if node.op in IDENTITIES and node.inputs[0].const is not None:
                # Inference reads axes and sizes only from constants, and a frozen variable stands behind an Identity.
                for user, slot in node.output.uses if not node.after and node.output not in tensors else ():
                    graph.set_input(user, slot, node.inputs[0])
    return [
        type.with_shape(value.shape) if type.dtype != "unknown" else value.type
        for value, type in zip(tensors, declared)
    ]


def _pipeline_shapes(node: Node) -> Sequence[Shape | None]:
    """The shapes that an iterator or a queue declares for what it gives."""
    if not node.op.startswith("tf.QueueDequeue"):
        return node.attrs.get("output_shapes") or () if node.op in FEEDERS else ()
    shapes = node.inputs[0].node.attrs.get("shapes") or ()
    if len(node.inputs) == 1:
        return shapes
    count = node.inputs[1].const
    batch = int(count.item()) if count is not None and "Many" in node.op else None
    return [None if shape is None else (batch, *shape) for shape in shapes]


def _stop_waiting_for(graph: Graph, upstream: set[Node]) -> None:
    """Drop the assertions and other ordering that alone would keep a source in front of the cut."""
    needed = {value.node for value in graph.outputs}
    pending = list(needed)
    while pending:
        node = pending.pop()
        fresh = {*(value.node for value in node.inputs), *filter(_steers_or_writes, node.after)} - needed
        needed |= fresh
        pending += fresh
    pending = [node for node in upstream - needed if node.op == INPUT or node.op in FEEDERS]
    abandoned = set(pending)
    while pending:
        for after in graph.successors(node := pending.pop()):
            if after in needed or after.op == "tf.NoOp":
                graph.remove_order(node, after)
            elif after not in abandoned:
                abandoned.add(after)
                pending.append(after)


def _steers_or_writes(node: Node) -> bool:
    is_pivot = node.op in IDENTITIES and node.inputs[0].node.op in SWITCHES
    return is_pivot or is_write(node.op) or (node.op in MERGES and any(x.node.closes_loop for x in node.inputs))


def feed_piped_defaults(graph: Graph, context: Context) -> None:
    """A default that comes from an input pipeline, or that nothing else could replace as an input, is one."""
    defaults = graph.find(DEFAULTED)
    run = graph.ancestors(value.node for value in graph.outputs) if defaults else set()
    defaults = [node for node in defaults if node in run]
    if any(node.op in FEEDERS for node in run):
        chosen = [node for node in defaults if any(other.op in FEEDERS for other in graph.ancestors([node]))]
    else:
        chosen = [] if any(node.op == INPUT for node in run) else [node for node in defaults if node.output.rank != 0]
    for node in chosen:
        context.assume(f"'{node.name}' is an input, in place of its default")
    cut_at(graph, [*graph.inputs, *(node.output for node in chosen)], context)


def drop_unreachable(model: Model, graph: Graph, is_cut: bool, context: Context) -> None:
    removed = _drop_unread_state(graph) if is_cut and model.dialect == "tfl" else []
    if model.dialect == "tf":
        # A session runs a write only if a result waits for it.
        for node in graph.nodes:
            if node.effect and node.op.startswith("tf."):
                node.effect = Effect.NONE
    if removed := removed + graph.prune():
        context.record(removed, name="cut" if is_cut else "drop-unused")


def _drop_unread_state(graph: Graph) -> list[Node]:
    """Remove the writes to variables that the outputs no longer read."""
    writes: dict[object, list[Node]] = {}
    for node in graph.find("tfl.ASSIGN_VARIABLE"):
        writes.setdefault(node.inputs[0].node.attrs.get("shared_name"), []).append(node)
    pending = [value.node for value in graph.outputs]
    pending += [node for node in graph.nodes if node.graphs and node.total_effect == Effect.WRITES]
    seen: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [value.node for value in node.inputs]
            pending += writes.pop(node.attrs.get("shared_name"), []) if node.op == "tfl.VAR_HANDLE" else []
    unread = [node for nodes in writes.values() for node in nodes]
    for node in unread:
        graph.remove(node)
    return unread
