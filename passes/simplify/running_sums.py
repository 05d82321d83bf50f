"""Running sums that have nothing to add up."""

from __future__ import annotations

from surgery.ext import Node, Phase, RuleBuilder, Value, rule


@rule("fold-constants", "tf.Cumsum", phase=Phase.SIMPLIFY)
def fold_empty_sum(node: Node, b: RuleBuilder) -> Value | None:
    """An exclusive sum along an axis of size 1 is zero. ONNX Runtime 1.10 fails on it, or gives other numbers."""
    x, axis = node.inputs
    if node["exclusive"] and x.shape and axis.const is not None and x.shape[axis.const.item()] == 1:
        return b.op("tf.ZerosLike", x)
    return None
