"""Finds a tensor of one model among those of another by its contents, since repairs change names and layouts."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..ir import Array

Label = TypeVar("Label")

_QUANTILES = np.linspace(0.03, 0.97, 12)
_NEAREST = 8
_HIGHEST_PERMUTED_RANK = 5


class Layout(NamedTuple):
    """How an array of the shape `source` becomes one of the shape `target`, leaving aside axes of size 1."""

    source: tuple[int, ...]
    order: tuple[int, ...]
    target: tuple[int, ...]

    def apply(self, array: Array) -> Array:
        return array.squeeze().transpose(self.order).reshape(self.target)

    def undo(self, array: Array) -> Array:
        sizes = _squeezed(self.source)
        permuted = array.reshape([sizes[axis] for axis in self.order])
        return permuted.transpose(np.argsort(self.order)).reshape(self.source)


class Catalogue(Generic[Label]):
    """Arrays, each with a label. All are added before the first is looked for."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[tuple[Label, Array]]] = defaultdict(list)
        self._fingerprints: dict[int, Array] = {}

    def add(self, label: Label, array: Array) -> None:
        if array.size:
            self._by_size[array.size].append((label, array))

    def near(self, array: Array, reach: float) -> Iterator[tuple[Label, Array, Layout]]:
        """Arrays that may hold the same elements, give or take `reach`, in each layout that fits. Likeliest first."""
        entries = self._by_size.get(array.size)
        if not entries:
            return
        if array.size not in self._fingerprints:
            self._fingerprints[array.size] = np.array([_fingerprint(other) for _, other in entries])
        distances = np.abs(self._fingerprints[array.size] - _fingerprint(array))
        close = np.flatnonzero(np.median(distances, axis=1) <= reach)
        for position in close[np.argsort(distances[close].sum(axis=1), kind="stable")][:_NEAREST]:
            label, other = entries[position]
            yield from ((label, other, layout) for layout in _layouts(other.shape, array.shape))


def _fingerprint(array: Array) -> Array:
    """Quantiles do not depend on the layout, and move no further than the elements do."""
    ordered = np.sort(array, axis=None, kind="stable" if array.itemsize < 4 else None)
    return np.asarray(ordered[(_QUANTILES * array.size).astype(int)], np.float64)


def _layouts(source: tuple[int, ...], target: tuple[int, ...]) -> Iterator[Layout]:
    sizes, wanted = _squeezed(source), _squeezed(target)
    orders = itertools.permutations(range(len(sizes)))
    yield Layout(source, next(orders), target)
    if len(sizes) <= _HIGHEST_PERMUTED_RANK:
        yield from (Layout(source, order, target) for order in orders if [sizes[axis] for axis in order] == wanted)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
