"""TF1's dataflow control, in which dead tensors steer execution, as nested loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

from surgery.ext import CONST, Context, Decline, Effect, Graph, LimitError, Model, Node, Phase, Value, graph_pass

from ..order import Structure
from ..training.editing import pass_through
from ..training.vocabulary import ENTERS, EXITS, IDENTITIES, MERGES, SWITCHES
from .conditions import build_if
from .frames import build_while
from .regions import Frame, Guards, Region

_DATAFLOW = SWITCHES | MERGES | ENTERS | EXITS


@graph_pass("structure", Phase.STRUCTURE, priority=Structure.LOOPS_AND_BRANCHES)
def structure_control_flow(model: Model, context: Context) -> None:
    """Turn TF1's frames into loops, and its Switch and Merge nodes on live data into branches.

    Enter -> Merge -> Switch -> body -> NextIteration, and Exit   =>   while(condition, body)
    Switch -> then, else -> Merge                                  =>   if(condition, then, else)
    """
    pending = [(graph, 0) for graph in model.graphs if model.dialect == "tf"]
    while pending:
        graph, depth = pending.pop()
        if depth > context.limits.nesting_depth:
            raise LimitError(f"'{graph.name}' is nested too deeply; {context.limits.describe('nesting_depth')}")
        if graph.find(*_DATAFLOW):
            _structure_outermost(graph, context)
        pending += [(nested, depth + 1) for nested in graph.nested]


def _structure_outermost(graph: Graph, context: Context) -> None:
    """What is nested in the new graphs is still dataflow."""
    for node in graph.nodes:
        if node.op in MERGES and len(node.inputs) == 1 and not node.outputs[1].uses:
            pass_through(node, node.inputs[0])
    guards = Guards(graph)
    if guards.tangled:
        node = guards.tangled[0]
        raise Decline(
            f"the {node.op[3:]} '{node.name}' does not close one condition or loop, as TensorFlow builds them"
        )
    for value, name in zip(graph.outputs, graph.output_names):
        if guards.of(value):
            raise Decline(f"the output '{name}' lies inside a loop or a branch, so it may have no value")
    inner = [node for node in graph.nodes if guards.is_inside(node)]
    copied: set[Node] = set()
    built: list[tuple[Node, Sequence[Value | None], list[Node]]] = []
    for closers, members in _constructs(graph, guards):
        region, closed = Region(guards, copied), guards.closes[closers[0]]
        replaced: Sequence[Value | None]
        if isinstance(closed, Frame):
            node, replaced = build_while(closers, members, closed, guards, region)
        else:
            node, replaced = build_if(closers, closed, guards, region)
        node.source = closers[0].source
        graph.add(node)
        for before in region.leaders:
            graph.add_order(before, node)
        built.append((node, replaced, closers))
        context.record([*(member for member in members if member.op in _DATAFLOW), *closers], [node])
    # Guards name predicates by their values, so none may be replaced until every construct is built.
    for node, replaced, closers in built:
        _take_over(graph, node, replaced, closers)
    for node in inner:
        if node not in copied and node.total_effect == Effect.WRITES:
            raise Decline(f"'{node.name}' writes state in a branch or loop that nothing waits for")
        if node.closes_loop and not all(guards.is_inside(user) for user in graph.successors(node)):
            raise Decline(f"'{node.name}' feeds a Merge that is not part of its loop")
    graph.discard([*inner, *(node for node in guards.closes if not guards.of_node(node))])


def _take_over(graph: Graph, node: Node, replaced: Sequence[Value | None], closers: Sequence[Node]) -> None:
    for closer in closers:
        for after in graph.control_outputs(closer):
            graph.add_order(node, after)
    for old, new in zip(replaced, node.outputs):
        if old is not None:
            new.name = old.label
            graph.replace_uses(old, new)


def _constructs(graph: Graph, guards: Guards) -> list[tuple[list[Node], list[Node]]]:
    """The outermost Merge and Exit nodes, grouped where they share nodes, each group with the nodes behind it."""
    closers = [node for node in guards.closes if not guards.of_node(node)]
    leader = {closer: closer for closer in closers}

    def find(closer: Node) -> Node:
        while leader[closer] is not closer:
            leader[closer] = leader[leader[closer]]
            closer = leader[closer]
        return closer

    reached_by: dict[tuple[Node, Frame | Value], Node] = {}
    for closer in closers:
        closed, pending = guards.closes[closer], graph.predecessors(closer)
        while pending:
            node = pending.pop()
            if not guards.is_inside(node):
                continue
            if (node, closed) not in reached_by:
                reached_by[node, closed] = closer
                pending += graph.predecessors(node)
            elif isinstance(closed, Frame) or not _is_cheap_to_repeat(node, guards):
                leader[find(closer)] = find(reached_by[node, closed])
    groups: dict[Node, tuple[list[Node], list[Node]]] = {}
    for closer in closers:
        groups.setdefault(find(closer), ([], []))[0].append(closer)
    for (node, _), closer in reached_by.items():
        groups[find(closer)][1].append(node)
    return list(groups.values())


def _is_cheap_to_repeat(node: Node, guards: Guards) -> bool:
    """Conditions that follow one another may share such nodes, and must stay apart."""
    while node.op in IDENTITIES:
        node = node.inputs[0].node
    return node.op == CONST or (node.op in SWITCHES and not guards.of_node(node))
