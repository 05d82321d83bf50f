"""How much of a model an accelerator would run as the model stands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ..ir import Graph, Node


class Share(NamedTuple):
    """It takes `taken` of `total` ops. LiteRT hands it one stretch of them only, and the longest has `delegated`."""

    taken: int
    total: int
    delegated: int

    def __str__(self) -> str:
        said = f"{self.taken:,} of its {self.total:,} ops ({self.taken / self.total:.0%})"
        if self.delegated == self.taken:
            return said
        return f"{said}, but would be given only the longest stretch of them, {self.delegated:,} ops"


def share_of(graph: Graph, refused: Collection[Node]) -> Share | None:
    """LiteRT partitions greedily: all that is ready for one side, then all that is ready for the other, in turn."""
    ops = [node for node in graph.ordered() if node.inputs]
    if not ops:
        return None
    turns: dict[Node, int] = {}
    for node in ops:
        ready = max((turns.get(value.node, 0) for value in node.inputs), default=0)
        is_second_side = (node in refused) != (ops[0] in refused)
        turns[node] = ready + (ready % 2 != is_second_side)
    stretches = Counter(turn for node, turn in turns.items() if node not in refused)
    return Share(stretches.total(), len(ops), max(stretches.values(), default=0))
