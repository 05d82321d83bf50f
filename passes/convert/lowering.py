"""The general ways out for an op that a target lacks: its counterpart, its definition, or its constant result."""

from __future__ import annotations

from surgery.ext import Decline, Node, Phase, Role, Rule, RuleBuilder, Value, expand, rule

from ..order import Simplify, Structure, Tier
from .onnx_nodes import is_lowered, writes_onnx


@rule("respell", "*", quantized=True, phase=Phase.STRUCTURE, priority=Structure.HUB_NAMES, role=Role.RESPELLS)
def respell(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give an op the hub's name for it, so that each repair is written once."""
    spec = node.spec
    if spec is None or not (spec.respelling(node) if callable(spec.respelling) else spec.respelling):
        return None
    named = (item for item in b.context.passes if item.name in b.context.requested) if b.context.requested else ()
    if any(isinstance(item, Rule) and item.name != "respell" and node.op in item.ops for item in named):
        return None  # the user's rule is waiting for this very spelling
    return expand(node, b)


@rule("replace-inv", "tf.Inv", phase=Phase.STRUCTURE, priority=Structure.OLD_FORMS)
def replace_inv(node: Node, b: RuleBuilder) -> Value:
    """Fold Inv, which old mobile builds lack and later releases forbid, or divide 1 by its operand."""
    return b.op("tf.RealDiv", 1, node.inputs[0])


@rule("flex-to-builtin", "tf.*", "nn.*", quantized=True, priority=Tier.BUILTIN, role=Role.LOWERS)
def flex_to_builtin(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Turn a TensorFlow op, or the Flex op that wraps one, into TFLite builtins."""
    return None if writes_onnx(b.context) else b.lower(node)


@rule("decompose", "*", quantized=True, priority=Tier.DEFINITION, undoes="flex-to-builtin", role=Role.EXPANDS)
def decompose(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Spell an op out by its definition in simpler ops."""
    spec = node.spec
    if is_lowered(node) and writes_onnx(b.context):
        return None  # it was lowered from the very ops that define it
    return expand(node, b) if spec and spec.definition else None


@rule("decompose", "nn.*", phase=Phase.SIMPLIFY, priority=Simplify.CONVERSION)
def decompose_early(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Spell an op out by its definition in simpler ops.

    If the target is sure to need that, it is done early, so that transposes can cancel through the parts.
    """
    return None if b.has(node.op) and b.lower(node) else expand(node, b)


@rule("precompute", "*", quantized=True, priority=Tier.PRECOMPUTING)
def precompute(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Store the result of an op that the target lacks and whose operands are constant, however large it is."""
    if not node.inputs or any(value.const is None and not value.is_absent for value in node.inputs):
        return None
    limits = b.context.limits
    size = sum(value.type.nbytes or 0 for value in node.outputs)
    if size > limits.folded_bytes:
        raise Decline(limits.describe("folded_bytes").after(f"its result would be a constant of {size:,} bytes; "))
    return b.fold(node, limits.folded_bytes)
