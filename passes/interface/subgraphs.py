"""Subgraphs that a converter left behind."""

from __future__ import annotations

from surgery.ext import Context, Model, Phase, Runs, graph_pass

from ..order import Bind


@graph_pass("drop-unused-subgraphs", Phase.BIND, runs=Runs.CLEANUP, priority=Bind.UNUSED_SUBGRAPHS)
def drop_unused_subgraphs(model: Model, context: Context) -> None:
    """Remove the subgraphs of a .tflite that no signature names and no op calls."""
    # The reader puts them last, so no signature's index changes.
    used = 1 + max([signature.graph for signature in model.signatures], default=0)
    if model.dialect == "tfl" and len(model.graphs) > used:
        context.record([node for graph in model.graphs[used:] for node in graph.walk()])
        del model.graphs[used:]
