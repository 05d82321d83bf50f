"""Moves whole regions of a graph to another layout, in the hub's ops or in ONNX's.

A region is a connected group of ops that work in any layout. It is moved if that leaves fewer transposes around it.
Each move lowers their number, so this ends, and it never makes a graph worse.

An `Order` is a Transpose's operand: axis `i` of the new layout is axis `order[i]` of the old.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surgery.ext import Context, Graph, Node, RuleBuilder, Shape, Value, replace

Order = tuple[int, ...]
Region = dict[Node, list[int]]  # the members, with the operands that are in the region's layout

_COPY_COST = 1000  # of a Transpose that moves data, against 1 for one that is only a Reshape


class Vocabulary(NamedTuple):
    """What must be known of one set of ops. transposes_ops.py describes each function."""

    order_of: Callable[[Node], Order | None]
    transposed: Callable[[RuleBuilder, Value, Order], Value]
    laid_out_slots: Callable[[Node], list[int]]
    is_last_axis_op: Callable[[Node], bool]
    absorbs: Callable[[Node, Order], bool]
    rebuilt: Callable[[Node, RuleBuilder, Order, Mapping[int, Value]], list[Value]]


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def composed(first: Order, second: Order) -> Order:
    return tuple(first[axis] for axis in second)


def is_identity(order: Sequence[int]) -> bool:
    return list(order) == sorted(order)


def is_reshape(shape: Shape, order: Order) -> bool:
    """Whether a Transpose moves only axes of size one, and so no data."""
    return is_identity([axis for axis in order if shape[axis] != 1]) and shape.count(None) < 2 and 0 not in shape


def _cost(shape: Shape | None, order: Order) -> int:
    aligned = (1,) * (len(order) - len(shape or ())) + (shape or ())
    return 0 if is_identity(order) else 1 if is_reshape(aligned, order) else _COPY_COST


def _entering(region: Region) -> list[Value]:
    values = (node.inputs[slot] for node, slots in region.items() for slot in slots)
    return list(dict.fromkeys(value for value in values if value.node not in region and value.const is None))


def _outside_users(value: Value, region: Region) -> list[Node]:
    return list(dict.fromkeys(user for user, slot in value.uses if slot not in region.get(user, ())))


def _results(region: Region) -> Iterator[Value]:
    return (value for node in region for value in node.outputs)


class Regions:
    def __init__(self, ops: Vocabulary, context: Context) -> None:
        self._ops, self._context, self._order_of = ops, context, ops.order_of

    def improve(self, graph: Graph) -> None:
        """Move each region beside a Transpose, where that pays."""
        positions = {node: position for position, node in enumerate(graph.ordered())}
        visited: set[Node] = set()
        for node in positions:
            if node.graph is not graph or not self._order_of(node):
                continue
            for seed in [node.inputs[0].node, *(user for user, _ in node.output.uses)]:
                if seed in visited or seed not in positions or seed.graph is not graph or not self._slots(seed):
                    continue
                found = self._region(seed)
                visited.update(found)
                if found.keys() <= positions.keys():  # else a move has just changed it, and it waits for the next round
                    self._improve({member: found[member] for member in sorted(found, key=positions.__getitem__)})

    def _slots(self, node: Node) -> list[int]:
        return [0] if self._ops.is_last_axis_op(node) else self._ops.laid_out_slots(node)

    def _region(self, seed: Node) -> Region:
        region, pending, crossed = {seed: self._slots(seed)}, [seed], set[Value]()
        while pending:
            node = pending.pop()
            for value in (*(node.inputs[slot] for slot in region[node]), *node.outputs):
                if value in crossed or value.const is not None or value.rank != seed.output.rank:
                    continue
                crossed.add(value)
                for other, slot in [(value.node, None), *value.uses]:
                    slots = [] if other in region else self._slots(other)
                    if slots and other.output.rank == value.rank and (slot is None or slot in slots):
                        region[other] = slots
                        pending.append(other)
        return region

    def _improve(self, region: Region) -> None:
        rank = next(iter(region)).output.rank
        undoing = [inverse(order) for value in _entering(region) if (order := self._order_of(value.node))]
        following = [order for value in _results(region) for user, _ in value.uses if (order := self._order_of(user))]
        orders = [order for order in dict.fromkeys(undoing + following) if len(order) == rank]
        parts = ((part, order) for order in orders for part in (region, self._core(region, order)))
        moves = [move for move in parts if self._can_move(*move)]
        savings = [self._saving(*move) for move in moves]
        if savings and max(savings) > 0:
            self.move(*moves[savings.index(max(savings))])

    def _core(self, region: Region, order: Order) -> Region:
        """The members on a path from a Transpose that the move cancels to another."""

        def reached(nodes: Iterable[Node], neighbours: Callable[[Node], list[Node]], wanted: Order) -> set[Node]:
            found: set[Node] = set()
            for node in nodes:
                if any(other in found or self._order_of(other) == wanted for other in neighbours(node)):
                    found.add(node)
            return found

        below = reached(region, lambda node: [value.node for value in node.inputs], inverse(order))
        above = reached(reversed(region), lambda node: [user for v in node.outputs for user, _ in v.uses], order)
        return {node: slots for node, slots in region.items() if node in below and node in above}

    def _can_move(self, region: Region, order: Order) -> bool:
        if order[-1] != len(order) - 1 and any(map(self._ops.is_last_axis_op, region)):
            return False
        # A Transpose that both leaves the region and enters it again would be counted twice.
        return not any(self._order_of(x.node) and x.node.inputs[0].node in region for x in _entering(region))

    def _saving(self, region: Region, order: Order) -> int:
        saving, back = 0, inverse(order)
        for value in _entering(region):
            earlier = self._order_of(value.node) if value.rank == len(order) else None
            if earlier is None:
                saving -= _cost(value.shape, order)
                continue
            origin = value.node.inputs[0].shape
            saving -= _cost(origin, composed(earlier, order))
            if not value.is_output and not _outside_users(value, region):
                saving += _cost(origin, earlier)
        for value in _results(region):
            moved = tuple((value.shape or ())[axis] for axis in order)
            is_needed = value.is_output
            for user in _outside_users(value, region):
                if later := self._order_of(user):
                    saving += _cost(value.shape, later) - _cost(moved, composed(back, later))
                else:
                    is_needed = is_needed or not self._ops.absorbs(user, order)
            saving -= _cost(moved, back) if is_needed else 0
        return saving

    def move(self, region: Region, order: Order) -> None:
        """Wrap each member in transposes, first to last. Those between members cancel as they are built."""
        readers = [user for value in _results(region) for user in _outside_users(value, region)]
        converted: dict[Value, Value] = {}
        for node, slots in region.items():
            b = RuleBuilder(self._context)
            for value in (node.inputs[slot] for slot in slots):
                if value not in converted or converted[value].node.graph is None:
                    converted[value] = self._as_operand(b, value, order)
            results = self._ops.rebuilt(node, b, order, {slot: converted[node.inputs[slot]] for slot in slots})
            replace(node, b, [self._ops.transposed(b, value, inverse(order)) for value in results])
        for node in dict.fromkeys(readers):
            if node.graph is not None and (later := self._order_of(node)):
                b = RuleBuilder(self._context)
                replace(node, b, self._ops.transposed(b, node.inputs[0], later))

    def _as_operand(self, b: RuleBuilder, x: Value, order: Order) -> Value:
        """A constant that was broadcast keeps as low a rank as it can, so that one per channel stays a vector."""
        moved = self._ops.transposed(b, x, order)
        if x.const is None or x.rank == len(order):
            return moved
        shape = moved.static_shape()
        return b.reshape(moved, shape[int(np.argmax([size != 1 for size in shape[:-1]] + [True])) :])
