"""The user's samples, divided into those that calibrate a quantized model and those that measure its loss."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import Refusal, UsageError
from ..ir import Array, Model, Type, Value, numpy_dtype
from ..ops.traits import Recurrent
from ..rewrite import Context
from ..runtimes import EvaluationError, Evaluator
from . import data
from .pairing import Entry, bare, pair
from .subject import Subject

# Below this many samples, none can be spared.
FEW_SAMPLES = 20
_SPARED_SHARE, _MOST_SPARED = 5, 200


class Division(NamedTuple):
    """Positions of samples. With too few of them, both parts hold all."""

    calibrating: Sequence[int]
    measuring: Sequence[int]


def divide(count: int, is_stream: bool) -> Division:
    """A stream gives up its end. Other data may be sorted by class, so it gives up samples from all over."""
    if count < FEW_SAMPLES:
        return Division(range(count), range(count))
    spared = min(count // _SPARED_SHARE, _MOST_SPARED)
    if is_stream:
        return Division(range(count - spared), range(count - spared, count))
    order = np.random.default_rng(0).permutation(count).tolist()
    return Division(sorted(order[spared:]), sorted(order[:spared]))


def is_stream(model: Model, context: Context) -> bool:
    """Whether a run depends on those before it. A fused cell that sees a whole sequence is reset for each."""
    nodes = Subject(model).nodes
    cells = [cell for node in nodes if (cell := node.trait(Recurrent))]
    return bool(context.carried) or any(c.streams for c in cells) or any(n.op == "state.write" for n in nodes)


def samples_for(
    entry: Entry, types: Sequence[Type], context: Context, pinned: Mapping[str, Array]
) -> list[list[Array]]:
    """The inputs of each run on `--data`, one sample a run wherever the batch is open."""
    runs = data.read_runs(context.options.data, context.limits)
    singly = [type.with_shape((1, *type.shape[1:])) if (type.shape or (1,))[0] is None else type for type in types]  # type: ignore[index]
    with suppress(UsageError):
        return data.feeds(runs, entry, singly, pinned)
    return data.feeds(runs, entry, types, pinned)


def run_on_data(
    model: Model, context: Context, observer: Callable[[Value, Array], Array | None], most: int | None
) -> list[list[Array]]:
    evaluator = Evaluator(model, context.limits)
    evaluator.observer = observer
    streams, results = is_stream(model, context), []
    for entry in pair(model, model, {}).before:
        graph = entry.graph
        carried = {
            at: (graph.output_names.index(state.output), state.initial)
            for at, value in enumerate(graph.inputs)
            for state in context.carried
            if bare(state.input) == bare(value.label)
        }
        start = {graph.inputs[at].label: _initial(graph.inputs[at], initial) for at, (_, initial) in carried.items()}
        samples = samples_for(entry, [value.type for value in graph.inputs], context, start)
        chosen = divide(len(samples), streams).calibrating
        outputs: list[Array] = []
        for number in chosen[: most if streams else None : 1 if streams else -(-len(chosen) // (most or len(chosen)))]:
            inputs = [
                outputs[carried[at][0]] if outputs and at in carried else x for at, x in enumerate(samples[number])
            ]
            if not streams:
                evaluator.variable_tensors.clear()
            inputs = [x if (other := observer(value, x)) is None else other for value, x in zip(graph.inputs, inputs)]
            try:
                outputs = evaluator.run(inputs, entry.index)
            except EvaluationError as error:
                raise Refusal(f"the model cannot be calibrated: on sample {number} of the data, {error}") from error
            results += [outputs] if most else []
    return results


def _initial(value: Value, given: Array | None) -> Array:
    return np.zeros(value.static_shape(), numpy_dtype(value.dtype)) if given is None else given
