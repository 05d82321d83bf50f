"""Hub ops under the older or newer names that a TensorFlow build has."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from surgery.ext import INTEGERS, Node, Rule, RuleBuilder, Value, rule, spellings_of

from ..order import Tier

Respelling = Callable[[Node, RuleBuilder], list[Value] | None]

# Attributes that only tell a compiler what a node is for.
_HINTS = ("grad_a", "grad_b", "grad_x", "grad_y")


def _spelling(*ops: str) -> Callable[[Respelling], Rule]:
    """A rule that is tried first, and on a .pb only."""

    def make(function: Respelling) -> Rule:
        def apply(node: Node, b: RuleBuilder) -> list[Value] | None:
            return function(node, b) if b.target.dialect == "tf" else None

        apply.__doc__ = "Give a TensorFlow op the name and attributes that it has in the target's release."
        return rule("target-spelling", *ops, priority=Tier.SPELLING)(apply)

    return make


@_spelling("tf.Add", "tf.RealDiv", "tf.TruncateDiv", "tf.Round")
def rename(node: Node, b: RuleBuilder) -> list[Value] | None:
    (other,) = spellings_of(node.op, "tf")
    if other == "tf.Div" and (node.op == "tf.TruncateDiv") != (node.output.dtype in INTEGERS):
        return None  # Div truncates integers, and only those
    return b.like(node, other, *node.inputs) if b.target.has(other) else None


@_spelling("tf.Reciprocal")
def divide_one(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Div is in every release. Inv is refused by the ones between the two."""
    return b.like(node, "tf.Div", b.const(1, node.output.dtype), node.inputs[0]) if b.target.has("tf.Div") else None


@_spelling("tf.ConcatV2")
def axis_first(node: Node, b: RuleBuilder) -> list[Value] | None:
    *parts, axis = node.inputs
    if not b.target.has("tf.Concat") or axis.const is None:
        return None
    position = node["axis"] if node["axis"] >= 0 else node["axis"] + node.output.static_rank()
    return b.like(node, "tf.Concat", position, *parts)


@_spelling("tf.GatherV2")
def gather_rows(node: Node, b: RuleBuilder) -> list[Value] | None:
    is_plain = node.get("axis") == 0 and not node["batch_dims"]
    return b.like(node, "tf.Gather", *node.inputs[:2]) if is_plain and b.target.has("tf.Gather") else None


@_spelling("tf.ReverseV2")
def flag_each_axis(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not b.target.has("tf.Reverse"):
        return None
    flags = np.zeros(node.output.static_rank(), bool)
    flags[node["axis"]] = True
    return b.like(node, "tf.Reverse", node.inputs[0], flags)


@_spelling("tf.BatchMatMulV2")
def without_broadcasting(node: Node, b: RuleBuilder) -> list[Value] | None:
    x, y = (value.shape for value in node.inputs)
    is_aligned = node.source[0] == "tf.BatchMatMul" or (x is not None and y is not None and x[:-2] == y[:-2])
    name = "tf.BatchMatMul" if is_aligned and b.target.has("tf.BatchMatMul") else "tf.BatchMatMulV3"
    if not b.target.has(name):
        return None
    return b.like(node, name, *node.inputs, adj_x=node["adj_x"], adj_y=node["adj_y"])


@_spelling("tf.MatMul", "tf.BatchMatMulV2")
def drop_hints(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not any(node.attrs.get(hint) for hint in _HINTS):
        return None
    return b.like(node, node.op, *node.inputs, **{key: item for key, item in node.attrs.items() if key not in _HINTS})
