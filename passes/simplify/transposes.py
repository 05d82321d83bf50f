"""Transposes cancel across the ops between them.

A region is a connected group of ops that work in any layout. It is moved to another layout if that leaves fewer
transposes around it. Each move lowers their number, so the pass ends, and it never makes a graph worse.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from surgery.ext import (
    Builder,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    Quirk,
    RuleBuilder,
    Runs,
    Shape,
    Value,
    graph_pass,
    replace,
    rule,
)

from ..order import Fuse, Simplify
from .transposes_ops import (
    ABSORBING,
    Order,
    absorbs,
    composed,
    inverse,
    is_identity,
    is_last_axis_op,
    is_reshape,
    laid_out_slots,
    order_of,
    rebuilt,
)  # fmt: skip

NAME = "cancel-transposes"
_COPY_COST = 1000  # of a Transpose that moves data, against 1 for one that is only a Reshape

Region = dict[Node, list[int]]  # the members, with the operands that are in the region's layout


def _transposed(b: Builder, x: Value, order: Order) -> Value:
    """`x` in another layout, broadcast to its rank, with no Transpose on top of another."""
    missing = len(order) - x.static_rank()
    if x.const is not None and not x.type.quant:
        array = x.const.reshape((1,) * missing + x.const.shape).transpose(order)
        return b.const(array, x.dtype)
    if not missing and (earlier := order_of(x.node)):
        x, order = x.node.inputs[0], composed(earlier, order)
    for _ in range(missing):
        x = b.op("tf.ExpandDims", x, 0)
    return x if is_identity(order) else b.op("tf.Transpose", x, list(order))


def _as_operand(b: Builder, x: Value, order: Order) -> Value:
    """A constant that was broadcast keeps as low a rank as it can, so that one per channel stays a vector."""
    moved = _transposed(b, x, order)
    if x.const is None or x.rank == len(order):
        return moved
    shape = moved.static_shape()
    return b.reshape(moved, shape[int(np.argmax([size != 1 for size in shape[:-1]] + [True])) :])


@rule(NAME, "tf.Transpose", quantized=True, phase=Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.CONVERSION)
def merge_transposes(node: Node, b: RuleBuilder) -> Value | None:
    """Cancel transposes against each other, across the ops that work in any layout."""
    order, x = order_of(node), node.inputs[0]
    return _transposed(b, x, order) if order and (is_identity(order) or order_of(x.node)) else None


@rule(NAME, *ABSORBING, phase=Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.CONVERSION)
def absorb_transpose(node: Node, b: RuleBuilder) -> list[Value] | None:
    transpose = node.inputs[0].node
    order = inverse(order_of(transpose) or ())
    return rebuilt(node, b, order, {0: transpose.inputs[0]}) if order and absorbs(node, order) else None


@rule(NAME, "tf.Reshape", phase=Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.CONVERSION)
def shuffle_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    """A channel shuffle splits one axis, swaps the parts and joins them. As a gather, it works in any layout.

    Reshape -> Transpose -> Reshape   =>   Gather
    """
    swap = node.inputs[0].node
    order, apart = order_of(swap), swap.inputs[0] if swap.inputs else None
    if b.context.model.dialect != "onnx" or not order or not apart or apart.node.op != "tf.Reshape":
        return None
    x, sizes = apart.node.inputs[0], apart.shape or ()
    if order != (0, 2, 1, *range(3, len(order))) or not x.shape or x.shape != node.output.shape or None in x.shape[1:]:
        return None
    if not sizes[1] or not sizes[2] or (sizes[1] * sizes[2], *sizes[3:]) != x.shape[1:] or len(x.shape) < 3:
        return None
    return b.op("tf.GatherV2", x, np.arange(x.shape[1] or 0, dtype=np.int32).reshape(sizes[1], sizes[2]).T.ravel(), 1)


@rule(NAME, "tf.Transpose", phase=Phase.FUSE, runs=Runs.CLEANUP, priority=Fuse.LEFT_TRANSPOSES)
def transpose_to_reshape(node: Node, b: RuleBuilder) -> Value | None:
    """Only once no more can cancel. A GraphDef's readers follow its layout by its transposes, so it keeps them."""
    order, x = order_of(node), node.inputs[0]
    if not order or not x.shape or not is_reshape(x.shape, order) or Quirk.LAYOUT_FROM_TRANSPOSES in b.target.quirks:
        return None
    return b.op("tf.Reshape", x, [x.shape[axis] or -1 for axis in order])


@graph_pass(NAME, Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.LAYOUTS)
def relayout_regions(model: Model, context: Context) -> None:
    """Transpose -> Relu -> Add -> Transpose back   =>   Relu -> Add"""
    for graph in list(model.all_graphs()):
        if any(node.op == "tf.Transpose" for node in graph.nodes):
            _relayout(graph, context)


def _relayout(graph: Graph, context: Context) -> None:
    positions = {node: position for position, node in enumerate(graph.ordered())}
    visited: set[Node] = set()
    for node in positions:
        if node.graph is not graph or not order_of(node):
            continue
        for seed in [node.inputs[0].node, *(user for user, _ in node.output.uses)]:
            if seed in visited or seed not in positions or seed.graph is not graph or not _slots(seed):
                continue
            found = _region(seed)
            visited.update(found)
            if found.keys() <= positions.keys():  # else a move has just changed it, and it waits for the next round
                _improve({member: found[member] for member in sorted(found, key=positions.__getitem__)}, context)


def _slots(node: Node) -> list[int]:
    return [0] if is_last_axis_op(node) else laid_out_slots(node)


def _region(seed: Node) -> Region:
    region, pending, crossed = {seed: _slots(seed)}, [seed], set[Value]()
    while pending:
        node = pending.pop()
        for value in (*(node.inputs[slot] for slot in region[node]), *node.outputs):
            if value in crossed or value.const is not None or value.rank != seed.output.rank:
                continue
            crossed.add(value)
            for other, slot in [(value.node, None), *value.uses]:
                slots = [] if other in region else _slots(other)
                if slots and other.output.rank == value.rank and (slot is None or slot in slots):
                    region[other] = slots
                    pending.append(other)
    return region


def _entering(region: Region) -> list[Value]:
    values = (node.inputs[slot] for node, slots in region.items() for slot in slots)
    return list(dict.fromkeys(value for value in values if value.node not in region and value.const is None))


def _outside_users(value: Value, region: Region) -> list[Node]:
    return list(dict.fromkeys(user for user, slot in value.uses if slot not in region.get(user, ())))


def _results(region: Region) -> Iterator[Value]:
    return (value for node in region for value in node.outputs)


def _improve(region: Region, context: Context) -> None:
    rank = next(iter(region)).output.rank
    undoing = [inverse(order) for value in _entering(region) if (order := order_of(value.node))]
    following = [order for value in _results(region) for user, _ in value.uses if (order := order_of(user))]
    orders = [order for order in dict.fromkeys(undoing + following) if len(order) == rank]
    moves = [(part, order) for order in orders for part in (region, _core(region, order)) if _can_move(part, order)]
    savings = [_saving(*move) for move in moves]
    if savings and max(savings) > 0:
        _move(*moves[savings.index(max(savings))], context)


def _core(region: Region, order: Order) -> Region:
    """The members on a path from a Transpose that the move cancels to another."""

    def reached(nodes: Iterable[Node], neighbours: Callable[[Node], list[Node]], wanted: Order) -> set[Node]:
        found: set[Node] = set()
        for node in nodes:
            if any(other in found or order_of(other) == wanted for other in neighbours(node)):
                found.add(node)
        return found

    below = reached(region, lambda node: [value.node for value in node.inputs], inverse(order))
    above = reached(reversed(region), lambda node: [user for value in node.outputs for user, _ in value.uses], order)
    return {node: slots for node, slots in region.items() if node in below and node in above}


def _can_move(region: Region, order: Order) -> bool:
    if order[-1] != len(order) - 1 and any(map(is_last_axis_op, region)):
        return False
    # A Transpose that both leaves the region and enters it again would be counted twice.
    return not any(order_of(value.node) and value.node.inputs[0].node in region for value in _entering(region))


def _cost(shape: Shape | None, order: Order) -> int:
    aligned = (1,) * (len(order) - len(shape or ())) + (shape or ())
    return 0 if is_identity(order) else 1 if is_reshape(aligned, order) else _COPY_COST


def _saving(region: Region, order: Order) -> int:
    saving, back = 0, inverse(order)
    for value in _entering(region):
        earlier = order_of(value.node) if value.rank == len(order) else None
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
            if later := order_of(user):
                saving += _cost(value.shape, later) - _cost(moved, composed(back, later))
            else:
                is_needed = is_needed or not absorbs(user, order)
        saving -= _cost(moved, back) if is_needed else 0
    return saving


def _move(region: Region, order: Order, context: Context) -> None:
    """Wrap each member in transposes, from the first to the last; those between members cancel as they are built."""
    readers = [user for value in _results(region) for user in _outside_users(value, region)]
    converted: dict[Value, Value] = {}
    for node, slots in region.items():
        b = RuleBuilder(context)
        for value in (node.inputs[slot] for slot in slots):
            if value not in converted or converted[value].node.graph is None:
                converted[value] = _as_operand(b, value, order)
        results = rebuilt(node, b, order, {slot: converted[node.inputs[slot]] for slot in slots})
        replace(node, b, [_transposed(b, value, inverse(order)) for value in results])
    for node in dict.fromkeys(readers):
        if node.graph is not None and (later := order_of(node)):
            b = RuleBuilder(context)
            replace(node, b, _transposed(b, node.inputs[0], later))
