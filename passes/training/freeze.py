"""From a training graph to an inference graph."""

from __future__ import annotations

import shlex

from surgery.ext import (
    CONST,
    Array,
    Blocker,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    Refusal,
    Role,
    Runs,
    Type,
    Variable,
    graph_pass,
)

from ..order import Freeze
from .branches import resolve_branches
from .dropout import remove_idle_dropout
from .editing import graph_holding, pass_through, pin, substitute
from .flags import changes_nothing, training_flags
from .handles import Handles
from .prediction import Prediction
from .vocabulary import CHECKS, DEFAULTED, FEEDERS, UNIFORM_NOISE, VARIABLES, is_summary, is_write
from .weights import check_values, drop_writes, make_constant


@graph_pass("freeze", Phase.FREEZE, runs=Runs.CLEANUP, role=Role.PREPARES, priority=Freeze.WEIGHTS_AND_FLAGS)
def freeze(model: Model, context: Context) -> None:
    """Turn variables into constants, pin training flags, and remove dead branches, dropout and training nodes."""
    if model.dialect != "tf":
        return
    for graph in model.graphs:
        _remove_diagnostics(graph, context)
        _pin_flags(model, graph, context)
        _take_defaults(graph, context)
        # Updates in a dead branch must go before it can be told which variables are state.
        view = Prediction(graph)
        averages = _running_updates(view)
        resolve_branches(view, context)
        _stop_stray_updates(model, averages, context)
        _freeze_variables(model, graph, context)
        if graph.find(*UNIFORM_NOISE, nested=True):
            remove_idle_dropout(Prediction(graph), context)
        _refuse_feeders(graph)


def _remove_diagnostics(graph: Graph, context: Context) -> None:
    """Asserts, printing, and summaries that nothing reads."""
    removed = []
    for node in graph.find(*CHECKS, is_summary, nested=True):
        if node.op in CHECKS or not any(value.is_used for value in node.outputs):
            _leave_only_order(node)
            removed.append(node)
    if removed:
        context.record(removed + [node for nested in list(graph.graphs()) for node in nested.prune()])


def _leave_only_order(node: Node) -> None:
    """What waits for the node may be tied to its branch or loop by nothing else."""
    graph = graph_holding(node)
    marker = substitute(node, Node("tf.NoOp"))
    for value in node.inputs[:1]:
        graph.add_order(graph.add(Node("tf.Identity", [value], [value.type], name=node.name)), marker)


def _pin_flags(model: Model, graph: Graph, context: Context) -> None:
    for tensor, inference, gates in training_flags(model, graph, ignored=context.pinned):
        node = tensor.node
        flag = "--set " + shlex.quote(f"{tensor.label}={_as_typed(inference)}")
        if node.op == CONST:
            context.warn(f"'{tensor.label}' was frozen in training mode, and stays so; for inference, give {flag}")
            continue
        context.pinned[tensor.label] = inference
        context.assume(f"{flag}, since it gates {', '.join(gates)}")
        if node.op in VARIABLES:
            model.variables[node.name] = Variable(Type.of(inference), inference)
            make_constant(model, graph, [node], context)
        else:
            pin(model, tensor, inference)
            context.record([node, *graph.remove_if_unused(value.node for value in node.inputs)])


def _as_typed(array: Array) -> str:
    first = array.flat[0]
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first.item()).lower()


def _take_defaults(graph: Graph, context: Context) -> None:
    for node in graph.find(DEFAULTED, nested=True):
        context.assume(f"'{node.name}' keeps its default value; name it in --inputs to feed it")
        pass_through(node, node.inputs[0])
        context.record([node])


def _running_updates(view: Prediction) -> dict[Node, str]:
    """The moving-average updates outside the dead branches, each with its variable."""
    writes = [node for node in view.graph.find(is_write) if node not in view.dead]
    if not writes:
        return {}
    handles = Handles(view.graph)
    return {node: handles.variable_of[node.inputs[0]].name for node in writes if handles.is_moving_average(node)}


def _stop_stray_updates(model: Model, updates: dict[Node, str], context: Context) -> None:
    """An update that was built outside the training branch that waits for it runs in both modes, by mistake."""
    stored = {name: model.variables.get(name) for write, name in updates.items() if write.graph is None}
    stopped = {name: variable.initial for name, variable in stored.items() if variable and variable.initial is not None}
    if stopped:
        context.pinned.update(stopped)
        context.warn(
            f"the original goes on updating its moving averages ('{min(stopped)}' and others) during inference; "
            "they now keep their saved values"
        )


def _freeze_variables(model: Model, graph: Graph, context: Context) -> None:
    handles = Handles(graph)
    if not handles.writes:
        return
    if any(handles.writes.values()):
        views = Prediction(graph).needed()
        idle = [
            write
            for variable, writes in handles.writes.items()
            for write in writes
            if variable.name in context.pinned
            or variable.op == CONST
            or (write in views and changes_nothing(write, views[write], handles))
        ]
        drop_writes(idle, context)
        handles = Handles(graph)
    check_values(model, [node for node in handles.writes if node.op != CONST])
    make_constant(model, graph, {node: None for node, writes in handles.writes.items() if not writes}, context)


def _refuse_feeders(graph: Graph) -> None:
    blockers = []
    for node in graph.find(*FEEDERS):
        tensors = shlex.quote(",".join(value.label for value in node.outputs if value.is_used))
        reason = "it takes its data from an input pipeline, which runs only during training"
        blockers.append(Blocker(node.op.removeprefix("tf."), (node.name,), reason, advice=f"--inputs {tensors}"))
    if blockers:
        raise Refusal("The outputs depend on an input pipeline, which has to be cut away.", blockers)
