"""Where each node of a TF1 graph runs, and how the nodes of one branch or loop become a graph of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from surgery.ext import Decline, Graph, Node, Value

from ..training.editing import through_identities
from ..training.vocabulary import ENTERS, EXITS, MERGES, NOISE, SWITCHES


class Side(NamedTuple):
    predicate: Value
    holds: bool


class Frame(NamedTuple):
    depth: int
    name: str


# The sides of conditions and the loop frames that something lies in.
Guard = frozenset[Side | Frame]
UNGUARDED: Guard = frozenset()


def predicate_of(switch: Node) -> Value:
    return through_identities(switch.inputs[1])


def is_loop_switch(node: Node) -> bool:
    return node.op in SWITCHES and predicate_of(node).node.op == "tf.LoopCond"


def is_loop_merge(node: Node) -> bool:
    return node.op in MERGES and any(value.node.closes_loop for value in node.inputs)


class Guards:
    """`closes` holds, for each Exit and each Merge of a condition, the frame or the predicate that it leaves.

    `tangled` holds the Merge and Exit nodes that belong to no well-formed condition or loop.
    """

    def __init__(self, graph: Graph) -> None:
        self.closes: dict[Node, Frame | Value] = {}
        self.tangled: list[Node] = []
        self._of: dict[Node, Guard] = {}
        for node in graph.ordered():
            self._of[node] = self._after_merge(node) if node.op in MERGES else self._after(node)

    def of_node(self, node: Node) -> Guard:
        """The guard of whatever waits for a node by an ordering edge."""
        return self._of.get(node, UNGUARDED)

    def of(self, value: Value) -> Guard:
        node = value.node
        if node.op in SWITCHES and not is_loop_switch(node):
            return self.of_node(node) | {Side(predicate_of(node), bool(value.index))}
        return self.of_node(node)

    def is_inside(self, node: Node) -> bool:
        return bool(self.of_node(node)) or node.op in SWITCHES

    def _after(self, node: Node) -> Guard:
        guard = UNGUARDED
        for other in (*map(self.of, node.inputs), *map(self.of_node, node.after)):
            guard = guard if other <= guard else other if guard <= other else guard | other
        if node.op not in ENTERS and node.op not in EXITS:
            return guard
        frames = [item for item in guard if isinstance(item, Frame)]
        if node.op in ENTERS:
            return guard | {Frame(len(frames), node.attrs.get("frame_name", ""))}
        if not frames:
            self.tangled.append(node)
            return guard
        self.closes[node] = innermost = max(frames)
        return guard - {innermost}

    def _after_merge(self, node: Node) -> Guard:
        guards = [self.of(value) for value in node.inputs if not value.node.closes_loop]
        if len(guards) == 1:
            return guards[0]
        first, second = guards if len(guards) == 2 else (UNGUARDED, UNGUARDED)
        opposed = [item for item in first if isinstance(item, Side) and Side(item.predicate, not item.holds) in second]
        if len(opposed) != 1:
            self.tangled.append(node)
            return UNGUARDED.union(*guards)
        self.closes[node] = predicate = opposed[0].predicate
        return (first | second) - {Side(predicate, True), Side(predicate, False)}


# For a node at the edge of a region, the one value that it stands for inside; None for any other node.
Opener = Callable[[Node], Value | None]


class Part(NamedTuple):
    """One graph of a region: its `members`, each with what it stands for if it is at the edge, and its results."""

    members: dict[Node, Value | None]
    results: Sequence[Value]


class Region:
    """One loop or condition. Its graphs all take `operands`; `leaders` are the nodes outside that it waits for."""

    def __init__(self, guards: Guards, copied: set[Node]) -> None:
        self.operands: list[Value] = []
        self.leaders: dict[Node, None] = {}
        self._guards = guards
        self._copied = copied
        self._positions: dict[Value, int] = {}

    def take(self, inside: Value, operand: Value) -> None:
        """Let `inside` stand for a new input of the graphs, which gets `operand`."""
        if self._guards.of(operand):
            raise Decline(f"'{operand.label}' enters a loop from a branch that the loop itself is not in")
        self._positions[inside] = len(self.operands)
        self.operands.append(operand)

    def collect(self, results: Sequence[Value], opener: Opener, effects: Iterable[Node] = ()) -> Part:
        """Find the nodes that compute `results`, and take what they read from outside as operands."""
        members: dict[Node, Value | None] = {}
        pending = [*effects, *self._inner_producers(results)]
        while pending:
            node = pending.pop()
            if node in members:
                continue
            if node in self._copied and (node.total_effect or node.op in NOISE):
                raise Decline(f"'{node.name}' must run only once, but belongs to several branches or loops")
            self._copied.add(node)
            members[node] = stands_for = opener(node)
            pending += self._inner_producers(node.inputs if stands_for is None else [stands_for])
            for before in node.after:
                if self._guards.of_node(before):
                    pending.append(before)
                else:
                    self.leaders[before] = None
        return Part(members, results)

    def build(self, part: Part, name: str) -> Graph:
        """Call this only once every part has been collected."""
        graph = Graph(name)
        parameters = [graph.add_input(f"{name}/input_{at}", value.type) for at, value in enumerate(self.operands)]
        copies = {node: graph.add(_copy(node, opened)) for node, opened in reversed(part.members.items())}

        def inside(value: Value) -> Value:
            if value in self._positions:
                return parameters[self._positions[value]]
            copy = copies[value.node]
            return copy.outputs[value.index if part.members[value.node] is None else 0]

        for node, stands_for in part.members.items():
            graph.set_inputs(copies[node], map(inside, node.inputs if stands_for is None else [stands_for]))
            for before in node.after:
                if before in copies:
                    graph.add_order(copies[before], copies[node])
        graph.set_outputs([inside(value) for value in part.results])
        return graph

    def _inner_producers(self, values: Iterable[Value]) -> list[Node]:
        producers = []
        for value in values:
            if value in self._positions:
                continue
            if self._guards.is_inside(value.node):
                producers.append(value.node)
            else:
                self.take(value, value)
        return producers


def _copy(node: Node, stands_for: Value | None) -> Node:
    if stands_for is None:
        return node.clone(())
    identity = Node("tf.Identity", (), [node.output.type], name=node.name)
    identity.source = node.source
    return identity
