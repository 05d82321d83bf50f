"""Orders the operators so that few bytes are alive at once. A runtime runs them in the order of the file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from surgery.ext import Context, Graph, Model, Node, Phase, Role, Runs, Value, graph_pass

from ..order import Finish

# How many partial orders the search may try in one graph. Most graphs have fewer, and then the result is the best.
_EFFORT = 100_000


@graph_pass("save-ram", Phase.FINISH, runs=Runs.ON_REQUEST, priority=Finish.SCHEDULE, role=Role.SAVES_RAM)
def order_for_lowest_peak(model: Model, context: Context) -> None:
    """A graph keeps its order unless another has a lower peak."""
    peaks: dict[Graph, int] = {}
    for graph in reversed(list(model.all_graphs())):  # a loop's contents count towards the loop
        search = _Search(graph, peaks)
        present, best = search.in_present_order(), search.best()
        peaks[graph] = min(present.peak, best.peak)
        if best.peak < present.peak:
            _reorder(graph, [search.nodes[index] for index in best.order()])
            context.record()


class _Partial(NamedTuple):
    """An order of some nodes: `earlier`, then `last`. `done` has a bit for each. `alive` bytes are still needed."""

    peak: int
    alive: int
    done: int
    ready: tuple[int, ...]
    last: int = -1
    earlier: _Partial | None = None

    def order(self) -> list[int]:
        order, partial = [], self
        while partial.earlier is not None:
            order.append(partial.last)
            partial = partial.earlier
        return order[::-1]


class _Search:
    """A beam search. Two orders of the same nodes leave the same tensors alive, so only the lower peak goes on."""

    def __init__(self, graph: Graph, peaks: dict[Graph, int]) -> None:
        self.nodes = [node for node in graph.ordered() if node.inputs or node.effect]
        place = {node: index for index, node in enumerate(self.nodes)}
        kept = set(graph.outputs)
        self._followers = [[place[other] for other in graph.successors(node)] for node in self.nodes]
        self._leaders = [_bits([place[o] for o in graph.predecessors(node) if o in place]) for node in self.nodes]
        readers: dict[Value, int] = {}
        for index, node in enumerate(self.nodes):
            for value in node.inputs:
                readers[value] = readers.get(value, 0) | 1 << index
        self._made = [sum(map(_bytes, node.outputs)) for node in self.nodes]
        self._inside = [max((peaks[nested] for nested in node.graphs), default=0) for node in self.nodes]
        # What may die with each node: its bytes, and the nodes that must all have run by then.
        self._dying = [
            [(_bytes(v), readers.get(v, 0)) for v in {*node.inputs, *node.outputs} if v not in kept and _bytes(v)]
            for node in self.nodes
        ]
        given = sum(_bytes(value) for value in graph.inputs if value in readers or value in kept)
        ready = tuple(index for index, leaders in enumerate(self._leaders) if not leaders)
        self._start = _Partial(given, given, 0, ready)
        # No order goes below the hungriest node, so until then a higher peak is no reason to prefer another.
        needs = (sum(map(_bytes, {*node.inputs, *node.outputs})) for node in self.nodes)
        self._floor = max(map(sum, zip(needs, self._inside)), default=0)

    def in_present_order(self) -> _Partial:
        partial = self._start
        for index in range(len(self.nodes)):
            partial = self._then(partial, index)
        return partial

    def best(self) -> _Partial:
        beam = [self._start]
        for _ in self.nodes:
            reached: dict[int, _Partial] = {}
            allowance = _EFFORT // len(self.nodes)
            for partial in beam:
                for longer in self._continuations(partial):
                    allowance -= 1
                    if longer.done not in reached or longer.peak < reached[longer.done].peak:
                        reached[longer.done] = longer
                if allowance <= 0:
                    break
            beam = sorted(reached.values(), key=lambda partial: (max(partial.peak, self._floor), partial.alive))
        return beam[0]

    def _continuations(self, partial: _Partial) -> Iterator[_Partial]:
        """A node that frees as much as it takes, and sets no new peak, is never better run later."""
        tried = []
        for index in partial.ready:
            longer = self._then(partial, index)
            if longer.alive <= partial.alive and longer.peak <= max(partial.peak, self._floor):
                return iter([longer])
            tried.append(longer)
        return iter(tried)

    def _then(self, partial: _Partial, index: int) -> _Partial:
        done, during = partial.done | 1 << index, partial.alive + self._made[index]
        freed = sum(size for size, readers in self._dying[index] if readers & done == readers)
        opened = [other for other in self._followers[index] if self._leaders[other] & done == self._leaders[other]]
        at = partial.ready.index(index)
        ready = (*opened, *partial.ready[:at], *partial.ready[at + 1 :])
        return _Partial(max(partial.peak, during + self._inside[index]), during - freed, done, ready, index, partial)


def _bits(positions: Sequence[int]) -> int:
    return sum(1 << position for position in positions)


def _bytes(value: Value) -> int:
    return 0 if value.const is not None else value.type.nbytes or 0


def _reorder(graph: Graph, nodes: Sequence[Node]) -> None:
    """A graph keeps its nodes in the order in which they were added."""
    waits = [(before, node) for node in nodes for before in node.after]
    graph.discard(nodes)
    for node in nodes:
        graph.add(node)
    for before, node in waits:
        graph.add_order(before, node)
