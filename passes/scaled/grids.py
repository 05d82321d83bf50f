"""Finds the integers and scales behind float weights that were once quantized."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from surgery.ext import Array, Quant, Type

LARGEST = 127
# How many steps from zero the largest weight may be, the likeliest first.
_COUNTS = (*range(LARGEST, 0, -1), *range(LARGEST + 1, 256))
SLACK = 5e-4  # of a step: what float32 may have made of a whole number of them
_GLIMPSE = 48
WORTHWHILE = 1024  # the fewest weights that are worth storing in 8 bits


class Grid(NamedTuple):
    """weights = counts * steps, with one step, or one for each index of `axis`. Both broadcast like the weights."""

    counts: Array
    steps: Array
    axis: int

    @property
    def is_centred(self) -> bool:
        return bool(np.abs(self.counts).max() <= LARGEST)

    def centred(self) -> Grid:
        """Within ±127, as int8 kernels need. A channel that does not fit is rounded anew, or loses only its -128."""
        others = tuple(axis for axis in range(self.counts.ndim) if axis != self.axis)
        peaks = np.maximum(self.counts, -1 - self.counts).max(others, keepdims=True)
        factors = np.maximum(peaks / LARGEST, 1) if peaks.max() > LARGEST else 1
        counts = np.clip(np.rint(self.counts / factors), -LARGEST, LARGEST).astype(np.int16)
        return Grid(counts, self.steps * factors, self.axis)

    def stored(self, dtype: str) -> tuple[Array, Type]:
        """The zero point is in the middle of the type if that leaves room."""
        others = tuple(axis for axis in range(self.counts.ndim) if axis != self.axis or self.steps.size == 1)
        low, high = self.counts.min(others, keepdims=True), self.counts.max(others, keepdims=True)
        zeros = np.clip(0, -LARGEST - 1 - low, LARGEST - high) + (LARGEST + 1) * (dtype == "uint8")
        scales = self.steps.astype(np.float32).ravel().tolist()
        quant = Quant(tuple(scales), tuple(zeros.ravel().tolist()), self.axis if len(scales) > 1 else 0)
        return np.ascontiguousarray(self.counts + zeros, dtype).reshape(self.counts.shape), Type(dtype, None, quant)


def grid_of(weights: Array, axis: int | None = None) -> Grid | None:
    """None unless 8 bits hold the weights exactly: with one scale, or else with one for each index of `axis`."""
    if not weights.size or not np.isfinite(weights).all():
        return None
    steps, shape = _steps(weights.reshape(1, -1)), [1] * weights.ndim
    if steps is None and axis is not None:
        steps, shape[axis] = _steps(np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)), -1
    if steps is None:
        return None
    steps = steps.reshape(shape)
    return Grid(np.asarray(np.rint(weights / steps), np.int16), steps, (axis or 0) % (weights.ndim or 1))


def _steps(rows: Array) -> Array | None:
    highs, lows = rows.max(1, initial=0).astype(np.float64), rows.min(1, initial=0).astype(np.float64)
    peaks, steps = np.maximum(highs, -lows), np.zeros(len(rows), np.float32)
    pending, glimpses = np.flatnonzero(peaks), rows[:, :: max(rows.shape[1] // _GLIMPSE, 1)]
    for count in _COUNTS:
        trials = (peaks / count).astype(np.float32)
        found = pending[(highs - lows)[pending] < 255.5 * trials[pending]]
        for sample in (glimpses, rows):
            ratios = sample[found] / trials[found, None]
            found = found[(np.abs(ratios - np.rint(ratios)) <= SLACK).all(1)]
        steps[found] = trials[found]
        pending = pending[steps[pending] == 0]
        if not pending.size:
            return np.where(peaks > 0, steps, steps.max() or np.float32(1 / LARGEST))
    return None
