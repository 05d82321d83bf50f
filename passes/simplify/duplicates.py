"""Equal nodes are computed once."""

from __future__ import annotations

from collections.abc import Hashable

from surgery.ir import CONST, NONE, Graph, Model, Node, Value
from surgery.rewrite import Context, Phase, Runs, graph_pass

_COMPARED_BY_CONTENTS = 64


@graph_pass("simplify", Phase.SIMPLIFY, runs=Runs.CLEANUP, part_of=["freeze"], priority=20)
def merge_duplicates(model: Model, context: Context) -> None:
    for graph in model.all_graphs():
        _merge(graph, context)


def _merge(graph: Graph, context: Context) -> None:
    seen: dict[Hashable, list[Node]] = {}
    for node in graph.ordered():
        is_weight = node.op == CONST and (node.output.type.size or 0) > _COMPARED_BY_CONTENTS
        if not (node.inputs or is_weight) or node.effect or node.graphs:
            continue
        twins = seen.setdefault((node.op, *map(_identity, node.inputs or node.outputs)), [])
        twin = next((other for other in twins if other.graph and (is_weight or _is_same(node, other))), None)
        if twin is None:
            twins.append(node)
            continue
        for old, new in zip(node.outputs, twin.outputs):
            graph.replace_uses(old, new)
        context.record(graph.remove_if_unused([node]))


def _is_same(node: Node, other: Node) -> bool:
    spec = node.spec
    if spec is None or not spec.pure or spec.kernel is None or node.after or other.after:
        return False
    if [value.type for value in node.outputs] != [value.type for value in other.outputs]:
        return False
    # Two outputs of a model are two tensors in its file.
    return repr(node.attrs) == repr(other.attrs) and not any(value.is_output for value in node.outputs)


def _identity(value: Value) -> Hashable:
    """Constants are told apart by what they hold, large ones by the memory that holds it."""
    if value.node.op == NONE:
        return None
    array = value.const if value.node.op == CONST else None
    if array is None or array.dtype == object:
        return value
    return value.type, array.tobytes() if array.size <= _COMPARED_BY_CONTENTS else id(array)
