"""ONNX's activations that the hub spells out, and that TFLite has as one builtin."""

from __future__ import annotations

from surgery.ir import Node, Value
from surgery.rewrite import Phase, RuleBuilder, rule

from .algebra import is_all


def _wants(node: Node, b: RuleBuilder, source: str, builtin: str) -> bool:
    return node.source[0] == source and node.output.dtype == "float32" and b.target.has(builtin)


def _operands(value: Value, op: str) -> tuple[Value, ...]:
    return value.node.inputs if value.node.op == op else ()


@rule("raise-onnx", "tf.Add", phase=Phase.FUSE, priority=10)
def restore_prelu(node: Node, b: RuleBuilder) -> Value | None:
    """Only now, because the transposes had to pass through its parts first."""
    if not _wants(node, b, "onnx.PRelu", "tfl.PRELU"):
        return None
    match _operands(node.inputs[0], "tf.Relu"), _operands(node.inputs[1], "tf.Mul"):
        case (x,), (negative, slope) if slope.const is not None and x.shape == node.output.shape:
            clipped = _operands(negative, "tf.Minimum")
            if clipped and clipped[0] is x and is_all(clipped[1], 0) and slope.rank:
                return b.like(node, "tfl.PRELU", x, slope)[0]
    return None


@rule("raise-onnx", "tf.Mul", phase=Phase.FUSE, priority=10)
def restore_hard_swish(node: Node, b: RuleBuilder) -> Value | None:
    if not _wants(node, b, "onnx.HardSwish", "tfl.HARD_SWISH") or not is_all(node.inputs[1], 1 / 6):
        return None
    match _operands(node.inputs[0], "tf.Mul"):
        case (x, gate) if gate.node.op == "tf.Relu6":
            shifted = _operands(gate.node.inputs[0], "tf.Add")
            if shifted and shifted[0] is x and is_all(shifted[1], 3):
                return b.like(node, "tfl.HARD_SWISH", x)[0]
    return None
