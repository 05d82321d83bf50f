"""Checks each weight that was rounded anew against its original, and then gives both models the same weights.

Rounding moves a weight by half a quantization step at most. Only that much is taken out of the comparison.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..dialects.tflite.operands import real_operands
from ..errors import Decline
from ..ir import CONST, Array, Builder, Model, Node, Type, Value, constant_node
from ..ops.traits import Layer
from .catalogue import Catalogue
from .subject import grids_of

_SAME_TENSOR = 0.9  # the share of elements that must be within the bound; the others stay, and count as faults
_FLOAT_ERROR = 1e-6


class SameWeights(NamedTuple):
    """Copies of two models. `has_strays`: the second has rounded weights whose originals could not be found."""

    before: Model
    after: Model
    has_strays: bool


@dataclass(eq=False)
class _Weight:
    """The constant `value`, which its model stored as `stored`, of `type`."""

    value: Value
    stored: Array
    type: Type

    @property
    def grid(self) -> set[float | str]:
        return grids_of(self.type)

    @cached_property
    def real(self) -> Array:
        return self.type.quant.dequantize(self.stored) if self.type.quant else np.asarray(self.stored, np.float32)

    @property
    def half_step(self) -> Array:
        """By element."""
        if quant := self.type.quant:
            step = quant._replace(zero_point=(0,) * len(quant.scale)).dequantize(np.ones_like(self.stored))
        else:
            step = np.abs(np.spacing(self.stored)).astype(np.float32)
        return np.asarray(step * (0.5 + 256 * _FLOAT_ERROR) + np.abs(self.real) * _FLOAT_ERROR)

    @property
    def integers(self) -> tuple[int, float] | None:
        """Tells the stored integers from others, whatever their layout and zero point."""
        return (self.stored.size, round(float(self.stored.std()), 9)) if self.stored.dtype.kind in "iu" else None

    def overwrite(self, real: Array) -> bool:
        """False if the model can only hold it quantized."""
        if self.value.dtype == "float32":
            self.value.node.attrs["value"] = np.asarray(real, np.float32)
        return self.value.dtype == "float32"


def with_same_weights(before: Model, after: Model) -> SameWeights:
    before, after = before.copy(), after.copy()
    olds, news = list(_weights(before)), list(_weights(after))
    old_grids, new_grids = ({step for weight in side for step in weight.grid} for side in (olds, news))
    originals = _catalogue([weight for weight in olds if weight.grid or weight.stored.dtype.kind == "f"])
    strays = [new for new in news if new.grid - old_grids and not _align(new, originals, is_result=True)]
    # The models may also come the other way round: the rounded one first.
    floats = _catalogue([new for new in news if new.type.dtype == "float32"])
    for old in olds:
        if old.grid - new_grids:
            _align(old, floats, is_result=False)
    kept = {old.integers for old in olds if old.integers} if strays else set()
    return SameWeights(before, after, any(stray.integers not in kept for stray in strays))


def _catalogue(weights: list[_Weight]) -> Catalogue[_Weight]:
    catalogue: Catalogue[_Weight] = Catalogue()
    for weight in weights:
        catalogue.add(weight, weight.real)
    return catalogue


def _align(rounded: _Weight, others: Catalogue[_Weight], is_result: bool) -> bool:
    """Find what a weight was rounded from, and make the two equal where they are within half a step."""
    bound = rounded.half_step
    found = [
        (np.abs(layout.apply(real) - rounded.real) <= bound, other, layout)
        for other, real, layout in others.near(rounded.real, float(bound.max(initial=0)))
    ]
    if not found:
        return False
    is_within, other, layout = max(found, key=lambda match: match[0].sum())
    if is_within.mean() < _SAME_TENSOR:
        return False
    source = layout.apply(other.real)
    edits = [
        (other, layout.undo(np.where(is_within, rounded.real, source))),
        (rounded, np.where(is_within, source, rounded.real)),
    ]
    # The original is changed if it can be, so that the result's own file may still be the one that runs.
    return any(weight.overwrite(real) for weight, real in (edits if is_result else edits[::-1]))


def _weights(model: Model) -> Iterator[_Weight]:
    """Every numeric constant. The quantized ones of layers become floats, so that they can hold any value."""
    widened: dict[tuple[Value, Type], _Weight] = {}
    for node in list(model.walk()):
        for slot, operand in _quantized_constants(node):
            assert node.graph is not None
            key = node.inputs[slot], operand.type
            if key not in widened:
                weight = widened[key] = _Weight(operand, operand.constant(), operand.type)
                weight.value = node.graph.add(constant_node(weight.real, name=node.inputs[slot].label)).output
            node.graph.set_input(node, slot, widened[key].value)
    yield from widened.values()
    made = {weight.value for weight in widened.values()}
    for node in model.walk():
        array = node.output.const if node.op == CONST else None
        if array is not None and array.dtype.kind in "iuf" and node.output.is_used and node.output not in made:
            yield _Weight(node.output, array, node.output.type)


def _quantized_constants(node: Node) -> list[tuple[int, Value]]:
    """A layer's operands by position, with the scales that its kernel really uses."""
    layer = node.trait(Layer) if node.is_quantized else None
    # An integer bias takes its scale from the weights, so it must become float with them.
    fixed = [node.operand(slot) for slot in (layer.weights, layer.bias) if slot is not None] if layer else []
    has_weights = node.is_hybrid or (layer and all(x is None or x.const is not None for x in fixed))
    if has_weights and node.op.startswith("tfl."):
        with suppress(Decline):
            operands = enumerate(real_operands(Builder(), node, dequantize=False))
            return [(slot, x) for slot, x in operands if x.const is not None and x.is_quantized]
    return []
