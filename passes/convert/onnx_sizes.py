"""ONNX does its arithmetic on sizes in int64, which small runtimes lack. The hub's sizes are int32."""

from __future__ import annotations

import numpy as np

from surgery.ext import Node, Phase, RuleBuilder, Value, rule

from ..order import Simplify

# These give the same numbers in either width. Arithmetic does only if it cannot overflow.
_EXACT = (
    "tf.Cast", "tf.Maximum", "tf.Minimum", "tf.Max", "tf.Min", "tf.Range", "tf.FloorMod", "tf.Mod", "tf.Equal",
    "tf.NotEqual", "tf.Less", "tf.LessEqual", "tf.Greater", "tf.GreaterEqual",
)  # fmt: skip
_ARITHMETIC = ("tf.Add", "tf.Sub", "tf.Mul", "tf.Neg", "tf.Abs", "tf.Prod", "tf.FloorDiv", "tf.TruncateDiv")
_LARGEST_FACTOR = 1 << 16
_LONGEST_DERIVATION = 200


def _is_exact(node: Node) -> bool:
    return node.op in _EXACT or (node.spec is not None and node.spec.moves_data)


def _narrow_source(value: Value) -> Value | None:
    node = value.node
    return node.inputs[0] if node.op == "tf.Cast" and node.inputs[0].dtype == "int32" else None


def _fits(value: Value, bound: int) -> bool:
    return value.const is not None and bool(((-bound <= value.const) & (value.const <= bound)).all())


def _is_size(value: Value) -> bool:
    """Whether a value is worked out from nothing but tensors' sizes and small constants."""
    seen, pending = {value}, [value]
    while pending and len(seen) < _LONGEST_DERIVATION:
        value = pending.pop()
        node = value.node
        if node.op in ("tf.Shape", "tf.Size") or _fits(value, _LARGEST_FACTOR):
            continue
        if not (_is_exact(node) or node.op in _ARITHMETIC):
            return False
        fresh = set(node.data_inputs()) - seen
        seen |= fresh
        pending += fresh
    return not pending


@rule("raise-onnx", "tf.*", phase=Phase.SIMPLIFY, priority=Simplify.CONVERSION)
def narrow_sizes(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Move a widening cast past the op that reads it. It vanishes on meeting a reader that wants int32."""
    if b.context.model.dialect != "onnx" or not (_is_exact(node) or node.op in _ARITHMETIC):
        return None
    data = node.data_inputs()
    sources = {value: _narrow_source(value) for value in data if value.dtype == "int64"}
    if not any(sources.values()) or not all(sources.get(v) or _fits(v, np.iinfo(np.int32).max) for v in data):
        return None
    if not _is_exact(node) and not all(map(_is_size, data)):
        return None
    operands = [sources[value] or b.cast(value, "int32") if value in sources else value for value in node.inputs]
    if node.op == "tf.Cast":
        return [b.cast(operands[0], node.output.dtype)]
    return [b.cast(new, old.dtype) for new, old in zip(b.copy(node, operands), node.outputs)]
