"""The invariants that every pass must leave standing."""

from __future__ import annotations

from .graph import Graph


def structural_fault(graph: Graph) -> str | None:
    """What is broken in a graph or a graph nested in it; None if nothing is."""
    for current in graph.graphs():
        for node in current.nodes:
            for value in node.inputs:
                if value.node.graph is not current:
                    return f"{node.op} '{node.name}' reads '{value.label}', which is not in its graph"
        for value in (*current.inputs, *current.outputs):
            if value.node.graph is not current:
                return f"'{value.label}' is an input or output of a graph that does not hold it"
        if len(current.outputs) != len(current.output_names):
            return f"graph '{current.name}' has {len(current.outputs)} outputs and {len(current.output_names)} names"
    return None
