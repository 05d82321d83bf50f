"""Reading what computes a value, whatever the order of the operands and however the constants are spread."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from surgery.ext import Builder, Decline, Node, Value, expand, normalize_axes

# Builtins that stay as they are until a target refuses them, and are read here through their definitions.
_DEFINED = ("tfl.ADD", "tfl.SUB", "tfl.MUL", "tfl.DIV", "tfl.AVERAGE_POOL_2D", "tfl.RELU_0_TO_1")
_MOST_FACTORS = 8


def source(value: Value) -> Node:
    """The node that makes a value, as a hub op if it is one with a fused activation."""
    node = value.node
    if node.op in _DEFINED and not node.is_quantized:
        try:
            return expand(node, Builder())[0].node
        except Decline:
            pass
    return node


def adopt_sources(b: Builder, result: Value) -> Value:
    """Give `b` those nodes behind `result` that only `source` has built, such as the Add before a fused ReLU."""
    own, found = set(b.nodes), []

    def visit(node: Node) -> None:
        if node.graph is None and node not in found:
            for value in node.inputs:
                visit(value.node)
            found.append(node)

    visit(result.node)
    b.nodes[:0] = [node for node in found if node not in own]
    return result


def operands(value: Value, op: str) -> tuple[Value, ...]:
    """The operands of the hub op `op` if that makes the value, a constant last if it is symmetric; else nothing."""
    node = source(value)
    if node.op != f"tf.{op}":
        return ()
    is_symmetric = op in ("Add", "Mul", "Maximum", "Minimum")
    return tuple(sorted(node.inputs, key=lambda x: x.const is not None)) if is_symmetric else node.inputs


def number(value: Value) -> float | None:
    """The value of a constant whose elements are all equal and that broadcasts nothing."""
    const = value.const
    return float(const.item()) if const is not None and const.size == 1 else None


def with_number(value: Value, op: str) -> tuple[Value, float] | None:
    """`(x, c)` if the value is `op(x, c)` for a number c."""
    found = operands(value, op)
    constant = number(found[1]) if found else None
    return None if constant is None else (found[0], constant)


def is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6)


class Product(NamedTuple):
    """`scale` times the product of `factors`, over the product of `divisors`."""

    scale: float
    factors: list[Value]
    divisors: list[Value]


def as_product(value: Value, atom: Value | None = None) -> Product:
    """A value as a product. Nothing is looked for inside `atom`, or inside a value that something else reads too."""
    result, pending = Product(1.0, [], []), [(value, 1)]
    while pending:
        part, power = pending.pop()
        node, constant = source(part), number(part)
        is_open = part is value or (part is not atom and (part.node.graph is None or part.sole_user is not None))
        if constant:
            result = result._replace(scale=result.scale * constant**power)
        elif is_open and node.op in _POWERS and len(result.factors) + len(pending) < _MOST_FACTORS:
            pending += [(node.inputs[slot], power * sign) for slot, sign in _POWERS[node.op]]
            result = result._replace(scale=-result.scale if node.op == "tf.Neg" else result.scale)
        else:
            (result.factors if power > 0 else result.divisors).append(part)
    return result


_POWERS = {
    "tf.Mul": [(0, 1), (1, 1)],
    "tf.RealDiv": [(0, 1), (1, -1)],
    "tf.Reciprocal": [(0, -1)],
    "tf.Neg": [(0, 1)],
}


def clipped(value: Value) -> tuple[Value, float, float] | None:
    """x and its bounds, if the value is x held between two numbers by any chain of ReLUs, minima and maxima."""
    low, high = -np.inf, np.inf
    while low == -np.inf or high == np.inf:
        if found := operands(value, "Relu") or operands(value, "Relu6"):
            inner = 0.0, 6.0 if source(value).op == "tf.Relu6" else np.inf
            value = found[0]
        elif bounded := with_number(value, "Maximum"):
            value, inner = bounded[0], (bounded[1], np.inf)
        elif bounded := with_number(value, "Minimum"):
            value, inner = bounded[0], (-np.inf, bounded[1])
        elif (found := operands(value, "ClipByValue")) and None not in (ends := [number(x) for x in found[1:]]):
            value, inner = found[0], (ends[0] or 0.0, ends[1] or 0.0)
        else:
            return None
        low, high = np.clip(inner, low, high).tolist()
    return (value, low, high) if low < high else None


def squared(value: Value) -> Value | None:
    """x, if the value is x * x in any spelling."""
    if found := operands(value, "Square"):
        return found[0]
    if (power := with_number(value, "Pow")) and power[1] == 2:
        return power[0]
    found = operands(value, "Mul")
    return found[0] if found and found[0] is found[1] else None


def rooted(value: Value) -> Value | None:
    """x, if the value is the square root of x."""
    if found := operands(value, "Sqrt"):
        return found[0]
    power = with_number(value, "Pow")
    return power[0] if power and power[1] == 0.5 else None


def reduced(value: Value, op: str) -> tuple[Value, tuple[int, ...]] | None:
    """The operand and the axes of a reduction whose result broadcasts against that operand."""
    inner = operands(value, "Reshape") or operands(value, "ExpandDims")
    found = operands(inner[0] if inner else value, op)
    if not found or found[1].const is None or found[0].shape is None:
        return None
    x, axes = found[0], normalize_axes(found[1].const.reshape(-1).tolist(), len(found[0].shape))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(found[0].shape))
    return (x, axes) if value.shape == kept else None
