"""How far apart two outputs are, how far they may be, and whether their agreement proves anything."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..errors import Decline
from ..ir import Array, Builder, Type, Value
from ..ir.inference import MALFORMED
from ..ops.declare import expand
from .subject import DEQUANTIZING, is_quantizing


class Tolerance(NamedTuple):
    """A share of an output's largest value, and a number of quantization steps. None applies the share to integers.

    `flips` is the share of elements that may differ in an output of labels or truth values. With `by_part`, the share
    also holds for each part of a float output on that part's own scale.
    """

    share: float
    steps: int | None
    flips: float = 0.0
    by_part: bool = False


TIGHT = Tolerance(1e-4, 0, by_part=True)
LOOSE = Tolerance(0.05, 10, 0.05)

CONSTANT, SATURATED, NOT_FINITE = "constant", "saturated", "never finite"

# Formulas such as log(1 + exp(x)) have an absolute error, so no part is judged on a smaller scale than this.
_SMALLEST_SCALE = 0.01
# A few values may all be small by chance, so a part that has so few is judged on a scale of at least 1.
_FEW_VALUES = 8
_SHORT_AXIS = 128
_REARRANGING = ("tf.ExpandDims", "tf.Identity", "tf.Reshape", "tf.Squeeze", "tf.Transpose")


class Difference(NamedTuple):
    """`gaps` is by element; it and `allowed` are in the output's own units, and `scale` is its largest value.

    `flips` is the share of elements that may be further off. `fault` describes a difference of type or shape.
    `element` is set if all this is about one element, on the scale of its own part of the output.
    """

    gaps: Array
    allowed: float
    scale: float
    flips: float = 0.0
    fault: str = ""
    element: tuple[int, ...] | None = None

    @property
    def largest(self) -> float:
        return float(self.gaps.max(initial=0))

    @property
    def passes(self) -> bool:
        return int(np.count_nonzero(self.gaps > self.allowed)) <= self.flips * self.gaps.size

    @property
    def shares(self) -> tuple[float, float]:
        """The error, and the error that is allowed, in the terms that the user reads."""
        if self.flips:
            return int(np.count_nonzero(self.gaps)) / (self.gaps.size or 1), self.flips
        return self.largest / self.scale, self.allowed / self.scale


def step_of(output: Value) -> float | None:
    """One quantization step in the units of an output; None if it was never quantized."""
    if output.type.quant:
        return 1.0
    quant = output.node.inputs[0].type.quant if output.node.op in DEQUANTIZING else None
    return max(quant.scale) if quant else _step_by_definition(output)


def _step_by_definition(output: Value) -> float | None:
    """Outside TFLite the types have no scales, but the definition of the op that gives the output ends in them."""
    while output.node.hub_op in _REARRANGING:
        output = output.node.inputs[0]
    if not is_quantizing(output.node.op):
        return None
    with suppress(Decline, *MALFORMED):
        last = expand(output.node, Builder())[output.index].node
        if last.op == "nn.Quantize" and output.dtype in ("int8", "uint8"):
            return 1.0
        if last.op == "nn.Dequantize" and last.inputs[0].dtype in ("int8", "uint8", "qint8", "quint8"):
            return float(np.abs(last.inputs[1].constant()).max())
    return None


def gaps_between(want: Array, got: Array) -> Array:
    """By element. NaN agrees only with NaN, and an infinity only with itself."""
    if want.dtype.kind in "OSU":
        return np.asarray(want.astype("S") != got.astype("S"), np.float64)
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        gaps = np.asarray(np.abs(want.astype(wide) - got.astype(wide)))
    if want.dtype.kind in "iu":
        return np.asarray(np.maximum(gaps, want != got))  # float64 cannot tell large integers apart
    if not np.isfinite(gaps).all():
        gaps = np.where(np.isfinite(gaps), gaps, np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0, np.inf))
    return gaps


def has_parts(want: Array, output: Value, tolerance: Tolerance) -> bool:
    """A quantized output has one step for all its elements, so it has no parts of a finer scale."""
    return tolerance.by_part and want.dtype.kind == "f" and not (tolerance.steps and step_of(output))


def magnitude(arrays: Sequence[Array], output: Value) -> float:
    """The largest finite value that an output took, or 1 if it took none but 0."""
    zero = output.type.quant.zero_point[0] if output.type.quant else 0
    sizes = (np.abs(array - np.float64(zero)) for array in arrays if array.dtype.kind in "iufc")
    return max((float(np.max(size, where=np.isfinite(size), initial=0)) for size in sizes), default=0) or 1.0


def part_maxima(arrays: Sequence[Array], floor: bool = True) -> Array:
    """By element, the largest value of the part that it belongs to, over an output's runs, which have one shape.

    A part is all that has one index on some axis, such as a column of scores; the one with the smallest values counts.
    """
    sizes = np.asarray(reduce(np.maximum, (np.nan_to_num(np.abs(array), posinf=0) for array in arrays)), np.float64)
    maxima = np.full(sizes.shape, sizes.max(initial=0))
    for axis, length in enumerate(sizes.shape if sizes.size else ()):
        parts = sizes.max(axis=tuple(other for other in range(sizes.ndim) if other != axis))
        are_few = len(arrays) * sizes.size < _FEW_VALUES * length
        if are_few and length > _SHORT_AXIS:  # neighbours in a long vector are of one kind
            parts = np.maximum.reduceat(parts, range(0, length, _FEW_VALUES)).repeat(_FEW_VALUES)[:length]
        parts = np.maximum(parts, (1.0 if are_few else _SMALLEST_SCALE) * floor)
        maxima = np.minimum(maxima, parts.reshape([-1, *[1] * (sizes.ndim - axis - 1)]))
    return maxima


def part_difference(gap: Difference, scales: Array, share: float, noise: Array | float = 0) -> Difference:
    """The element that is furthest off for the scale of its own part, if any is too far; otherwise `gap`.

    `scales` come from `part_maxima`. What `noise` covers does not count.
    """
    if gap.largest <= share * _SMALLEST_SCALE:
        return gap
    shares = np.where(gap.gaps > noise, gap.gaps / np.maximum(scales, _SMALLEST_SCALE), 0)
    worst = np.unravel_index(np.argmax(shares), shares.shape)
    if shares[worst] <= share:
        return gap
    scale = max(float(scales[worst]), _SMALLEST_SCALE)
    return Difference(np.asarray(gap.gaps[worst]), share * scale, scale, element=tuple(map(int, worst)))


def difference(want: Array, got: Array, output: Value, tolerance: Tolerance, scale: float | None = None) -> Difference:
    """`scale` is the output's magnitude over several runs, if there were several."""
    are_text = want.dtype.kind in "OSU" and got.dtype.kind in "OSU"
    if want.shape != got.shape or (want.dtype != got.dtype and not are_text):
        return Difference(np.array(math.inf), 0, 1, fault=f"is {Type.of(got)}, not {Type.of(want)}")
    if are_text or want.dtype == bool:
        return Difference(gaps_between(want, got), 0, 1, tolerance.flips)
    scale = scale or magnitude([want], output)
    allowed = tolerance.share * scale if want.dtype.kind in "fc" or tolerance.steps is None else 0.0
    if tolerance.steps and (step := step_of(output)):
        allowed = max(allowed, tolerance.steps * step * (1 + 1e-6))
    are_labels = want.dtype.kind in "iu" and not step_of(output)
    return Difference(gaps_between(want, got), allowed, scale, tolerance.flips if are_labels else 0.0)


def weakness(seen: Sequence[Array], output: Value, can_saturate: bool, inputs_varied: bool, steps: int) -> str:
    """Why the values that an output took prove nothing; empty if they do. The models differed by up to `steps`."""
    arrays = [array.reshape(-1) for array in seen if array.size]
    if not arrays:
        return CONSTANT
    if arrays[0].dtype.kind in "OSUc":
        return ""
    pool = np.concatenate(arrays).astype(np.float64)
    if not np.isfinite(pool).any():
        return NOT_FINITE
    quant, is_float = output.type.quant, arrays[0].dtype.kind == "f"
    if can_saturate and (quant or is_float):
        real = (pool - quant.zero_point[0]) * quant.scale[0] if quant else pool
        margin = 1.01 * (quant.scale[0] if quant else step_of(output) or TIGHT.share)
        near_one = np.abs(np.abs(real) - 1) <= margin
        between = real[~near_one & (np.abs(real) > margin)]
        # One level between the ends may be just what an input of zero gives.
        if near_one.any() and (between.size == 0 or (inputs_varied and np.ptp(between) == 0)):
            return SATURATED
    if not inputs_varied:
        return "" if pool.any() else CONSTANT
    noise = TIGHT.share * np.max(np.abs(pool), where=np.isfinite(pool), initial=0) if is_float else 2 * steps
    first = arrays[0]
    moved = (gaps_between(first[: len(other)], other[: len(first)]).max() > noise for other in arrays[1:])
    return "" if any(moved) else CONSTANT
