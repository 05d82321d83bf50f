"""Keeps a loop a loop on a target that cannot write at a run-time position. Each unrolled op would cost RAM."""

from __future__ import annotations

from collections.abc import Iterator

from surgery.ext import Array, Builder, Graph, Node, RuleBuilder, Value, evaluate, rule

from ..control.unroll import most_steps
from ..order import Tier

_UPDATE = "tf.XlaDynamicUpdateSlice"


@rule("dense-lists", "while", quantized=True, priority=Tier.DETOUR)
def shift_rows_in(node: Node, b: RuleBuilder) -> list[Value] | None:
    """A loop that writes every row of a tensor in turn may as well push each new row in at the end.

    while(DynamicUpdateSlice(table, row, i))   =>   while(Concat(Slice(table, 1:), row))
    """
    steps, is_exact = most_steps(node)
    loop = node.clone(node.inputs)
    body = loop.graphs[1]
    updates = [update for place in range(len(node.inputs)) if (update := _sole_update(loop, place, steps))]
    shifted = [update for update in updates if is_exact and _shift(loop, body, update)]
    return b.copy(loop, loop.inputs) if shifted else None


def _sole_update(loop: Node, place: int, steps: float) -> Node | None:
    """The node that writes one row of a loop value with a row for each step, if nothing else looks at that value."""
    condition, body = loop.graphs
    table, result = body.inputs[place], body.outputs[place]
    update = result.node
    if update.op != _UPDATE or update.inputs[0] is not table or table.uses != [(update, 0)] or table.is_output:
        return None
    if result.uses or body.outputs.count(result) > 1 or condition.inputs[place].is_used or not table.type.is_static:
        return None
    shape = table.static_shape()
    return update if shape[:1] == (steps,) and update.inputs[1].shape == (1, *shape[1:]) else None


def _shift(loop: Node, body: Graph, update: Node) -> bool:
    """Rewrite an update whose rows go up from the first or down from the last. Returns whether they do."""
    table, row, start = update.inputs
    length, *rest = table.static_shape()
    rows = [None if at is None else int(at.flat[0]) for at in _each_step(loop, start, length)]
    rising = rows == list(range(length))
    if not rising and rows[::-1] != list(range(length)):
        return False
    b = Builder()
    kept = b.op("tf.Slice", table, [int(rising)] + [0] * len(rest), [length - 1, *rest])
    joined = b.op("tf.ConcatV2", *([kept, row] if rising else [row, kept]), 0)
    for new in b.nodes:
        new.name, new.source = f"{update.name}/{new.op.rpartition('.')[2]}", update.source
    b.add_to(body)
    body.replace_uses(update.output, joined)
    body.remove_if_unused([update])
    return True


def _each_step(loop: Node, wanted: Value, steps: int) -> Iterator[Array | None]:
    """What an integer of the body is in each step; None if it does not follow from constants."""
    body = loop.graphs[1]
    integers = [node for node in body.ordered() if node.outputs and node.output.dtype in ("int32", "int64")]
    carried = [value.const for value in loop.inputs]
    for _ in range(steps):
        known = dict(zip(body.inputs, carried))
        for node in integers:
            operands = [known.get(value, value.const) for value in node.inputs]
            if operands and all(operand is not None for operand in operands):
                known.update(zip(node.outputs, evaluate(node, operands) or ()))
        yield known.get(wanted, wanted.const)
        carried = [known.get(value, value.const) for value in body.outputs]
