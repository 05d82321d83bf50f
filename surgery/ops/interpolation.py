"""Reads images between their pixels, at positions that are computed at run time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from ..ir import Builder, Value

_CUBIC = -0.75


class Tap(NamedTuple):
    """A whole position along one axis, as a float, and what its pixel counts for."""

    position: Value
    weight: Value


def extent(b: Builder, x: Value, axis: int) -> Value:
    """The size of an axis, as a float."""
    size = (x.shape or [None] * (axis + 1))[axis]
    return b.cast(b.op("tf.GatherV2", b.op("tf.Shape", x), axis, 0) if size is None else b.const(size), "float32")


def within(b: Builder, position: Value, low: Value | float, high: Value | float) -> Value:
    """1 from `low` to `high`, and 0 elsewhere."""
    above, below = b.op("tf.GreaterEqual", position, low), b.op("tf.LessEqual", position, high)
    return b.op("tf.Mul", b.cast(above, "float32"), b.cast(below, "float32"))


def linear_taps(b: Builder, position: Value) -> list[Tap]:
    before = b.op("tf.Floor", position)
    share = b.op("tf.Sub", position, before)
    return [Tap(before, b.op("tf.Sub", 1, share)), Tap(b.op("tf.Add", before, 1), share)]


def cubic_taps(b: Builder, position: Value) -> list[Tap]:
    before, taps = b.op("tf.Floor", position), []
    for step in (-1, 0, 1, 2):
        at = b.op("tf.Add", before, step)
        distance = b.op("tf.Abs", b.op("tf.Sub", position, at))
        factors = (_CUBIC + 2, -_CUBIC - 3, 0, 1) if step in (0, 1) else [_CUBIC * n for n in (1, -5, 8, -4)]
        weight = b.const(factors[0], "float32")
        for factor in factors[1:]:
            weight = b.op("tf.Add", b.op("tf.Mul", weight, distance), factor)
        taps.append(Tap(at, weight))
    return taps


def zero_outside(b: Builder, taps: Sequence[Tap], size: Value) -> list[Tap]:
    last = b.op("tf.Sub", size, 1)
    return [Tap(at, b.op("tf.Mul", weight, within(b, at, 0, last))) for at, weight in taps]


def sampled(b: Builder, images: Value, owners: Value, axes: Sequence[Sequence[Tap]]) -> Value:
    """The weighted sum of pixels of channels-last `images`, with channels last. `owners` says which image each is of.

    `axes` has the taps of each spatial axis. They broadcast together, and one outside the image reads its edge.
    """
    sizes = [extent(b, images, axis) for axis in range(1, len(axes) + 2)]
    pixels = b.op("tf.Reshape", images, b.vector([-1, sizes.pop()]))
    terms = []
    for taps in product(*axes):
        flat = b.cast(owners, "int32")
        for (at, _), size in zip(taps, sizes):
            inside = b.op("tf.Minimum", b.op("tf.Maximum", at, 0), b.op("tf.Sub", size, 1))
            flat = b.op("tf.Add", b.op("tf.Mul", flat, b.cast(size, "int32")), b.cast(inside, "int32"))
        weight = reduce(lambda x, y: b.op("tf.Mul", x, y), [tap.weight for tap in taps])
        terms.append(b.op("tf.Mul", b.op("tf.GatherV2", pixels, flat, 0), b.op("tf.ExpandDims", weight, -1)))
    return reduce(lambda x, y: b.op("tf.Add", x, y), terms)
