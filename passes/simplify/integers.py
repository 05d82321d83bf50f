"""What can be known of an integer or a condition that is computed at run time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from surgery.ext import Decline, Value

_RESHAPES = ("tf.Identity", "tf.Reshape", "tf.Squeeze", "tf.ExpandDims")
_DEEPEST = 32


class Element(NamedTuple):
    """`offset`, plus `source.flat[position]` if there is a source, or with `is_size`, `source.shape[position]`."""

    source: Value | None
    position: int = 0
    offset: int = 0
    is_size: bool = False

    def plus(self, amount: int) -> Element:
        return self._replace(offset=self.offset + amount)

    def canonical(self) -> Element:
        """A size, named by the earliest tensor that is sure to share it."""
        source = self.source
        for _ in range(_DEEPEST if self.is_size else 0):
            assert source is not None
            spec, operands = source.node.spec, [value for value in source.node.inputs if value.const is None]
            if spec is None or not spec.elementwise or len(operands) != 1 or operands[0].shape != source.shape:
                break
            source = operands[0]
        return self._replace(source=source)


def trace(value: Value, position: int = 0) -> Element:
    """Where one element of an integer tensor comes from, looking through ops that only move it or add a constant."""
    offset = 0
    for _ in range(_DEEPEST):
        known = value.ints()
        if known and (number := known[position]) is not None:
            return Element(None, 0, number + offset)
        node = value.node
        if node.op == "tf.Shape":
            return Element(node.inputs[0], position, offset, is_size=True)
        if node.op in ("tf.Add", "tf.Sub") and (shift := _constant_shift(value, position)):
            value, offset = shift[0], offset + shift[1]
        elif node.op == "tf.Cast" and node.inputs[0].dtype in ("int32", "int64") and value.dtype in ("int32", "int64"):
            value = node.inputs[0]
        elif moved := _moved_from(value, position):
            value, position = moved
        else:
            break
    return Element(value, position, offset)


def _constant_shift(value: Value, position: int) -> tuple[Value, int] | None:
    left, right = value.node.inputs
    if value.node.op == "tf.Add" and left.const is not None:
        left, right = right, left
    if right.const is None or left.type.size is None or left.type.size != value.type.size:
        return None
    amount = int(np.broadcast_to(right.const, value.static_shape()).flat[position])
    return left, amount if value.node.op == "tf.Add" else -amount


def _moved_from(value: Value, position: int) -> tuple[Value, int] | None:
    """Run an op that moves data on the numbers of its operands' elements, to see which one lands at `position`."""
    node, spec = value.node, value.node.spec
    if node.op in _RESHAPES:
        return node.inputs[0], position
    if spec is None or spec.kernel is None or not spec.moves_data:
        return None
    places: list[tuple[Value, int]] = []
    arrays = []
    for operand, role in zip(node.inputs, spec.roles(len(node.inputs))):
        size = operand.type.size
        if role.index or role.condition:
            if operand.const is None:
                return None
            arrays.append(operand.const)
        elif size is None or size > 64:
            return None
        else:
            # Numbered from 1, so that padding, which is 0, is not taken for an element.
            arrays.append(np.arange(len(places) + 1, len(places) + size + 1).reshape(operand.static_shape()))
            places += [(operand, index) for index in range(size)]
    try:
        results = spec.kernel(node, *arrays)
    except (ValueError, IndexError, Decline):
        return None
    number = int(np.asarray(results[value.index] if isinstance(results, list | tuple) else results).flat[position])
    return places[number - 1] if number else None


def bounds(value: Value, depth: int = 0) -> tuple[float, float]:
    """The least and the greatest that an integer with one element can be."""
    element = trace(value)
    if element.source is None:
        return element.offset, element.offset
    low, high = (0.0 if element.is_size else -math.inf), math.inf
    node = element.source.node
    if not element.is_size and node.op in ("tf.Minimum", "tf.Maximum") and element.source.type.size == 1 and depth < 8:
        pick = min if node.op == "tf.Minimum" else max
        left, right = (bounds(operand, depth + 1) for operand in node.inputs)
        low, high = pick(left[0], right[0]), pick(left[1], right[1])
    return low + element.offset, high + element.offset


def conjuncts(condition: Value) -> list[Value]:
    """The conditions that must all hold for one with a single element to hold."""
    found, pending = [], [condition]
    while pending:
        value = pending.pop()
        if value.node.op == "tf.LogicalAnd":
            pending += value.node.inputs
        elif value.node.op in _RESHAPES:
            pending.append(value.node.inputs[0])
        else:
            found.append(value)
    return found


def as_less(condition: Value) -> tuple[Value, Value, int] | None:
    """An ordering of two integers as `(a, b, slack)`, which means a < b + slack."""
    node = condition.node
    if node.op not in ("tf.Less", "tf.LessEqual", "tf.Greater", "tf.GreaterEqual"):
        return None
    if not all(value.dtype in ("int32", "int64") and value.type.size == 1 for value in node.inputs):
        return None
    small, large = node.inputs if "Less" in node.op else node.inputs[::-1]
    return small, large, int("Equal" in node.op)


def truth(condition: Value) -> bool | None:
    """Whether a condition with one element always holds, or never does; None if that depends on the inputs."""
    verdicts: list[bool | None] = []
    for part in conjuncts(condition):
        if part.const is not None:
            verdicts.append(bool(part.const.all()))
        elif less := as_less(part):
            small, large = bounds(less[0]), bounds(less[1])
            verdicts.append(
                True if small[1] < large[0] + less[2] else False if small[0] >= large[1] + less[2] else None
            )
        else:
            verdicts.append(None)
    return False if False in verdicts else None if None in verdicts else True
