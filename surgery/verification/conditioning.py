"""Tells a fault from a near-tie or an ill-conditioned input, by seeing how far rounding moves the original itself."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from ..errors import SurgeryError
from ..ir import CONST, Array, Model, Value
from .lockstep import grid_of, is_fake_quantized, is_rounded_here
from .measure import gaps_between
from .runners import Evaluated, Outcome, Outputs, Run, Runner, Side, Trial
from .subject import Subject, grids_of, reached_by_data
from .ties import with_ties_in_order

_FLOAT_NUDGE = 2e-6  # some 16 units in the last place: what reordering a long sum does
_COARSE_NUDGE = 2e-3  # enough to make a hybrid kernel round its inputs anew
_SIGMOID_ERROR = 2.0**-24
_ROUND_BITS = 12
_PAIRS = 3
_DITHERED_SHARE = 1 / 6  # a step in so many elements has twice the variance of rounding them all


def _nudged(array: Array, size: float, random: np.random.Generator) -> Array:
    """Round numbers such as 0, 2.5 and sizes are exact, so they stay."""
    noise = random.uniform(0.5, 1, array.shape) * random.choice([-size, size], array.shape)
    leading_bits = np.frexp(array)[0] * 2.0**_ROUND_BITS
    return np.where(leading_bits == np.round(leading_bits), array, array * (1 + noise)).astype(array.dtype)


def _nudged_input(array: Array, is_quantized: bool, size: float, random: np.random.Generator) -> Array:
    if array.dtype.kind == "f":
        return _nudged(array, size, random)
    if is_quantized and abs(size) >= _COARSE_NUDGE:
        bounds = np.iinfo(array.dtype)
        steps = random.choice([-1, 0, 1], array.shape, p=[0.1, 0.8, 0.1]) * np.sign(size)
        return np.asarray(np.clip(array + steps, bounds.min, bounds.max), array.dtype)
    return array


def instability(runner: Runner, trial: Trial, coarse: bool) -> Outputs | None:
    """By run, output and element, how far a model moves when its numbers are nudged. None if it cannot be run.

    Nudges come in opposite pairs, so that one of each pair crosses any threshold that lies close.
    """
    try:
        (baseline,) = runner.run([trial])
        outcomes = [
            _probe(runner, trial, sign * (_COARSE_NUDGE if coarse else _FLOAT_NUDGE), seed)
            for seed in range(1, _PAIRS + 1)
            for sign in (1, -1)
        ]
    except SurgeryError:
        return None
    if not isinstance(baseline, list):
        return None
    # Any nudge reorders the boxes that tie. That would excuse every fault in them.
    probes = [outcome for outcome in outcomes if isinstance(outcome, list)]
    return spread_of(baseline, with_ties_in_order(runner.side, trial, baseline, probes))


def own_rounding(side: Side, trial: Trial, exact_grids: Set[float | str]) -> Outputs | None:
    """As `instability`, when each coarsely rounded tensor is moved as rounding it anew would move it.

    Weights on `exact_grids` stay as they are.
    """
    try:
        baseline = Evaluated(side).outcome(trial)
        return spread_of(baseline, [_dithered_run(side, trial, exact_grids, seed) for seed in range(2 * _PAIRS)])
    except SurgeryError:
        return None


def side_of_copy(copy: Model, side: Side) -> Side:
    entries = [replace(entry, graph=copy.graphs[entry.index]) for entry in side.entries]
    return replace(side, subject=Subject(copy), entries=entries)


def _dithered_run(side: Side, trial: Trial, exact_grids: Set[float | str], seed: int) -> Outcome:
    random = np.random.default_rng(seed)
    if side.subject.weight_grids - exact_grids:
        side = side_of_copy(side.subject.model.copy(), side)
        for value in (node.output for node in side.subject.model.find(CONST)):
            array = value.const
            if array is not None and grid_of(value, array) and grids_of(value.type) - exact_grids:
                value.node.attrs["value"] = _dithered(value, array, random)
    runner = Evaluated(side)
    runner.evaluator.observer = lambda value, array: (
        _dithered(value, array, random) if grid_of(value, array) and is_rounded_here(value) else None
    )
    return runner.outcome(trial)


def _dithered(value: Value, array: Array, random: np.random.Generator) -> Array:
    """Zero and the ends of the range come from clipping, which is exact, so they stay."""
    share = max(_DITHERED_SHARE, 2 / (array.size or 1))
    signs = random.choice([-1, 1], array.shape) * (random.random(array.shape) < share)
    if array.dtype.kind == "f":
        levels = np.diff(np.unique(array)) if is_fake_quantized(value) else np.empty(0)
        step = levels.min() if levels.size else np.nan_to_num(np.spacing(array))
        return np.asarray(array + signs * step * (array != 0), array.dtype)
    bounds = np.iinfo(array.dtype)
    zero = value.type.quant.zero_point[0] if value.type.quant else bounds.min
    return np.asarray(array + signs * ((array > bounds.min) & (array < bounds.max) & (array != zero)), array.dtype)


def spread_of(baseline: Outcome, outcomes: Sequence[Outcome]) -> Outputs | None:
    """By run, output and element, the furthest that any of `outcomes` lies from `baseline`."""
    probes = [outcome for outcome in outcomes if isinstance(outcome, list)]
    if not isinstance(baseline, list) or not probes:
        return None
    return [
        [_spread(want, [probe[run][place] for probe in probes]) for place, want in enumerate(wants)]
        for run, wants in enumerate(baseline)
    ]


def largest_of(first: Outputs | None, second: Outputs | None) -> Outputs | None:
    """The larger of two spreads, by element. A second whose shapes differ is no rounding, and does not count."""
    if first is None or second is None:
        return first
    return [
        [np.maximum(a, np.nan_to_num(b, posinf=0)) if a.shape == b.shape else a for a, b in zip(*run)]
        for run in zip(first, second)
    ]


def _spread(want: Array, others: Sequence[Array]) -> Array:
    if any(other.shape != want.shape for other in others):
        return np.array(np.inf)
    return np.asarray(np.max([gaps_between(want, other) for other in others], axis=0))


def _probe(runner: Runner, trial: Trial, size: float, seed: int) -> Outcome:
    random = np.random.default_rng(seed)
    runs = []
    for run in trial.runs:
        entry = runner.side.entries[run.entry]
        quantized = [source for source, value in zip(entry.sources, entry.graph.inputs) if value.type.quant]
        inputs = [_nudged_input(array, at in quantized, size, random) for at, array in enumerate(run.inputs)]
        runs.append(Run(run.entry, inputs))
    if not isinstance(runner, Evaluated):
        return runner.run([Trial(runs)])[0]
    graphs = runner.side.subject.model.graphs
    live = {node for graph in graphs for node in reached_by_data(graph, graph.inputs)}

    def jitter(value: Value, array: Array) -> Array | None:
        node, spec = value.node, value.node.spec
        computes = spec is not None and not spec.moves_data and (node in live or node.graph not in graphs)
        if not computes or array.dtype.kind != "f":
            return None
        if node.hub_op == "tf.Sigmoid":  # runtimes approximate it to an absolute error, however small it is
            array = np.asarray(array + np.copysign(_SIGMOID_ERROR, size), array.dtype)
        return _nudged(array, size / 8, random)

    runner.evaluator.observer, runner.evaluator.seed = jitter, seed
    try:
        return runner.outcome(Trial(runs))
    finally:
        runner.evaluator.observer, runner.evaluator.seed = None, 0
