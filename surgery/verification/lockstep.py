"""Runs one model in step with another, so that a value that rounds the other way does not spread.

Each quantized tensor is checked on its own against its counterpart in the leading model. If they differ by no more
than one rounding does, the run goes on from the leader's values. Any other difference stays, and reaches the outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..ir import Array, Value
from .catalogue import Catalogue
from .runners import Evaluated, Outcome, Side, Trial
from .subject import is_quantizing

_SHORT_INTEGERS = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
_FLIPS_OF_A_SMALL_TENSOR = 2


class Grid(NamedTuple):
    """What a tensor is rounded to, and its size. Outside TFLite a tensor's type does not give its `scale`."""

    scale: tuple[float, ...] | str | None
    size: int


def is_fake_quantized(value: Value) -> bool:
    """Whether it holds floats that were rounded as if they were quantized."""
    return value.node.op.startswith(("tf.FakeQuant", "tf.QuantizeAndDequantize"))


def grid_of(value: Value, array: Array) -> Grid | None:
    """None if the tensor is not rounded more coarsely than float32 is."""
    if array.dtype in _SHORT_INTEGERS and value.type.quant:
        return Grid(value.type.quant.scale, array.size)
    if array.dtype in _SHORT_INTEGERS and is_quantizing(value.node.op):
        return Grid(None, array.size)
    return Grid("float", array.size) if array.dtype == np.float16 or is_fake_quantized(value) else None


def is_rounded_here(value: Value) -> bool:
    """Whether its node computes new numbers, as opposed to moving them or changing their sign's encoding."""
    node, spec = value.node, value.node.spec
    if node.op == "tfl.QUANTIZE" and (old := node.inputs[0].type.quant) and value.type.quant:
        return old.scale != value.type.quant.scale
    return spec is not None and not spec.moves_data and not node.graphs


class Trace:
    """The coarsely rounded tensors of one trial. `rounded` are the grids of those that were not merely moved."""

    def __init__(self) -> None:
        self.tensors: Catalogue[Grid] = Catalogue()
        self.grids: set[Grid] = set()
        self.rounded: set[Grid] = set()

    @staticmethod
    def of(runner: Evaluated, trial: Trial) -> Trace:
        trace, previous = Trace(), runner.evaluator.observer

        def keep(value: Value, array: Array) -> None:
            if (grid := trace.note(value, array)) and array.dtype.kind != "f":
                trace.tensors.add(grid, _signed(array))

        runner.evaluator.observer = keep
        try:
            runner.outcome(trial)
        finally:
            runner.evaluator.observer = previous
        return trace

    @property
    def rounds_floats(self) -> bool:
        """Whether it has float16 or fake-quantized tensors, which cannot be followed."""
        return any(grid.scale == "float" for grid in self.rounded)

    def note(self, value: Value, array: Array) -> Grid | None:
        if grid := grid_of(value, array):
            self.grids.add(grid)
            if is_rounded_here(value):
                self.rounded.add(grid)
        return grid


class Follower(Evaluated):
    """Runs each trial in step with the trace that `lead` gives for it.

    `has_strays` says that one of the two models has rounded a tensor that has no counterpart in the other.
    """

    def __init__(self, side: Side, lead: Callable[[Trial], Trace]) -> None:
        super().__init__(side)
        self._lead = lead
        self.has_strays = False

    def outcome(self, trial: Trial) -> Outcome:
        leader, own, paired = self._lead(trial), Trace(), set[Grid]()
        previous = self.evaluator.observer

        def follow(value: Value, array: Array) -> Array | None:
            grid = own.note(value, array)
            if grid and array.dtype.kind != "f" and is_rounded_here(value):
                theirs, array = _counterpart(grid, array, leader)
                paired.update((grid, theirs) if theirs else ())
            changed = previous(value, array) if previous else None
            return array if changed is None else changed

        self.evaluator.observer = follow
        try:
            return super().outcome(trial)
        finally:
            self.evaluator.observer = previous
            self.has_strays |= bool((own.rounded | leader.rounded) - (own.grids & leader.grids) - paired)


def _counterpart(grid: Grid, array: Array, leader: Trace) -> tuple[Grid | None, Array]:
    """The leader's tensor that is within one rounding of this one, in this one's form; else this one."""
    own = _signed(array)
    # Rounding moves a value by half a step. A shift of all elements by a whole step is something else.
    fewest = own.size // 2 + _FLIPS_OF_A_SMALL_TENSOR + 1
    best: tuple[Grid | None, Array] = None, array
    for theirs, other, layout in leader.tensors.near(own, 1):
        if other.dtype == own.dtype and (grid.scale == theirs.scale or None in (grid.scale, theirs.scale)):
            steps = layout.apply(other).astype(np.int32) - own
            if (flips := np.count_nonzero(steps)) < fewest and np.abs(steps).max() <= 1:
                fewest, best = int(flips), (theirs, np.asarray(array + steps, array.dtype))
            if not fewest:
                break
    return best


def _signed(array: Array) -> Array:
    """uint8 and int8 tensors hold the same values 128 apart."""
    if array.dtype.kind == "i":
        return array
    return np.asarray(array.astype(np.int32) - (1 << 8 * array.itemsize - 1), f"int{8 * array.itemsize}")
