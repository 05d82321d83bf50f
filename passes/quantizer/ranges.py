"""Chooses the range of a tensor by the error that it causes: rounding inside, and clipping outside."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surgery.ext import Array, Quant, Type

_FACTORS = np.concatenate([np.linspace(0.3, 1, 36), np.linspace(1.02, 2, 25)])
_TAIL, _RECORDS = 8, 6  # values and runs, from which to guess how far later ones may go
_LEAST_WIDTH = 1e-6


class Interval(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def centred(self) -> Interval:
        """Widened so that 8 bits cover it with a zero point of 0."""
        reach = max(-self.low, self.high) or 1.0
        return Interval(-reach * 128 / 127, reach)

    def at_least(self, width: float) -> Interval:
        """Stretched away from 0, if it is narrower."""
        own = self.high - self.low
        return Interval(self.low * width / own, self.high * width / own) if 0 < own < width else self


EVERYTHING = Interval()


class Demand(NamedTuple):
    """The sorted extremes of `total` values that something reads. It cannot tell apart those beyond `useful`."""

    extremes: Array
    total: int
    useful: Interval
    records: Array = np.zeros(0)


def type_for(interval: Interval, dtype: str) -> Type:
    """The type that covers an interval and holds 0 exactly. 16 bits are symmetric, as the kernels need."""
    low, high = min(interval.low, 0.0), max(interval.high, 0.0)
    if high - low < _LEAST_WIDTH:
        high = 1.0 if high == low else low + _LEAST_WIDTH
    if dtype == "int16":
        return Type(dtype, None, Quant((float(np.float32(max(-low, high) / 32767)),), (0,)))
    below = min(max(round(-low / (high - low) * 255), int(low < 0)), 255 - int(high > 0))
    scale = max(-low / below if below else 0, high / (255 - below) if below < 255 else 0)
    return Type(dtype, None, Quant((float(np.float32(scale)),), (below - 128,)))


def covered_by(type: Type) -> Interval:
    assert type.quant is not None
    bounds = np.iinfo(type.dtype)
    return Interval(*type.quant.dequantize(np.array([bounds.min, bounds.max])).tolist())


def best_interval(demands: Sequence[Demand], dtype: str) -> Interval:
    """The range with the least squared error, on the samples and on others like them."""
    values = np.sort(np.concatenate([np.zeros(1), *(np.clip(d.extremes, *d.useful) for d in demands)]))
    values = values[np.isfinite(values)]
    records = np.sort(np.concatenate([np.zeros(0), *(np.clip(d.records, *d.useful) for d in demands)]))
    records = records[np.isfinite(records)]
    lows, low_costs = _ends(-values[::-1], -records[::-1], -min((d.useful.low for d in demands), default=0))
    highs, high_costs = _ends(values, records, max((d.useful.high for d in demands), default=0))
    widths = np.add.outer(lows, highs) / 255 if dtype == "int8" else np.maximum.outer(lows, highs) / 32767
    costs = np.add.outer(low_costs, high_costs) + sum(d.total for d in demands) * widths**2 / 12
    below, above = np.unravel_index(costs.argmin(), costs.shape)
    return Interval(-float(lows[below]), float(highs[above]))


def _ends(values: Array, records: Array, useful: float) -> tuple[Array, Array]:
    """Places at which to end the range above 0, and the squared error of clipping at each."""
    top = values[values > 0]
    if not top.size:
        return np.zeros(1), np.zeros(1)
    ends = np.minimum(_FACTORS * top[-1], max(useful, top[-1]))
    costs = (np.maximum(top - ends[:, None], 0) ** 2).sum(1)
    # As many samples again would bring about one value past the greatest, by an excess like that of the last few.
    lasts = top[-_TAIL - 1 :], records[records > 0][-_RECORDS:]
    excess = max((float(np.mean(last[1:] - last[0])) for last in lasts if last.size > 1), default=0.0)
    if excess > 0 and top[-1] < useful:
        short, spare = np.maximum(top[-1] - ends, 0), np.maximum(ends - top[-1], 0)
        costs += (short**2 + 2 * short * excess + 2 * excess**2) * np.exp(-spare / excess)
    return ends, costs
