"""The user's samples, divided into those that calibrate a quantized model and those that measure its loss."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..errors import Refusal, UsageError
from ..ir import Array, Graph, Model, Type, Value, numpy_dtype
from ..ops.traits import Recurrent
from ..progress import counted
from ..rewrite import Context
from ..runtimes import CannotEvaluate, EvaluationError, Evaluator
from ..runtimes.evaluator import Observer
from . import data
from .mapping import mapped
from .pairing import Entry, pair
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
    runs = data.read_runs(mapped(context.options.data) or context.options.data, context.limits)
    singly = [type.with_shape((1, *type.shape[1:])) if (type.shape or (1,))[0] is None else type for type in types]  # type: ignore[index]
    with suppress(UsageError):
        return data.feeds(runs, entry, singly, pinned)
    return data.feeds(runs, entry, types, pinned)


class Lenient(Evaluator):
    """Runs all that it can. An output that needs an op that it does not know, such as a custom one, is left empty."""

    def _output(self, graph: Graph, position: int, result: Any) -> Array:
        try:
            return super()._output(graph, position, result)
        except CannotEvaluate:
            return np.zeros(0, np.float32)


class _Watched(Lenient):
    """Its observer also sees what each graph is called with."""

    def call(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        return super().call(graph, [self._observed(value, x) for value, x in zip(graph.inputs, arguments)])


def run_on_data(
    model: Model, context: Context, observers: Sequence[Observer], most: int | None
) -> list[list[list[Array]]]:
    evaluator, streams = _Watched(model, context.limits), is_stream(model, context)
    entries = [_Feeder(entry, context, streams, most) for entry in pair(model, model, {}).before]
    results: list[list[list[Array]]] = []
    for evaluator.observer in observers:
        evaluator.reset()
        runs = (outputs for entry in entries for outputs in entry.runs(evaluator))
        results.append([outputs for outputs in runs if most])
    return results


class _Feeder:
    """Runs one entry point on its calibration samples, and hands back the state that became inputs and outputs."""

    def __init__(self, entry: Entry, context: Context, streams: bool, most: int | None) -> None:
        graph, self._index, self._streams = entry.graph, entry.index, streams
        states = {at: own for at, v in enumerate(graph.inputs) for own in context.carried if own.input == v.label}
        self._carried = {at: graph.output_names.index(state.output) for at, state in states.items()}
        start = {state.input: _initial(graph.inputs[at], state.initial) for at, state in states.items()}
        self._samples = samples_for(entry, [value.type for value in graph.inputs], context, start)
        for number, inputs in enumerate(self._samples):
            for value, array in zip(graph.inputs, inputs):
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise UsageError(f"sample {number} of the data has a NaN or an infinity in '{value.label}'")
        chosen = divide(len(self._samples), streams).calibrating
        self._chosen = chosen[:: 1 if streams or not most else max(len(chosen) // most, 1)][:most]

    def runs(self, evaluator: Evaluator) -> Iterator[list[Array]]:
        outputs: list[Array] = []
        for number in counted(self._chosen, len(self._chosen), "calibrating on sample"):
            inputs = list(self._samples[number])
            for at, place in self._carried.items() if outputs else ():
                inputs[at] = outputs[place]
            if not self._streams:
                evaluator.variable_tensors.clear()
            try:
                outputs = evaluator.run(inputs, self._index)
            except EvaluationError as error:
                raise Refusal(f"the model cannot be calibrated: on sample {number} of the data, {error}") from error
            yield outputs


def _initial(value: Value, given: Array | None) -> Array:
    return np.zeros(value.static_shape(), numpy_dtype(value.dtype)) if given is None else given
