"""The record of what the passes did, for the summary, `check` and the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..ir import CONST, NONE, Node

_EXAMPLES_PER_PASS = 3
_NODES_PER_EXAMPLE = 12
_UNCOUNTED = (CONST, NONE)


class Sketch(NamedTuple):
    """A node as it was at one moment. `inputs` and `outputs` are numbers that identify values within one example."""

    op: str
    name: str
    type: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Example(NamedTuple):
    """One application of a pass. Either side may be cut short; the counts are of all its nodes."""

    before: tuple[Sketch, ...]
    after: tuple[Sketch, ...]
    removed: int
    added: int


@dataclass
class Change:
    """Everything that one named pass did. Constants are not counted."""

    name: str
    count: int = 0
    removed: Counter[str] = field(default_factory=Counter)
    added: Counter[str] = field(default_factory=Counter)
    examples: list[Example] = field(default_factory=list)
    is_respelling: bool = False

    def note(self, removed: Sequence[Node], added: Sequence[Node]) -> None:
        removed = [node for node in removed if node.op not in _UNCOUNTED]
        added = [node for node in added if node.op not in _UNCOUNTED]
        kinds = len(self.removed)
        self.count += 1
        for node in removed:
            self.removed[node.op] += 1
        for node in added:
            self.added[node.op] += 1
        if len(self.removed) > kinds and len(self.examples) < _EXAMPLES_PER_PASS:
            self.examples.append(Example(_sketches(removed), _sketches(added), len(removed), len(added)))


def _sketches(nodes: Sequence[Node]) -> tuple[Sketch, ...]:
    numbers: dict[object, int] = {}

    def number(value: object) -> int:
        return numbers.setdefault(value, len(numbers))

    return tuple(
        Sketch(
            node.op,
            node.name,
            str(node.output.type) if node.outputs else "",
            tuple(number(value) for value in node.inputs if value.node.op not in _UNCOUNTED),
            tuple(number(value) for value in node.outputs),
        )
        for node in nodes[:_NODES_PER_EXAMPLE]
    )
