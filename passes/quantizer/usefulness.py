"""Which values of a tensor its readers can tell apart. A range need cover no others."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from surgery.ext import Graph, Node, Value, integers

from .curves import Stretch
from .lookup import CURVE
from .ranges import EVERYTHING, Interval, covered_by
from .statistics import Statistics

Scaling = integers.Scaling
_SATURATING = ("tfl.LOGISTIC", "tfl.TANH", "tfl.RELU", "tfl.ELU", "tfl.HARD_SWISH", "tfl.GELU", "tfl.EXP", CURVE)


class Usefulness:
    def __init__(self, scalings: Mapping[Node, integers.Scaling], statistics: Statistics, dtype: str) -> None:
        self._scalings, self._statistics, self._levels = scalings, statistics, 256 ** np.dtype(dtype).itemsize
        self._known: dict[Value, Interval] = {}

    def study(self, graph: Graph) -> dict[Value, list[tuple[Node, Interval]]]:
        """For each computed float, its readers and what is of use to each. It is worked out from the outputs back."""
        outputs, readers = set(graph.outputs), {}
        for value in (value for node in reversed(graph.ordered()) for value in node.outputs):
            if integers.is_real(value) and value.const is None:
                readers[value] = [(user, self.to_reader(user, value)) for user, _ in value.uses]
                self._known[value] = EVERYTHING if value in outputs else hull([own for _, own in readers[value]])
        return readers

    def to_reader(self, user: Node, value: Value) -> Interval:
        """The part of a tensor's values that makes a difference to one reader."""
        scaling, levels = self._scalings.get(user), self._levels
        if user.op == "tfl.QUANTIZE" and not user.output.type.is_per_channel:
            return covered_by(user.output.type)
        if scaling is Scaling.SHARED:
            return hull([self._known.get(result, EVERYTHING) for result in user.outputs])
        if scaling is not Scaling.OWN:
            return EVERYTHING
        if user.op == "tfl.SOFTMAX" and user["beta"] > 0 and value.const is None:
            count = (value.shape or [None])[-1] or 1000
            return Interval(self._statistics.least_peaks[value] - math.log(2 * levels * count) / user["beta"])
        if user.op == "tfl.ADD" and user["fused_activation_function"] == "NONE":  # as of a mask, before a softmax
            other, (low, high) = user.inputs[user.inputs[0] is value], self._known.get(user.output, EVERYTHING)
            seen = self._statistics.seen(other) if low > -math.inf or high < math.inf else np.zeros(1)
            return Interval(low - 2 * max(float(seen[-1]), 0), high - 2 * min(float(seen[0]), 0))
        return self._unsaturated(user, value, levels) if user.op in _SATURATING else EVERYTHING

    def _unsaturated(self, user: Node, value: Value, levels: int) -> Interval:
        """Where a function still changes by a fraction of a step."""
        seen = self._statistics.seen(value)
        seen = np.clip(seen[[0, -1]] if seen.size else np.zeros(2), -1e3, 1e3)
        grid = np.linspace(2 * min(seen[0], 0), 2 * max(seen[1], 0), 2049)
        results = Stretch(value, [user])(grid)
        slack = np.ptp(results[(grid >= seen[0]) & (grid <= seen[1])].tolist() or [0]) / levels / 4
        if not np.isfinite(slack) or np.isnan(results).any():
            return EVERYTHING
        first, last = (int(np.argmax(np.abs(ordered - ordered[0]) > slack)) for ordered in (results, results[::-1]))
        low, high = float(grid[first - 1]), float(grid[-last])
        return Interval(
            low if first > 1 and low > seen[0] else -math.inf, high if last > 1 and high < seen[1] else math.inf
        )


def hull(intervals: list[Interval]) -> Interval:
    """The least interval that holds them all."""
    return Interval(min(own.low for own in intervals), max(own.high for own in intervals)) if intervals else EVERYTHING
