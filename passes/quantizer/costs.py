"""Finds the tensors whose rounding costs most, by trying it in the float model, and gives them 16 bits if need be."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from surgery.ext import INPUT, Array, Context, Node, Quant, Type, Value, integers, run_on_data

from ..decompose.probing import accepts
from .scales import Scales

_SAMPLES, _SAMPLES_FOR_TOTAL = 3, 12
_WORK, _FEWEST = 4000, 4  # how many nodes may be run, and how many tensors are tried whatever that takes
_THOROUGH = 20  # times as much, where the model would otherwise be refused
_SHARE_OF_LIMIT = 0.75  # the rest is for the weights' rounding, and for other samples
_ROUNDS = 6


class Costs:
    """A cost is the relative error of the worst output."""

    def __init__(self, context: Context, scales: Scales) -> None:
        self._context, self._scales = context, scales
        rounding = [node for node, scaling in scales.scalings.items() if scaling is integers.Scaling.OWN]
        ports = [value for graph in context.model.graphs for value in graph.inputs]
        self.tensors = [v for v in (*ports, *(v for node in rounding for v in node.outputs)) if integers.is_real(v)]

    def total(self) -> float:
        """With every tensor rounded."""
        return self._measure([self.tensors], _SAMPLES_FOR_TOTAL)[0]

    def each(self, work: int = _WORK) -> dict[Value, float]:
        """With one tensor rounded at a time, for as many of the noisiest as `work` allows. The costliest is first."""
        noise, spent = dict.fromkeys(self.tensors, 0.0), 0.0

        def weigh(value: Value, array: Array) -> None:
            nonlocal spent
            spent += 1 + array.size / 2000
            if value in noise and array.size:
                noise[value] += float(np.mean(np.abs(self._round(value, array) - array)) / (np.std(array) or 1.0))

        run_on_data(self._context.model, self._context, weigh, most=_SAMPLES)
        noisiest = sorted(noise, key=lambda value: -noise[value])[: max(int(work / (spent or 1)), _FEWEST)]
        costs = zip(noisiest, self._measure([[value] for value in noisiest], _SAMPLES))
        return dict(sorted(costs, key=lambda item: -item[1]))

    def _measure(self, choices: Sequence[Collection[Value]], samples: int) -> list[float]:
        observers = [self._rounding(set(chosen)) for chosen in ((), *choices)]
        wanted, *results = run_on_data(self._context.model, self._context, *observers, most=samples)
        return [_error(wanted, got) for got in results]

    def _rounding(self, chosen: set[Value]) -> Callable[[Value, Array], Array | None]:
        return lambda value, array: self._round(value, array) if value in chosen else None

    def _round(self, value: Value, array: Array) -> Array:
        for type in dict.fromkeys([self._scales.result_type(value).with_shape(None), self._scales.shared_type(value)]):
            assert type.quant is not None
            array = type.quant.dequantize(type.quant.quantize(array, type.dtype))
        return array


def widen_where_needed(context: Context, scales: Scales, costs: Costs) -> None:
    """If 8 bits throughout would lose too much, give 16 to the costliest tensors: up to a quarter of them."""
    tolerance = context.options.tolerance
    goal = _SHARE_OF_LIMIT * (integers.LOSS_LIMIT if tolerance is None else tolerance)
    if scales.dtype != "int8" or not _converts_between_widths(context) or costs.total() <= goal:
        return
    ranked = [value for value, cost in costs.each(_WORK * _THOROUGH).items() if cost > goal / 20]
    widened: list[Value] = []
    most = max(len(costs.tensors) // 4, _FEWEST)
    for step in range(_ROUNDS):
        while ranked and len(widened) < max(most >> (_ROUNDS - 1 - step), step + 1):
            value = ranked.pop(0)
            widened += [value] if scales.widen(value, context.target) else []
        if len(widened) >= most or not ranked or costs.total() <= goal:
            break
    if widened:
        names = ", ".join(f"'{layer_name(value)}'" for value in widened[:3])
        more = f" and {len(widened) - 3} more" if len(widened) > 3 else ""
        context.assume(f"16 bits for {names}{more}, since 8 would lose too much; a larger --tolerance keeps 8")


def layer_name(value: Value) -> str:
    return value.node.source[1] or value.label


def _converts_between_widths(context: Context) -> bool:
    narrow, wide = (Type(dtype, (1, 2), Quant((1.0,), (0,))) for dtype in ("int8", "int16"))
    pairs = [(narrow, wide), (wide, narrow)]
    return all(accepts(context.target, Node("tfl.QUANTIZE", Node(INPUT, (), [a]).outputs, [b])) for a, b in pairs)


def _error(wanted: Sequence[Sequence[Array]], got: Sequence[Sequence[Array]]) -> float:
    errors = [0.0]
    for first, second in zip(zip(*wanted), zip(*got)):
        want, have = (np.concatenate([x.ravel() for x in side]).astype(np.float64) for side in (first, second))
        errors.append(float(np.linalg.norm(have - want) / (np.linalg.norm(want) or 1)) if want.size == have.size else 1)
    return float(np.nanmax(errors))
