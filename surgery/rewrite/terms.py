"""Arithmetic on values with Python's operators, so that a rule reads as its formula."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ..ir import FLOATS, INTEGERS, Array, Node, Value, numpy_dtype
from .context import RuleBuilder
from .passes import Rule, rule


class Term:
    """A value with its builder. Numbers and arrays that meet it take its element type."""

    __array_ufunc__ = None  # so that `array * term` comes here

    def __init__(self, b: RuleBuilder, value: Value) -> None:
        self.b = b
        self.value = value

    @property
    def dtype(self) -> str:
        return self.value.dtype

    @property
    def const(self) -> Array | None:
        return self.value.const

    @property
    def number(self) -> float | None:
        """The value of a constant that has one element and so cannot change a result's shape much."""
        const = self.const
        return const.item() if const is not None and const.size == 1 else None

    def lift(self, other: Any) -> Term:
        if isinstance(other, Term):
            return other
        if not isinstance(other, Value):
            other = self.b.const(np.asarray(other).astype(numpy_dtype(self.dtype), copy=False), self.dtype)
        return Term(self.b, other)

    def op(self, name: str, *others: Any, **attrs: Any) -> Term:
        """The hub op `name` of this term and further data."""
        operands = [self.lift(other).value for other in others]
        return Term(self.b, self.b.op(f"tf.{name}", self.value, *operands, **attrs))

    def reduce(self, name: str, axis: int, keep_dims: bool = True) -> Term:
        axes = [axis % self.value.static_rank()]
        return Term(self.b, self.b.op(f"tf.{name}", self.value, axes, keep_dims=keep_dims))

    def cast(self, dtype: str) -> Term:
        return Term(self.b, self.b.cast(self.value, dtype))

    def clip(self, low: Any, high: Any) -> Term:
        return self.op("Maximum", low).op("Minimum", high)

    def exceeds(self, other: Any) -> Term:
        """1 where this term is greater than `other` and 0 elsewhere, in this term's type."""
        if self.b.has("tf.Greater", "tf.Less") and self.b.reads_conditions(self.value.type.size):
            return self.op("Greater", other).cast(self.dtype)
        if self.dtype in INTEGERS:
            return (self - other).clip(0, 1)
        # Two saturating steps take even the least positive difference to 6, and 6 * (1/6) rounds to 1.
        return (((self - other) * 2.0**127).op("Relu6") * 2.0**25).op("Relu6") * (1 / 6)

    def below(self, other: Any) -> Term:
        return self.lift(other).exceeds(self)

    def matches(self, other: Any) -> Term:
        """1 where this term equals `other` and 0 elsewhere."""
        if self.b.has("tf.Equal") and self.b.reads_conditions(self.value.type.size):
            return self.op("Equal", other).cast(self.dtype)
        return 1 - abs(self - other).exceeds(0)

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """The polynomial with these coefficients, the constant one first."""
        result = self * coefficients[-1] + coefficients[-2]
        for coefficient in reversed(coefficients[:-2]):
            result = result * self + coefficient
        return result

    def __add__(self, other: Any) -> Term:
        return self if _is(other, 0) else self.op("Add", other)

    def __sub__(self, other: Any) -> Term:
        return self.op("Sub", other) if isinstance(other, Term | Value) else self + -other

    def __rsub__(self, other: Any) -> Term:
        return self.lift(other).op("Sub", self)

    def __mul__(self, other: Any) -> Term:
        return self if _is(other, 1) else self.op("Mul", other)

    def __truediv__(self, other: Any) -> Term:
        return self.op("RealDiv", other)

    def __rtruediv__(self, other: Any) -> Term:
        return self.lift(other) / self

    def __neg__(self) -> Term:
        return self.op("Neg")

    def __abs__(self) -> Term:
        return self.op("Abs")

    __radd__ = __add__
    __rmul__ = __mul__


def _is(operand: Any, number: int) -> bool:
    return isinstance(operand, int | float) and operand == number


Formula = Callable[..., Term | None]


def formula(
    name: str, op: str, dtypes: Collection[str] = FLOATS, *, needs: Sequence[str] = (), priority: int = 0
) -> Callable[[Formula], Rule]:
    """Make a rule of a function of an op's operands, as terms.

    It applies if the first operand is of one of `dtypes`, and the target has one of the ops that it `needs`.
    """

    def make(function: Formula) -> Rule:
        @functools.wraps(function)
        def apply(node: Node, b: RuleBuilder) -> Value | None:
            if node.inputs[0].dtype not in dtypes or (needs and not b.has(*needs)):
                return None
            result = function(*[Term(b, value) for value in node.inputs])
            return None if result is None else result.value

        return rule(name, op, priority=priority)(apply)

    return make
