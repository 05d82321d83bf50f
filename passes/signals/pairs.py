"""A complex tensor as two real ones, and its Fourier transform in matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from surgery.ext import Array, RuleBuilder, Term, Value

from ..decompose.views import pad, size_of, take

_LONGEST_DIRECT = 32  # a longer transform is factored, since its matrix grows with the square


class Pair(NamedTuple):
    """`imag` is None where it is known to be zero."""

    real: Term
    imag: Term | None = None

    @property
    def full(self) -> tuple[Term, Term]:
        return self.real, self.real.op("ZerosLike") if self.imag is None else self.imag

    def each(self, function: Callable[..., Value], *arguments: Any) -> Pair:
        """`function(builder, part, *arguments)` of both parts."""
        b = self.real.b
        real, *imag = (Term(b, function(b, part.value, *arguments)) for part in self if part is not None)
        return Pair(real, *imag)

    def conjugate(self) -> Pair:
        return Pair(self.real, self.imag and -self.imag)

    def squared_size(self) -> Term:
        return self.real * self.real + (self.imag * self.imag if self.imag else 0)

    def times(self, other: Pair, op: str = "Mul", **attrs: Any) -> Pair:
        """The complex form of any product."""
        (a, b), (c, d) = self, other
        real = a.op(op, c, **attrs) - b.op(op, d, **attrs) if b and d else a.op(op, c, **attrs)
        mixed = [x.op(op, y, **attrs) for x, y in ((a, d), (b, c)) if x and y]
        return Pair(real, sum(mixed[1:], mixed[0]) if mixed else None)

    def constant(self, numbers: Array) -> Pair:
        return Pair(self.real.lift(numbers.real), self.real.lift(numbers.imag))


def _turns(b: RuleBuilder, rows: int, columns: int, length: int) -> Array:
    b.reserve([rows, columns], "complex64")
    return np.exp(-2j * np.pi / length * (np.outer(np.arange(rows), np.arange(columns)) % length))


def _swapped(z: Pair, rows: int, columns: int, width: int) -> Pair:
    """Each run of numbers, read as a matrix, transposed and laid out in rows of `width`."""
    return z.each(lambda b, x: b.as_rows(b.transpose(b.op("tf.Reshape", x, [-1, rows, columns]), [0, 2, 1]), width))


def _transform_rows(z: Pair, length: int, bins: int) -> Pair:
    """Cooley and Tukey's way: short transforms down the columns of a matrix, a turn, and short ones along its rows."""
    b = z.real.b
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length <= _LONGEST_DIRECT or rows == 1:
        return z.times(z.constant(_turns(b, length, bins, length)), "MatMul")
    columns, kept = length // rows, -(-bins // rows)
    z = _transform_rows(_swapped(z, rows, columns, rows), rows, rows).each(RuleBuilder.as_rows, length)
    z = z.times(z.constant(_turns(b, columns, rows, length).reshape(-1)))
    z = _transform_rows(_swapped(z, columns, rows, columns), columns, kept)
    return _swapped(z, rows, kept, rows * kept).each(take, 1, range(bins))


def fitted(b: RuleBuilder, x: Value, axis: int, length: int) -> Value:
    """`x` cropped, or padded with zeros, to a length."""
    size = size_of(x, axis)
    return pad(b, x, {axis: (0, length - size)}) if size < length else take(b, x, axis, range(length))


def transform(z: Pair, length: int, bins: int) -> Pair:
    """The first `bins` of the transform of the last axis, which is first fitted to `length`."""
    like = z.real.value
    rows = z.each(RuleBuilder.as_rows, size_of(like, -1)).each(fitted, 1, length)
    return _transform_rows(rows, length, bins).each(RuleBuilder.from_rows, like, bins)


def inverse_transform(z: Pair, length: int) -> Pair:
    real, imag = transform(z.conjugate(), length, length).full
    return Pair(real * (1 / length), imag * (-1 / length))
