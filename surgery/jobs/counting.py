"""Counts a model's nodes as its file has them, so that the counts before and after a repair can be compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from pathlib import Path

from .. import formats
from ..formats.tflite.origins import TENSOR_OPS, StoredSubgraph
from ..ir import CONST, INPUT, NONE, Graph, Model, Node
from ..limits import Limits
from ..targets.op_names import display_name


def ops_as_read(model: Model) -> Counter[str]:
    """How often each op occurs. A loop's body counts once, be it a function, or a subgraph that two loops share."""
    counts: Counter[str] = Counter()
    seen: set[Hashable] = set()
    pending = list(model.graphs)
    while pending:
        graph = pending.pop()
        identity = graph.origin.position if isinstance(graph.origin, StoredSubgraph) else graph
        if identity not in seen:
            seen.add(identity)
            counts.update([node.op for node in graph.nodes])
            pending += graph.nested
            pending += [called for node in graph.nodes for called in _called(node, model)] if model.functions else []
    return _named(counts, model.format)


def ops_as_written(model: Model, format: str, path: Path, limits: Limits) -> Counter[str]:
    """A writer spells loops and state in ops of its own, so a model that has any is read back."""
    if any(node.graphs or node.effect for node in model.walk()):
        return ops_as_read(formats.load(path, limits=limits))
    return _named(Counter(node.op for node in model.walk()), format)


def _called(node: Node, model: Model) -> Iterator[Graph]:
    for named in (node.op.removeprefix("tf."), *node.attrs.values()):
        for name in named if isinstance(named, list | tuple) else [named]:
            if isinstance(name, str) and name in model.functions:
                yield model.functions[name]


def _named(counts: Counter[str], format: str) -> Counter[str]:
    named: Counter[str] = Counter()
    for op, count in counts.items():
        if op not in (CONST, INPUT, NONE, *TENSOR_OPS):
            named[display_name(op, format)] += count
    return named
