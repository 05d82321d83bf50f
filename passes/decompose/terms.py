"""Element types, their bounds, and polynomials for the formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from surgery.ext import FLOATS, INTEGERS, Array, Term, numpy_dtype

FLOAT32 = ("float32",)
SIGNED = FLOATS | {"int8", "int16", "int32", "int64"}
NUMBERS = FLOATS | INTEGERS
BOOL = ("bool",)
LARGEST = float(np.finfo(np.float32).max)
SMALLEST = float(np.finfo(np.float32).tiny)


def least(dtype: str) -> float:
    """The lowest finite value of a type."""
    return int(np.iinfo(dtype).min) if dtype in INTEGERS else float(np.finfo(numpy_dtype(dtype)).min)


def finite(x: Term) -> Term:
    """A term that may be multiplied with zero, as far as that can be arranged."""
    if x.const is None or x.dtype not in FLOATS or not np.isinf(x.const).any():
        return x
    x.b.note("warning", "an infinite constant is replaced by the largest float32")
    return x.lift(np.clip(x.const, -LARGEST, LARGEST))


@functools.cache
def interpolate(function: Callable[[Array], Array], low: float, high: float, degree: int) -> list[float]:
    """The coefficients, the constant one first, of the polynomial that meets a function at Chebyshev's points."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=(low, high))
    return np.asarray(series.convert(kind=np.polynomial.Polynomial).coef, np.float64).tolist()
