"""Turns reads and writes of state into plain values, carried through loops and branches."""

from __future__ import annotations

from collections.abc import Collection

from surgery.ext import Graph, Node, Value

READ, WRITE = "state.read", "state.write"


def accesses(graph: Graph) -> list[Node]:
    """The reads and writes in a graph and in all that is nested in it."""
    return graph.find(READ, WRITE, nested=True)


def variables_in(node: Node, op: str | None = None) -> list[str]:
    """The variables that a loop or branch uses, or only those that it reads or writes, in a fixed order."""
    found = (inner for graph in node.graphs for inner in accesses(graph))
    return sorted({inner["variable"] for inner in found if op in (None, inner.op)})


def thread(graph: Graph, current: dict[str, Value], removed: list[Node]) -> None:
    """Remove every access to the variables of `current`, which holds their values and is updated to their last ones."""
    for node in graph.ordered():
        if node.op in (READ, WRITE) and node["variable"] in current:
            if node.op == READ:
                graph.replace_uses(node.output, current[node["variable"]])
            else:
                current[node["variable"]] = node.inputs[0]
            graph.remove(node)
            removed.append(node)
        elif node.op in ("while", "if"):
            carry_through(node, [name for name in variables_in(node) if name in current], current, removed)


def carry_through(node: Node, names: Collection[str], current: dict[str, Value], removed: list[Node]) -> None:
    """Give a loop or branch one more operand and result for each variable."""
    graph = node.graph
    assert graph is not None
    if not names:
        return
    graph.set_inputs(node, [*node.inputs, *(current[name] for name in names)])
    for index, nested in enumerate(node.graphs):
        inner = {name: nested.add_input(name, current[name].type) for name in names}
        thread(nested, inner, removed)
        if node.op == "if" or index == 1:
            nested.set_outputs([*nested.outputs, *inner.values()], [*nested.output_names, *names])
    for name in names:
        current[name] = Value(node, len(node.outputs), current[name].type)
        node.outputs = (*node.outputs, current[name])


def written_in_condition(graph: Graph) -> set[str]:
    """Variables that a loop's condition writes. It has no result that could carry them."""
    loops = graph.find("while", nested=True)
    return {inner["variable"] for loop in loops for inner in accesses(loop.graphs[0]) if inner.op == WRITE}


def drop_stale_order(graph: Graph) -> None:
    """A loop or branch that no longer touches state needs no place among the effects."""
    for nested in graph.graphs():
        for node in nested.nodes:
            if node.graphs and not node.total_effect:
                for follower in nested.control_outputs(node):
                    for leader in node.after:
                        nested.add_order(leader, follower)
                    nested.remove_order(node, follower)
                for leader in node.after:
                    nested.remove_order(leader, node)
