"""Spells a loop out step by step. The steps share their weights.

A loop whose length depends on the data is unrolled to the most steps that it can take, and each step's results are
selected by whether it would have run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from surgery.ext import (
    CONST,
    Builder,
    Context,
    Decline,
    Effect,
    Graph,
    Node,
    Phase,
    Reason,
    Role,
    RuleBuilder,
    Value,
    rule,
    simplified,
)

from ..order import Loops, Tier
from ..simplify.integers import as_less, bounds, conjuncts, trace, truth
from .branches import select
from .carried import is_invariant

# A loop this small costs more as two subgraphs than as plain steps.
_SMALL_NODES = 24
# A bound that the body works out shows only by going on. This far, and the loop is taken to have none.
_UNBOUNDED_STEPS = 256


@rule("unroll", "while", quantized=True, phase=Phase.LOOPS, priority=Loops.UNROLLING, role=Role.TRADES_MEMORY)
def unroll_early(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Spell a loop out with shared weights, where the target has no loops or the loop is very short."""
    if b.target.has("while") and "unroll" not in b.context.requested:
        steps, is_exact = most_steps(node)
        is_short = is_exact and (steps <= 1 or steps * node.graphs[1].node_count <= _SMALL_NODES)
        if not (is_short and b.context.cleanup) and not _collects_unequal_items(node, b):
            return None
    return _unrolled(node, b, b.context)


def _collects_unequal_items(loop: Node, b: RuleBuilder) -> bool:
    """Such a list fits no one tensor. Once the loop is unrolled, its items are tensors of their own."""
    for value in (value for value in loop.outputs if value.dtype == "list"):
        item = value.type.element
        is_joined = any(
            user.op.startswith("tf.TensorListConcat") and b.target.objection(user) for user, _ in value.uses
        )
        if is_joined and not (item and item.shape and item.shape[0]):
            return True
    return False


@rule("unroll", "while", quantized=True, priority=Tier.UNROLLING)
def unroll_late(node: Node, b: RuleBuilder) -> list[Value]:
    """For a loop that legalization itself built, or whose contents the target cannot run as a loop."""
    return simplified(node, b, lambda twin, inner: _unrolled(twin, inner, b.context))


def most_steps(loop: Node) -> tuple[float, bool]:
    """A bound on the number of steps, from the counters that the condition compares, and whether it is exact."""
    condition, body = loop.graphs
    limits: list[float] = []
    is_exact = True
    for part in conjuncts(condition.outputs[0]):
        less = as_less(part)
        sides = [_progress(loop, condition, body, side) for side in less[:2]] if less else [None]
        if less is None or sides[0] is None or sides[1] is None or sides[0][2] <= sides[1][2]:
            is_exact = False
            continue
        (small_low, small_high, rise), (large_low, large_high, fall) = sides[0], sides[1]
        gap = large_high + less[2] - small_low
        limits.append(max(0, math.ceil(gap / (rise - fall))) if math.isfinite(gap) else math.inf)
        is_exact &= small_low == small_high and large_low == large_high
    return min(limits, default=math.inf), is_exact and bool(limits)


def _progress(loop: Node, condition: Graph, body: Graph, side: Value) -> tuple[float, float, int] | None:
    """One side of a comparison: its least and greatest value at the start, and what each step adds to it."""
    element = trace(side)
    if element.source is None:
        return element.offset, element.offset, 0
    if element.is_size or element.source not in condition.inputs or element.source.type.size != 1:
        return None
    position = condition.inputs.index(element.source)
    following = trace(body.outputs[position])
    if following.source is not body.inputs[position] or following.is_size:
        return None
    low, high = bounds(loop.inputs[position])
    return low + element.offset, high + element.offset, following.offset


def _unrolled(loop: Node, b: Builder, context: Context) -> list[Value]:
    condition, body = loop.graphs
    (most, is_exact), limits = most_steps(loop), context.limits
    size = sum(node.op != CONST for node in body.walk())
    if most * size > limits.unrolled_nodes:
        if is_exact:
            raise Decline(
                limits.describe("unrolled_nodes").after(f"its {most:,} steps would be {most * size:,} nodes; ")
            )
        most = math.inf  # such a bound is only a safeguard; another condition may end the loop long before
    # `values` feed the next step. A counter stays constant there, while its result is selected like any other.
    values, results = list(loop.inputs), list(loop.inputs)
    running: Value | None = None
    step = 0
    while step < most:
        (goes_on,) = b.inline(condition, values)
        outcome = truth(goes_on)
        if outcome is False:
            break
        first = len(b.nodes)
        stepped = [_decided(b, value) for value in b.inline(body, values)]
        if outcome is None:
            _check_speculation(loop, most, step, b.nodes[first:])
            running = goes_on if running is None else b.op("tf.LogicalAnd", running, goes_on)
        if running is not None and any(_reads_past_end(node) for node in b.nodes[first:]):
            break
        _name_step(b.nodes[first:], step)
        if running is None:
            values = results = stepped
        else:
            results = [
                old if is_invariant(loop, position) else select(b, running, new, old)
                for position, (new, old) in enumerate(zip(stepped, results))
            ]
            values = [new if new.const is not None else result for new, result in zip(stepped, results)]
        step += 1
        if step * size > limits.unrolled_nodes:
            raise Decline(limits.describe("unrolled_nodes").after(f"it has not ended after {step:,} steps; "))
    return results


def _decided(b: Builder, value: Value) -> Value:
    """An ONNX loop tests at the end of a step, and carries the outcome to the next."""
    is_flag = value.dtype == "bool" and value.type.size == 1 and value.const is None
    outcome = truth(value) if is_flag else None
    return value if outcome is None else b.const(np.broadcast_to(outcome, value.static_shape()))


def _check_speculation(loop: Node, most: float, step: int, nodes: Sequence[Node]) -> None:
    if loop.total_effect == Effect.WRITES:
        raise Decline(
            Reason(
                "its length depends on the data and it writes state; --passes state-to-io makes that explicit",
                "--passes",
            )
        )
    if step == _UNBOUNDED_STEPS and not math.isfinite(most) and all(_read_position(node) is None for node in nodes):
        advice = Reason("if it follows from an input's size or value, fix that with --shape or --set", "--shape")
        raise Decline(
            advice.after("its number of steps depends on the inputs and has no bound, so it cannot be unrolled; ")
        )


def _read_position(node: Node) -> tuple[int, int] | None:
    """The constant position at which a node reads a sequence of known length, and that length."""
    if node.op == "tf.TensorListGetItem" or (node.op == "tf.GatherV2" and node.get("axis") == 0):
        sequence, index = node.inputs[:2]
        if index.const is not None and index.const.size == 1 and sequence.shape and sequence.shape[0] is not None:
            return index.const.item(), sequence.shape[0]
    return None


def _reads_past_end(node: Node) -> bool:
    """A step that would do this fails in the original, so no valid input gets that far."""
    read = _read_position(node)
    return read is not None and not 0 <= read[0] < read[1]


def _name_step(nodes: Sequence[Node], step: int) -> None:
    for node in nodes:
        if node.op != CONST and node.name:
            node.name = f"{node.name}_{step}"
            for value in node.outputs:
                value.name, value.origin = "", None
