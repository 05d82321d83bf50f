"""Tells a fault from a near-tie or an ill-conditioned input, by seeing how far rounding moves the original itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import SurgeryError
from ..ir import Array, Value
from .measure import gaps_between
from .runners import Evaluated, Outcome, Outputs, Run, Runner, Trial
from .subject import reached_by_data

_FLOAT_NUDGE = 2e-6  # some 16 units in the last place: what reordering a long sum does
_COARSE_NUDGE = 2e-3  # enough to make a hybrid kernel round its inputs anew
_SIGMOID_ERROR = 2.0**-24
_ROUND_BITS = 12
_PAIRS = 3


def _nudged(array: Array, size: float, random: np.random.Generator) -> Array:
    """Round numbers such as 0, 2.5 and sizes are exact, so they stay."""
    noise = random.uniform(0.5, 1, array.shape) * random.choice([-size, size], array.shape)
    leading_bits = np.frexp(array)[0] * 2.0**_ROUND_BITS
    return np.where(leading_bits == np.round(leading_bits), array, array * (1 + noise)).astype(array.dtype)


def _nudged_input(array: Array, value: Value, size: float, random: np.random.Generator) -> Array:
    if array.dtype.kind == "f":
        return _nudged(array, size, random)
    if value.type.quant and abs(size) >= _COARSE_NUDGE:
        bounds = np.iinfo(array.dtype)
        steps = random.choice([-1, 0, 1], array.shape, p=[0.1, 0.8, 0.1]) * np.sign(size)
        return np.asarray(np.clip(array + steps, bounds.min, bounds.max), array.dtype)
    return array


def instability(runner: Runner, trial: Trial, coarse: bool) -> Outputs | None:
    """By run, output and element, how far the original moves when its numbers are nudged. None if it cannot be run.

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
    probes = [outcome for outcome in outcomes if isinstance(outcome, list)]
    if not isinstance(baseline, list) or not probes:
        return None
    return [
        [_spread(want, [probe[run][place] for probe in probes]) for place, want in enumerate(wants)]
        for run, wants in enumerate(baseline)
    ]


def _spread(want: Array, others: Sequence[Array]) -> Array:
    if any(other.shape != want.shape for other in others):
        return np.array(np.inf)
    return np.asarray(np.max([gaps_between(want, other) for other in others], axis=0))


def _probe(runner: Runner, trial: Trial, size: float, seed: int) -> Outcome:
    random = np.random.default_rng(seed)
    runs = []
    for run in trial.runs:
        values = runner.side.entries[run.entry].graph.inputs
        runs.append(Run(run.entry, [_nudged_input(*pair, size, random) for pair in zip(run.inputs, values)]))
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
