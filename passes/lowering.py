"""The general ways out for an op that a target lacks: its counterpart, its definition, or its constant result."""

from __future__ import annotations

from collections.abc import Sequence

from surgery.errors import Decline
from surgery.ir import Node, Value, constant_results
from surgery.ops.declare import expand
from surgery.rewrite import Phase, Rule, RuleBuilder, rule


@rule("respell", "*", quantized=True, phase=Phase.STRUCTURE, priority=50)
def respell(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give an op the hub's name for it, so that each repair is written once."""
    spec = node.spec
    if spec is None or not (spec.respelling(node) if callable(spec.respelling) else spec.respelling):
        return None
    named = (item for item in b.context.passes if item.name in b.context.requested) if b.context.requested else ()
    if any(isinstance(item, Rule) and item.name != "respell" and node.op in item.ops for item in named):
        return None  # the user's rule is waiting for this very spelling
    return expand(node, b)


@rule("replace-inv", "tf.Inv", phase=Phase.STRUCTURE, priority=40)
def replace_inv(node: Node, b: RuleBuilder) -> Value:
    """Fold Inv, which old mobile builds lack and later releases forbid, or divide 1 by its operand."""
    return b.op("tf.RealDiv", 1, node.inputs[0])


@rule("flex-to-builtin", "tf.*", quantized=True, priority=-10)
def flex_to_builtin(node: Node, b: RuleBuilder) -> Value | Sequence[Value] | None:
    """Turn a TensorFlow op, or the Flex op that wraps one, into TFLite builtins."""
    if b.target.format != "tflite":
        return None
    from surgery.dialects.tflite import lower

    return lower(node, b)


@rule("decompose", "*", quantized=True, priority=10, undoes="flex-to-builtin")
def decompose(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Spell an op out by its definition in simpler ops."""
    spec = node.spec
    return expand(node, b) if spec and spec.definition else None


@rule("precompute", "*", quantized=True, priority=30)
def precompute(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Store the result of an op that the target lacks and whose operands are constant, however large it is."""
    if not node.inputs or any(value.const is None and not value.is_absent for value in node.inputs):
        return None
    limits = b.context.limits
    size = sum(value.type.nbytes or 0 for value in node.outputs)
    if size > limits.folded_bytes:
        raise Decline(f"its result would be a constant of {size:,} bytes; {limits.describe('folded_bytes')}")
    arrays = constant_results(node, limits.folded_bytes)
    return None if arrays is None else [b.const(array, value.type) for array, value in zip(arrays, node.outputs)]
