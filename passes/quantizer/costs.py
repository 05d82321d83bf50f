"""Finds the layers whose rounding costs most, by rounding one at a time in the float model."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from surgery.ext import Array, Context, Type, Value, integers, run_on_data

from .scales import Scales

_SAMPLES = 3
_WORK, _FEWEST = 4000, 4  # how many nodes may be run, and how many layers are tried whatever that takes


def rounding_costs(context: Context, scales: Scales) -> dict[Value, float]:
    """For the likeliest tensors, the relative error that rounding that one alone gives the worst output."""
    model = context.model
    rounded = [node for node, scaling in scales.scalings.items() if scaling is integers.Scaling.OWN]
    values = [v for graph in model.graphs for v in graph.inputs] + [v for node in rounded for v in node.outputs]
    types = {value: scales.result_type(value) for value in values if integers.is_real(value)}
    noise = dict.fromkeys(types, 0.0)
    work = 0.0

    def weigh(value: Value, array: Array) -> None:
        nonlocal work
        work += 1 + array.size / 2000
        if value in types and array.size:
            noise[value] += float(np.median(np.abs(_round(array, types[value]) - array)) / (np.std(array) or 1.0))

    (wanted,) = run_on_data(model, context, weigh, most=_SAMPLES)
    likeliest = sorted(types, key=lambda value: -noise[value])[: max(int(_WORK / (work or 1)), _FEWEST)]
    results = run_on_data(model, context, *(_rounding(value, types[value]) for value in likeliest), most=_SAMPLES)
    return {value: _error(wanted, got) for value, got in zip(likeliest, results)}


def _round(array: Array, type: Type) -> Array:
    assert type.quant is not None
    return type.quant.dequantize(type.quant.quantize(array, type.dtype))


def _rounding(chosen: Value, type: Type) -> Callable[[Value, Array], Array | None]:
    return lambda value, array: _round(array, type) if value is chosen else None


def _error(wanted: Sequence[Sequence[Array]], got: Sequence[Sequence[Array]]) -> float:
    errors = [0.0]
    for first, second in zip(zip(*wanted), zip(*got)):
        want, have = (np.concatenate([x.ravel() for x in side]).astype(np.float64) for side in (first, second))
        errors.append(float(np.linalg.norm(have - want) / (np.linalg.norm(want) or 1)) if want.size == have.size else 1)
    return float(np.nanmax(errors))
