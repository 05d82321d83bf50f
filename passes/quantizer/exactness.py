"""Finds the floats that stand for indices or counts. Rounding them would pick the wrong element."""

from __future__ import annotations

from surgery.ext import Graph, Node, Value, integers


def exact_nodes(graph: Graph) -> set[Node]:
    """The nodes that must stay in float: those on the way to a cast to integers, or to a comparison of integers."""
    whole = _cast_integers(graph)
    exact: set[Node] = set()
    for node in reversed(graph.ordered()):
        floats = [value for value in node.inputs if integers.is_real(value) and value.const is None]
        readers = [user in exact for value in node.outputs for user, _ in value.uses]
        is_last = bool(floats and node.outputs) and not integers.is_real(node.output)
        is_whole = not whole.isdisjoint(node.outputs)
        ends_here = is_last and (node.op == "tfl.CAST" or (is_whole and node.output.dtype == "bool"))
        # Such as the RESHAPE of token numbers that come as floats.
        only_leads_there = all(readers) and node.spec and (node.spec.moves_data or node.spec.elementwise)
        if ends_here or (any(readers) and (is_whole or only_leads_there)):
            exact.add(node)
    return exact


def _cast_integers(graph: Graph) -> set[Value]:
    """What is computed from integers alone, in float for want of an integer kernel."""
    whole: set[Value] = set()
    for node in graph.ordered():
        floats = [value for value in node.inputs if integers.is_real(value) and value.const is None]
        if whole.issuperset(floats) and (floats or (node.op == "tfl.CAST" and node.inputs[0].dtype != "bool")):
            whole.update(node.outputs)
    return whole
