"""TensorFlow's control edges, reduced to one chain through the nodes that have effects."""

from __future__ import annotations

from collections import deque
from itertools import pairwise

from surgery.ext import Context, Effect, Graph, Model, Node, Phase, graph_pass

from ..order import Structure
from ..training.vocabulary import CHECKS, tf_ops

_WITHOUT_EFFECT = tf_ops("NoOp ControlTrigger TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3 DisableCopyOnRead")


@graph_pass("structure", Phase.STRUCTURE, priority=Structure.ORDERING_EDGES)
def chain_effects(model: Model, context: Context) -> None:
    if model.dialect != "tf":
        return
    # Nested graphs first: an effect in one is an effect of the node that holds it.
    for graph in reversed(list(model.all_graphs())):
        edges = graph.ordering_edges()
        for before, _ in edges:
            if _is_run_for_its_effect(before):
                before.effect = Effect.WRITES
        chain = _effects_in_order(graph) if Effect.WRITES in {node.total_effect for node in graph.nodes} else []
        for before, after in edges:
            graph.remove_order(before, after)
        for before, after in pairwise(chain):
            graph.add_order(before, after)
        if removed := graph.prune():
            context.record(removed)


def _is_run_for_its_effect(node: Node) -> bool:
    """An op that nothing is known of is kept if the graph only waits for it."""
    if node.op in CHECKS:
        return True
    return node.op not in _WITHOUT_EFFECT and node.spec is None and not any(value.uses for value in node.outputs)


def _effects_in_order(graph: Graph) -> list[Node]:
    """Writes come as late as they may, so a read that is not ordered after one sees the old contents."""
    waiting = {node: len(graph.predecessors(node)) for node in graph.nodes}
    others: deque[Node] = deque()
    writers: deque[Node] = deque()

    def make_ready(node: Node) -> None:
        (writers if node.total_effect == Effect.WRITES else others).append(node)

    for node in graph.ordered():
        if not waiting[node]:
            make_ready(node)
    order = []
    while others or writers:
        node = (others or writers).popleft()
        order += [node] if node.total_effect else []
        for after in graph.successors(node):
            waiting[after] -= 1
            if not waiting[after]:
                make_ready(after)
    return order
