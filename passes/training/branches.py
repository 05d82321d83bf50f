"""Branches whose condition is constant, resolved as TensorFlow's executor would."""

from __future__ import annotations

import numpy as np

from surgery.ext import Context, Decline, Graph, Model, Node, Phase, RuleBuilder, Runs, Value, graph_pass, rule

from .editing import add_constant, keeping_order, pass_through, splice
from .prediction import Prediction
from .vocabulary import MERGES, SELECTS, SWITCHES


@graph_pass("dead-branches", Phase.BRANCHES)
def remove_dead_branches(model: Model, context: Context) -> None:
    """Remove the Switch and Merge nodes of a constant condition, with the branch that is never taken.

    Switch(x, false) -> training, inference -> Merge   =>   inference(x)
    """
    if model.dialect == "tf":
        for graph in model.graphs:
            resolve_branches(Prediction(graph), context)


def resolve_branches(view: Prediction, context: Context) -> None:
    """Leave only what runs in the graph of `view`, and in those nested in it. The view is stale afterwards."""
    graph = view.graph
    live = [node for node in graph.find("if", "while", *SELECTS) if node not in view.dead]
    outcomes = {node: view.truth(node.inputs[0]) for node in live if node.op != "while"}
    for nested in [nested for node in live if node.graphs for nested in view.nested(node)]:
        resolve_branches(nested, context)
    removed = _resolve_switches(view) if view.taken else []
    for node, outcome in outcomes.items():
        if outcome is None:
            continue
        if node.op == "if":
            splice(node, node.graphs[0 if outcome else 1], node.inputs[1:])
        elif not _select_side(node, outcome):
            continue
        removed += [node, *(node.graphs[1 if outcome else 0].walk() if node.graphs else ())]
    if removed:
        context.record(removed + graph.prune())


def _resolve_switches(view: Prediction) -> list[Node]:
    graph = view.graph
    for value, name in zip(graph.outputs, graph.output_names):
        if view.is_dead(value):
            raise Decline(f"the output '{name}' lies in a branch that is never taken; choose another with --outputs")
    _drop_dead_operands(graph, view)
    for node, side in view.taken.items():
        if node.op in MERGES and len(node.outputs) > 1 and node.outputs[1].is_used:
            graph.replace_uses(node.outputs[1], add_constant(node, np.array(side, np.int32)))
    dead = [node for node in graph.nodes if node in view.dead]
    graph.discard(dead)
    tied = keeping_order(graph)
    ways = {node: (0, side) if node.op in SWITCHES else (side, 0) for node, side in view.taken.items()}
    for node, (operand, result) in ways.items():
        if node in tied:
            pass_through(node, node.inputs[operand], result)
    graph.bypass({node.outputs[result]: node.inputs[operand] for node, (operand, result) in ways.items() if node.graph})
    return [*view.taken, *dead]


def _drop_dead_operands(graph: Graph, view: Prediction) -> None:
    """A Merge of three or more may lose an operand and still have a choice."""
    for node in graph.find(*MERGES):
        if node not in view.dead and node not in view.taken and any(map(view.is_dead, node.inputs)):
            if node.outputs[1].uses:
                raise Decline(f"the Merge '{node.name}' reports which of several live operands it took")
            graph.set_inputs(node, [value for value in node.inputs if not view.is_dead(value)])


def _select_side(node: Node, outcome: bool) -> bool:
    """Replace a Select by the operand that it takes, unless the other one may broadcast that to a larger shape."""
    taken, other = node.inputs[1:] if outcome else node.inputs[:0:-1]
    alike = taken.type.is_static and taken.shape == other.shape
    if node.op == "tf.SelectV2" and not (node.inputs[0].shape == () and (alike or other.shape == ())):
        return False
    pass_through(node, taken)
    return True


@rule("freeze", "tf.SelectV2", "tf.Add", phase=Phase.SIMPLIFY, runs=Runs.CLEANUP)
def take_inference_operand(node: Node, b: RuleBuilder) -> Value | None:
    """A pinned flag chooses between the two modes of one layer, so the sizes that are unknown in both are equal.

    inference * 1 + training * 0   =>   inference
    """
    if not b.context.pinned:
        return None
    if node.op == "tf.SelectV2":
        condition, *sides = node.inputs
        is_decided = condition.const is not None and condition.shape == ()
        choices = [sides if condition.constant() else sides[::-1]] if is_decided else []
    else:
        pairs = (list(node.inputs), list(node.inputs[::-1]))
        choices = [pair for pair in pairs if pair[1].node.op == "tf.Mul" and any(map(_is_zero, pair[1].node.inputs))]
    return next((taken for taken, other in choices if taken.shape == other.shape), None)


def _is_zero(value: Value) -> bool:
    return value.const is not None and value.shape == () and not value.const
