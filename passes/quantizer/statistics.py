"""What calibration keeps of the tensors that it sees. Its size does not depend on the number of samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from surgery.ext import Array, Graph, Model, Node, Refusal, Sliding, Value, integers

_KEPT = 512  # values at each end
_RECORDS = 6
_WIDEST = 1024  # inputs of a channel; past this their covariance costs more time and memory than it is worth
_ELEMENTS_A_RUN = 1 << 15
_WITH_MOMENTS = ("tfl.FULLY_CONNECTED", "tfl.CONV_2D", "tfl.DEPTHWISE_CONV_2D")


class Tails:
    """How many values a tensor took, and the least and greatest of them: all that a choice of its range needs."""

    def __init__(self) -> None:
        self.count = self._held = 0
        self._parts: list[Array] = []
        self._inner = (np.inf, -np.inf)
        self._lows: list[float] = []
        self._highs: list[float] = []

    def add(self, array: Array) -> None:
        self.count += array.size
        values = array.ravel()
        self._lows = sorted([*self._lows, float(values.min())])[:_RECORDS]
        self._highs = sorted([*self._highs, float(values.max())])[-_RECORDS:]
        if self.count > 2 * _KEPT and array.size > _KEPT:
            values = values[~((values >= self._inner[0]) & (values <= self._inner[1]))]
        self._parts.append(values)
        self._held += values.size
        if self._held > 8 * _KEPT:
            self.values()

    @property
    def records(self) -> Array:
        """The same, but only one value at each end from a run, since those of one run tend to go together."""
        return np.array([*self._lows, *self._highs])

    def values(self) -> Array:
        """Sorted. NaN comes last."""
        values = np.sort(np.concatenate([np.zeros(0, np.float32), *self._parts]))
        if values.size > 2 * _KEPT:
            values = np.concatenate([values[:_KEPT], values[-_KEPT:]])
            self._inner = (values[_KEPT - 1], values[_KEPT])
        self._parts, self._held = [values], values.size
        return values


class Moments:
    """The mean and covariance of what a layer's weights are multiplied by, for each group of its channels."""

    def __init__(self) -> None:
        self.count = 0
        self._sum: Array = np.zeros(())
        self._products: Array = np.zeros((), np.float32)
        self._origin: Array = np.zeros(())

    def add(self, rows: Array) -> None:
        """`rows` has the shape [groups, count, depth]."""
        if not self.count:
            self._origin = rows.mean(1, keepdims=True)  # so that a large mean does not swamp the covariance
        rows = rows - self._origin
        self.count += rows.shape[1]
        self._sum = self._sum + rows.sum(1, keepdims=True)
        if rows.shape[2] <= _WIDEST:
            self._products = self._products + rows.transpose(0, 2, 1) @ rows

    @property
    def mean(self) -> Array:
        return np.asarray(self._sum / self.count + self._origin)

    @property
    def covariance(self) -> Array | None:
        mean = self._sum / self.count
        return self._products / self.count - mean.transpose(0, 2, 1) @ mean if self._products.ndim else None


def weights_key(weights: Value) -> Hashable:
    """The same for the steps of an unrolled loop, whose weights must stay shared."""
    array = weights.constant()
    return array.tobytes() if array.size <= 64 else id(array), array.shape


class Statistics:
    """An observer for `run_on_data`. `least_peaks` has, for a softmax's operand, the lowest maximum of any row."""

    def __init__(self, model: Model) -> None:
        self.tails: dict[Value, Tails] = defaultdict(Tails)
        self.moments: dict[Hashable, Moments] = defaultdict(Moments)
        self.least_peaks = {node.inputs[0]: np.inf for node in model.find("tfl.SOFTMAX")}
        self._ran: set[Graph | Node | None] = set()
        self._random = np.random.default_rng(0)
        self._layers: dict[Value, list[tuple[Node, Value]]] = defaultdict(list)
        for node in model.walk():
            if node.op in _WITH_MOMENTS and node.inputs[1].const is not None:
                self._layers[node.inputs[0]].append((node, node.inputs[1]))
            elif node.op == integers.LSTM and integers.scaling(node):
                for at in integers.LSTM_WEIGHTS:
                    self._layers[node.inputs[0] if at <= 4 else node.output].append((node, node.inputs[at]))

    def __call__(self, value: Value, array: Array) -> None:
        self._ran.update((value.node, value.node.graph))
        if not integers.is_real(value) or not array.size:
            return
        self.tails[value].add(array)
        if value in self.least_peaks:
            self.least_peaks[value] = min(self.least_peaks[value], float(array.max(-1).min()))
        for node, weights in self._layers.get(value, ()):
            self.moments[node.op, weights_key(weights)].add(self._rows(node, weights.static_shape(), array))

    def has_run(self, node: Node) -> bool:
        """One that gives no result has run if its graph has."""
        return (node if node.outputs else node.graph) in self._ran

    def seen(self, value: Value) -> Array:
        """The least and greatest values of a tensor or a constant, sorted."""
        const = value.const
        if const is None:
            values = self.tails[value].values()
        else:
            values = np.array([const.min(), const.max()] if const.size else [], np.float32)
        if values.size and np.isnan(values[-1]):
            raise Refusal(f"the model cannot be calibrated: on the data, '{value.label}' is not a number")
        return values

    def _rows(self, node: Node, shape: tuple[int, ...], x: Array) -> Array:
        """Some of the vectors that the weights are multiplied by."""
        sliding = node.trait(Sliding)
        if sliding is None:
            rows = x.reshape(-1, shape[-1])
            return rows[None, self._some(len(rows), shape[-1])]
        pads = [window.pads(size) for window, size in zip(sliding.windows, x.shape[1:3])]
        counts = [window.positions(size) or 0 for window, size in zip(sliding.windows, x.shape[1:3])]
        x = np.pad(x, [(0, 0), *pads, (0, 0)]) if any(map(any, pads)) else x
        chosen = self._some(len(x) * counts[0] * counts[1], shape[1] * shape[2] * x.shape[3])
        image, *corners = np.unravel_index(chosen, (len(x), *counts))
        down, across = (
            corner[:, None] * window.stride + np.arange(taps) * window.dilation
            for corner, window, taps in zip(corners, sliding.windows, shape[1:3])
        )
        patches = x[image[:, None, None], down[:, :, None], across[:, None, :]]
        depth = 1 if node.op == "tfl.DEPTHWISE_CONV_2D" else shape[3]
        groups = patches.reshape(len(chosen), -1, x.shape[3] // depth, depth)
        return groups.transpose(2, 0, 1, 3).reshape(groups.shape[2], len(chosen), -1)

    def _some(self, count: int, width: int) -> Array:
        most = max(_ELEMENTS_A_RUN // width, 8)
        return np.arange(count) if count <= most else self._random.integers(0, count, most)
