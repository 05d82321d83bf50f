"""Comparisons, logic and selection: by each other, or as arithmetic on masks of 0 and 1."""

from __future__ import annotations

import numpy as np

from surgery.ext import FLOATS, INPUT, Builder, Node, RuleBuilder, Term, Type, Value, expand, formula, rule

from ..order import Tier
from .broadcasting import broadcast_operands, broadcast_to
from .slicing import SLICERS
from .terms import BOOL, NUMBERS, finite
from .views import SMALL_TABLE_BYTES, concat, gather, reshape, spread, warn_finite_only

_MIRRORED = {
    "tf.Greater": "tf.Less", "tf.Less": "tf.Greater", "tf.GreaterEqual": "tf.LessEqual",
    "tf.LessEqual": "tf.GreaterEqual",
}  # fmt: skip
_NEGATED = {
    "tf.Equal": "tf.NotEqual", "tf.NotEqual": "tf.Equal", "tf.Greater": "tf.LessEqual", "tf.LessEqual": "tf.Greater",
    "tf.Less": "tf.GreaterEqual", "tf.GreaterEqual": "tf.Less",
}  # fmt: skip
_CONNECTIVES = ("tf.LogicalAnd", "tf.LogicalOr", "tf.LogicalNot")
_LOOK_BACK = 8


@rule("exchange-comparisons", *_MIRRORED)
def mirror_comparison(node: Node, b: RuleBuilder) -> Value | None:
    """Express a comparison by the others."""
    if b.has(node.op) or not b.has(_MIRRORED[node.op]):
        return None
    return b.op(_MIRRORED[node.op], *reversed(node.inputs))


@rule("exchange-comparisons", *_NEGATED)
def negate_comparison(node: Node, b: RuleBuilder) -> Value | None:
    opposite = _NEGATED[node.op]
    if b.has(node.op) or not b.has(opposite, _MIRRORED.get(opposite, opposite)):
        return None
    if node.op in _MIRRORED and node.inputs[0].dtype in FLOATS:
        b.note("warning", "a comparison is replaced by the negation of its opposite, which differs for NaN")
    return b.op("tf.LogicalNot", b.op(opposite, *node.inputs))


@formula("exchange-comparisons", "tf.Equal", NUMBERS, needs=list(_MIRRORED), priority=Tier.SECOND_CHOICE)
def equal_by_order(x: Term, y: Term) -> Term | None:
    return None if x.b.has("tf.Equal") else x.op("LessEqual", y).op("LogicalAnd", x.op("GreaterEqual", y))


@formula("exchange-comparisons", "tf.NotEqual", NUMBERS, needs=list(_MIRRORED), priority=Tier.SECOND_CHOICE)
def not_equal_by_order(x: Term, y: Term) -> Term | None:
    return None if x.b.has("tf.NotEqual") else x.op("Equal", y).op("LogicalNot")


@formula("classify-by-comparing", "tf.IsNan", needs=["tf.NotEqual", "tf.Equal"])
def is_nan(x: Term) -> Term:
    """Find NaNs and infinities by comparing."""
    return x.op("NotEqual", x)


@formula("classify-by-comparing", "tf.IsInf", needs=["tf.Equal"])
def is_inf(x: Term) -> Term:
    return abs(x).op("Equal", np.inf)


@formula("classify-by-comparing", "tf.IsFinite", needs=["tf.Less", "tf.Greater"])
def is_finite(x: Term) -> Term:
    return abs(x).op("Less", np.inf)


@formula("exchange-logic", "tf.LogicalAnd", BOOL, needs=["tf.LogicalOr"])
def and_to_or(x: Term, y: Term) -> Term:
    """Express and, or and not by each other or by a comparison."""
    return x.op("LogicalNot").op("LogicalOr", y.op("LogicalNot")).op("LogicalNot")


@formula("exchange-logic", "tf.LogicalOr", BOOL, needs=["tf.LogicalAnd"])
def or_to_and(x: Term, y: Term) -> Term:
    return x.op("LogicalNot").op("LogicalAnd", y.op("LogicalNot")).op("LogicalNot")


@formula("exchange-logic", "tf.LogicalNot", BOOL, needs=["tf.Equal"])
def not_to_equal(x: Term) -> Term:
    return x.op("Equal", False)


def as_mask(b: RuleBuilder, condition: Value, depth: int = _LOOK_BACK) -> Term:
    """A condition as float32 ones and zeros.

    Where the target refuses the op that made it, or cannot make numbers of it, the mask is computed from that op's
    operands instead, so that no bool tensor is left.
    """
    node = condition.node
    is_usable = b.reads_conditions(condition.type.size) and b.target.objection(node) is None
    if depth and node.op.startswith(("tf.", "tfl.")) and not is_usable:
        if node.op.startswith("tfl.") and node.spec and node.spec.definition:
            return as_mask(b, expand(node, b)[condition.index], depth - 1)  # a comparison of quantized values
        mask = _mask_from_operands(b, condition, depth - 1)
        if mask is not None:
            return mask
    return Term(b, condition).cast("float32")


def _mask_from_operands(b: RuleBuilder, condition: Value, depth: int) -> Term | None:
    node = condition.node

    def number(value: Value) -> Term:
        return as_mask(b, value, depth) if value.dtype == "bool" else Term(b, value)

    if node.op in _NEGATED:
        return _compared(node.op, *map(number, node.inputs)).cast("float32")
    if node.op in _CONNECTIVES:
        x, *others = map(number, node.inputs)
        if node.op == "tf.LogicalNot":
            return 1 - x
        return x * others[0] if node.op == "tf.LogicalAnd" else x + others[0] - x * others[0]
    if node.op == "tf.Cast":
        return _compared("tf.NotEqual", number(node.inputs[0]), 0).cast("float32")
    if node.op in ("tf.All", "tf.Any"):
        extreme = "tf.Min" if node.op == "tf.All" else "tf.Max"
        return Term(b, b.op(extreme, number(node.inputs[0]).value, node.inputs[1], keep_dims=node["keep_dims"]))
    if node.spec and node.spec.moves_data:
        data = node.data_inputs()
        return Term(b, b.copy(node, [number(x).value if x in data else x for x in node.inputs])[condition.index])
    return None


def _compared(op: str, x: Term, y: Term | int) -> Term:
    if op in ("tf.Greater", "tf.Less"):
        return x.exceeds(y) if op == "tf.Greater" else x.below(y)
    return x.matches(y) if op == "tf.Equal" else 1 - _compared(_NEGATED[op], x, y)


@rule("logic-to-arithmetic", *_CONNECTIVES, "tf.All", "tf.Any", priority=Tier.THIRD_CHOICE)
def logic_to_arithmetic(node: Node, b: RuleBuilder) -> Value | None:
    """Compute with conditions as numbers that are 0 or 1."""
    mask = _mask_from_operands(b, node.output, 0) if b.has("tf.Greater", "tf.Less") else None
    return None if mask is None else mask.op("Greater", 0.5).value


@rule("cast-by-selecting", "tf.Cast")
def cast_by_selecting(node: Node, b: RuleBuilder) -> Value | None:
    """Cast from bool by selecting 1 or 0, and to bool by comparing with 0."""
    (x,), dtype = node.inputs, node.output.dtype
    if dtype == "bool" and x.dtype in NUMBERS:
        return Term(b, x).op("NotEqual", 0).value
    if x.dtype != "bool" or dtype not in NUMBERS or not b.has("tf.Select", "tf.SelectV2"):
        return None
    return b.op("tf.SelectV2", x, b.const(1, dtype), b.const(0, dtype))


@rule("logic-to-arithmetic", "tf.Cast", priority=Tier.THIRD_CHOICE)
def cast_of_condition(node: Node, b: RuleBuilder) -> Value | None:
    (x,) = node.inputs
    return as_mask(b, x).cast(node.output.dtype).value if x.dtype == "bool" else None


@rule("exchange-selects", "tf.Select", quantized=True)
def select_to_v2(node: Node, b: RuleBuilder) -> Value:
    """Turn the select that broadcasts into the one that does not, or the reverse."""
    condition, x, y = node.inputs
    if condition.static_rank() == 1 and x.static_rank() > 1:
        condition = spread(b, condition, 0, x.static_rank())
    return b.op("tf.SelectV2", condition, x, y)


@rule("exchange-selects", "tf.SelectV2", quantized=True)
def select_to_v1(node: Node, b: RuleBuilder) -> Value | None:
    if not b.has("tf.Select"):
        return None
    if not b.has("tf.Shape"):
        node.output.static_shape()
    condition, *sides = node.inputs
    if condition.const is None and condition.shape != node.output.shape and not _repeats_conditions(b):
        shape = node.output.static_shape()
        mask = b.op("tf.Select", condition, *(b.full(condition.static_shape(), n) for n in (1, 0)))
        repeated = Term(b, broadcast_to(b, mask, shape)).op("Greater", 0.5)
        return b.op("tf.Select", repeated.value, *(broadcast_to(b, side, shape) for side in sides))
    return b.op("tf.Select", *broadcast_operands(b, node))


def _repeats_conditions(b: RuleBuilder) -> bool:
    """Whether the target can tile bool data. Searching for another way to do so is long, and finds none."""
    scratch = Builder()
    flags = Node(INPUT, (), [Type("bool", (1,))]).output
    return b.target.objection(scratch.op("tfl.TILE" if b.has("tfl.TILE") else "tf.Tile", flags, [2]).node) is None


@rule("exchange-logic", "tf.SelectV2", priority=Tier.SECOND_CHOICE)
def select_among_conditions(node: Node, b: RuleBuilder) -> Value | None:
    condition, x, y = (Term(b, value) for value in node.inputs)
    if x.dtype != "bool":
        return None
    return condition.op("LogicalAnd", x).op("LogicalOr", condition.op("LogicalNot").op("LogicalAnd", y)).value


@rule("select-to-gather", "tf.SelectV2", quantized=True, priority=Tier.SECOND_CHOICE)
def select_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    """Select by gathering each element from one operand or the other, which no infinity or NaN disturbs."""
    condition, x, y = node.inputs
    count = node.output.type.size
    if count is None or 4 * count > SMALL_TABLE_BYTES or b.has("tf.Select", "tf.SelectV2"):
        return None
    if not b.has("tf.GatherV2", "tfl.EMBEDDING_LOOKUP", *(SLICERS if condition.const is not None else ())):
        return None  # the gather would itself become a product with zeros
    shape = node.output.static_shape()
    both = concat(b, [reshape(b, broadcast_to(b, side, shape), [count]) for side in (y, x)], 0)
    source = as_mask(b, condition) * count + np.arange(count).reshape(shape)
    return reshape(b, gather(b, both, 0, b.cast(reshape(b, source.value, [count]), "int32")), shape)


@rule("logic-to-arithmetic", "tf.SelectV2", priority=Tier.THIRD_CHOICE)
def select_to_arithmetic(node: Node, b: RuleBuilder) -> Value | None:
    condition, x, y = node.inputs
    if x.dtype not in NUMBERS:
        return None
    if x.dtype in FLOATS and (x.const is None or y.const is None):
        warn_finite_only(b, "a select")
    mask = as_mask(b, condition).cast(x.dtype)
    pairs = (mask, finite(Term(b, x))), (1 - mask, finite(Term(b, y)))
    # A side that is zero adds nothing, unless it is what gives the result its shape.
    terms = [share * side for share, side in pairs if side.number != 0 or side.value.rank] or [mask * 0]
    return sum(terms[1:], terms[0]).value
