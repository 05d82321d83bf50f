"""What loops and branches carry: constants move inside, and what nothing needs is dropped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from surgery.ext import Context, Effect, Graph, Model, Node, Phase, Value, graph_pass

from ..order import Simplify
from ..training.editing import graph_holding


@graph_pass("simplify", Phase.SIMPLIFY, priority=Simplify.LOOP_VALUES)
def tidy_carried_values(model: Model, context: Context) -> None:
    for graph in list(model.all_graphs()):
        for node in graph.find("while", "if"):
            if node.graphs and node.graph is graph:
                _tidy_loop(node, context) if node.op == "while" else _tidy_branch(node, context)


def is_invariant(loop: Node, position: int) -> bool:
    body = loop.graphs[1]
    return body.outputs[position] is body.inputs[position]


def _tidy_loop(loop: Node, context: Context) -> None:
    graph, (condition, body) = graph_holding(loop), loop.graphs
    changed = False
    for position, (entering, leaving) in enumerate(zip(loop.inputs, loop.outputs)):
        if _same_constant(entering, body.outputs[position]):
            body.outputs[position] = body.inputs[position]
        if not is_invariant(loop, position):
            continue
        if leaving.is_used:
            graph.replace_uses(leaving, entering)
            changed = True
        if entering.const is not None:
            changed |= _sink(entering, condition, position) | _sink(entering, body, position, keep_output=True)
    needed = {value.index for value in loop.outputs if value.is_used} | _needed_inputs(condition, condition.outputs)
    while (more := needed | _needed_inputs(body, [body.outputs[position] for position in needed])) != needed:
        needed = more
    kept = sorted(needed)
    if len(kept) < len(loop.inputs) and (kept or not loop.total_effect):
        _keep(condition, kept, [0])
        _keep(body, kept, kept)
        _rebuild(loop, [loop.inputs[position] for position in kept], kept)
        changed = True
    if changed:
        context.record()


def _tidy_branch(node: Node, context: Context) -> None:
    graph, (then, otherwise) = graph_holding(node), node.graphs
    operands = node.inputs[1:]
    changed = False
    for position, operand in enumerate(operands):
        first = operands.index(operand)
        for branch in node.graphs:
            if operand.const is not None:
                changed |= _sink(operand, branch, position)
            elif first != position:
                branch.replace_uses(branch.inputs[position], branch.inputs[first])
    for result, first_way, second_way in zip(node.outputs, then.outputs, otherwise.outputs):
        if not result.is_used:
            continue
        if first_way in then.inputs and otherwise.inputs[then.inputs.index(first_way)] is second_way:
            graph.replace_uses(result, operands[then.inputs.index(first_way)])
        elif _same_constant(first_way, second_way):
            graph.replace_uses(result, graph.add(first_way.node.clone(())).output)
    results = [value.index for value in node.outputs if value.is_used]
    needed = [_needed_inputs(branch, [branch.outputs[index] for index in results]) for branch in node.graphs]
    kept = sorted(needed[0] | needed[1])
    if len(kept) < len(operands) or len(results) < len(node.outputs):
        for branch in node.graphs:
            _keep(branch, kept, results)
        _rebuild(node, [node.inputs[0], *(operands[position] for position in kept)], results)
        changed = True
    if changed:
        context.record()


def _same_constant(first: Value, second: Value) -> bool:
    if first.const is None or second.const is None or first.type != second.type:
        return False
    return first.const is second.const or (first.const.size <= 64 and first.const.tolist() == second.const.tolist())


def _sink(constant: Value, nested: Graph, position: int, keep_output: bool = False) -> bool:
    """Make a nested graph read its own copy of a constant instead of one of its inputs."""
    parameter = nested.inputs[position]
    returned = [index for index, value in enumerate(nested.outputs) if value is parameter]
    if not parameter.uses and len(returned) <= keep_output:
        return False
    nested.replace_uses(parameter, nested.add(constant.node.clone(())).output)
    if keep_output:
        nested.outputs[position] = parameter
    return True


def _needed_inputs(nested: Graph, results: Iterable[Value]) -> set[int]:
    writers = [node for node in nested.nodes if (node.effect or node.graphs) and node.total_effect == Effect.WRITES]
    live = nested.ancestors([*(value.node for value in results), *writers])
    return {position for position, value in enumerate(nested.inputs) if value.node in live}


def _keep(nested: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> None:
    nested.set_outputs([nested.outputs[index] for index in outputs], [nested.output_names[index] for index in outputs])
    nested.inputs = [nested.inputs[position] for position in inputs]
    nested.prune()


def _rebuild(node: Node, operands: Sequence[Value], results: Sequence[int]) -> None:
    """Give a node fewer operands and results. It stays the same node, with its place among the effects."""
    graph = graph_holding(node)
    producers = [value.node for value in node.inputs]
    graph.set_inputs(node, operands)
    node.outputs = tuple(node.outputs[index] for index in results)
    for index, value in enumerate(node.outputs):
        value.index = index
    graph.remove_if_unused([node, *producers])
