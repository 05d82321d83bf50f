"""Branches: taken at once if the condition is constant, and computed both ways where the target has none."""

from __future__ import annotations

from surgery.ext import Builder, Decline, Effect, Node, Phase, Reason, RuleBuilder, Value, rule

from ..order import Loops, Simplify, Tier
from ..simplify.integers import truth


@rule("dead-branches", "if", quantized=True, phase=Phase.SIMPLIFY, priority=Simplify.SHORTCUTS)
def take_constant_branch(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Replace an If whose condition is constant by the branch that it takes."""
    outcome = truth(node.inputs[0])
    return None if outcome is None else b.inline(node.graphs[0 if outcome else 1], node.inputs[1:])


def select(b: Builder, condition: Value, then: Value, otherwise: Value) -> Value:
    """One of two values of the same shape, by a condition with one element."""
    if then is otherwise:
        return then
    if "list" in (then.dtype, otherwise.dtype):
        return b.op("tf.TensorListSelect", condition, then, otherwise)
    if then.shape != otherwise.shape or then.shape is None:
        raise Decline(
            f"its result is {then.type} or {otherwise.type} depending on the data, so it cannot become a Select"
        )
    return b.op(
        "tf.SelectV2", b.reshape(condition, ()) if then.rank == 0 or condition.rank != 1 else condition, then, otherwise
    )


@rule("if-to-select", "if", quantized=True, priority=Tier.UNROLLING)
def if_to_select(node: Node, b: RuleBuilder) -> list[Value]:
    """Compute both branches of an If, and select between their results."""
    if node.total_effect == Effect.WRITES:
        raise Decline(
            Reason(
                "a branch writes state, so both cannot be run; --passes state-to-io makes the state explicit",
                "--passes",
            )
        )
    then, otherwise = (b.inline(branch, node.inputs[1:]) for branch in node.graphs)
    return [select(b, node.inputs[0], first, second) for first, second in zip(then, otherwise)]


@rule("if-to-select", "if", quantized=True, phase=Phase.LOOPS, priority=Loops.UNROLLING)
def if_to_select_early(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Before legalization, so that what comes out of the branches is simplified with the rest."""
    return None if b.target.has("if") else if_to_select.function(node, b)  # type: ignore[return-value]
