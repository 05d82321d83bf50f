"""The Switch and Merge nodes of one TF1 condition, as an `if`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.ext import Decline, Node, Value, constant_node

from ..training.vocabulary import SWITCHES
from .regions import Guards, Part, Region, Side, predicate_of


def build_if(merges: Sequence[Node], predicate: Value, guards: Guards, region: Region) -> tuple[Node, list[Value]]:
    """A detached `if`, and the value that each of its results replaces."""
    name = merges[0].name.rpartition("/")[0] or f"{merges[0].name}/if"
    indexed = [merge for merge in merges if merge.outputs[1].uses or merge.outputs[1].is_output]
    sides = [Side(predicate, True), Side(predicate, False)]
    parts = [_collect(merges, side, guards, region) for side in sides]
    graphs = [region.build(part, f"{name}/{label}") for part, label in zip(parts, ("then", "else"))]
    for graph, side in zip(graphs, sides):
        slots = [constant_node(np.array(_slot(merge, side, guards), np.int32), name=merge.name) for merge in indexed]
        graph.set_outputs([*graph.outputs, *(graph.add(slot).output for slot in slots)])
    replaced = [merge.output for merge in merges] + [merge.outputs[1] for merge in indexed]
    node = Node("if", [predicate, *region.operands], [value.type for value in replaced], name=name, graphs=graphs)
    return node, replaced


def _slot(merge: Node, side: Side, guards: Guards) -> int:
    return 0 if side in guards.of(merge.inputs[0]) else 1


def _collect(merges: Sequence[Node], side: Side, guards: Guards, region: Region) -> Part:
    def opener(node: Node) -> Value | None:
        return node.inputs[0] if node.op in SWITCHES and predicate_of(node) is side.predicate else None

    results = [merge.inputs[_slot(merge, side, guards)] for merge in merges]
    awaited = [before for merge in merges for before in merge.after]
    region.leaders.update((before, None) for before in awaited if not guards.of_node(before))
    part = region.collect(results, opener, [before for before in awaited if side in guards.of_node(before)])
    for node, stands_for in part.members.items():
        for value in node.inputs if stands_for is None else ():
            if opener(value.node) and value.index != side.holds:
                raise Decline(f"'{node.name}' reads both sides of the condition '{side.predicate.label}'")
    return part
