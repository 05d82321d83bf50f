"""Keeps the side that a select does not take finite, for when the select becomes a product with 0 and 1.

Zero times an infinity or a NaN is NaN. So each op on a side that can overflow, or that has a domain, is given a
harmless operand wherever that side is not taken.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from surgery.ext import (
    FLOATS,
    Context,
    Decline,
    Legalizer,
    Model,
    Node,
    Phase,
    RuleBuilder,
    Value,
    expand,
    graph_pass,
    replace,
)

from ..training.vocabulary import tf_ops
from .broadcasting import broadcast_to
from .logic import select_to_arithmetic
from .views import spread

# For each such op, a harmless value for each operand. None leaves the operand alone.
_HARMLESS: dict[str, tuple[int | None, ...]] = {
    **dict.fromkeys(tf_ops("Log Sqrt Rsqrt Reciprocal Acosh"), (1,)),
    **dict.fromkeys(tf_ops("Exp Expm1 Sinh Cosh Square Log1p Asin Acos Atanh Sin Cos Tan"), (0,)),
    **dict.fromkeys(tf_ops("RealDiv FloorDiv TruncateDiv FloorMod Mod"), (None, 1)),
    **dict.fromkeys(tf_ops("Mul SquaredDifference"), (0, 0)),
    "tf.Pow": (1, 1),
}
_SELECTS = tf_ops("Select SelectV2")
_DEFINED_BY_SELECTS = tf_ops("MulNoNan Xdivy Xlogy Xlog1py")
_AT_MOST_ONE = tf_ops("Sigmoid Tanh Sign Erf Softsign Softmax")
_RESHAPES = tf_ops("Reshape Squeeze ExpandDims")
_LOOK_BACK = 12


@graph_pass("guard-selects", Phase.FUSE)
def guard_selects(model: Model, context: Context) -> None:
    """Keep the side that a select does not take finite, where the select has to become arithmetic.

    Select(c, Log(x), y)   =>   Select(c, Log(Select(c, x, 1)), y)
    """
    for graph in list(model.all_graphs()):
        for node in graph.find(*_SELECTS, *_DEFINED_BY_SELECTS, ordered=True):
            if node.graph is graph and node.output.dtype in FLOATS:
                b = RuleBuilder(context)
                with suppress(Decline):
                    result = _guarded(b, node.output if node.op in _SELECTS else expand(node, b)[0])
                    if result is not None:
                        replace(node, b, result)


def _guarded(b: RuleBuilder, selected: Value) -> Value | None:
    """A select again, with both sides kept finite. None if there is no need."""
    select = selected.node
    if select.op not in _SELECTS:
        return None
    condition, *sides = select.inputs
    if select.op == "tf.Select" and condition.rank == 1:
        condition = spread(b, condition, 0, sides[0].static_rank())
    finite = [_Guard(b, condition, is_taken).finite(side) for is_taken, side in zip((True, False), sides)]
    return b.op("tf.SelectV2", condition, *finite) if finite != sides and _becomes_product(select, b.context) else None


def _becomes_product(select: Node, context: Context) -> bool:
    others = [item for item in context.passes if item is not select_to_arithmetic]
    is_named = select_to_arithmetic.name in context.requested
    return is_named or not Legalizer(context.afresh(context.model, passes=others)).can_run(select)


class _Guard:
    """Rebuilds the side that counts where `condition` equals `is_taken`."""

    def __init__(self, b: RuleBuilder, condition: Value, is_taken: bool) -> None:
        self._b, self._condition, self._is_taken = b, condition, is_taken
        self._done: dict[Value, Value] = {}

    def finite(self, value: Value, depth: int = _LOOK_BACK) -> Value:
        """A value that equals this one where the side is taken, and is finite elsewhere."""
        if value not in self._done:
            is_open = depth and value.dtype in FLOATS and value.node.op.startswith(("tf.", "tfl.", "nn."))
            self._done[value] = self._rebuilt(value, depth - 1) if is_open and not value.node.is_quantized else value
        return self._done[value]

    def _rebuilt(self, value: Value, depth: int) -> Value:
        node = value.node
        if node.op in _RESHAPES:
            return self._through_reshape(node, depth)
        if not (node.spec and node.spec.elementwise):
            return value
        operands = [self.finite(x, depth) for x in node.inputs]
        for slot, harmless in enumerate(_HARMLESS.get(node.hub_op, ()) if _is_risky(node) else ()):
            if harmless is not None and operands[slot].const is None:
                operands[slot] = self._held_at(harmless, operands[slot])
        return value if operands == list(node.inputs) else self._b.copy(node, operands)[0]

    def _through_reshape(self, node: Node, depth: int) -> Value:
        b, x, shape = self._b, node.inputs[0], node.output.shape
        if not (x.type.is_static and node.output.type.is_static and self._condition.type.is_static):
            return node.output
        if np.broadcast_shapes(self._condition.static_shape(), node.output.static_shape()) != shape:
            return node.output
        condition = b.reshape(broadcast_to(b, self._condition, node.output.static_shape()), x.static_shape())
        inner = _Guard(b, condition, self._is_taken).finite(x, depth)
        return node.output if inner is x else b.reshape(inner, node.output.static_shape())

    def _held_at(self, harmless: int, x: Value) -> Value:
        return self._b.op("tf.SelectV2", self._condition, *((x, harmless) if self._is_taken else (harmless, x)))


def _is_risky(node: Node) -> bool:
    """A product is safe if one factor is at most 1."""
    if node.hub_op != "tf.Mul":
        return True
    return not any(
        x.node.hub_op in _AT_MOST_ONE if x.const is None else np.abs(x.const).max() <= 1 for x in node.inputs
    )
