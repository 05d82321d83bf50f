"""Runs trials on one model, in the evaluator or in a real runtime, behind one interface."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .. import formats
from ..errors import SurgeryError
from ..ir import Array, Graph
from ..limits import Limits
from ..progress import counted
from ..rewrite import Carried
from ..runtimes import Call, CannotEvaluate, EvaluationError, Evaluator, RuntimeFailure, Workers
from ..runtimes.choice import Choice, choices
from ..runtimes.registry import RUNTIMES, Runtime
from .pairing import Entry, Feedback, bare
from .subject import Subject

EVALUATOR = "the NumPy evaluator"


class Run(NamedTuple):
    """Values for the inputs of the original's entry point number `entry`."""

    entry: int
    inputs: Sequence[Array]


@dataclass(eq=False)
class Trial:
    """Consecutive runs from fresh state."""

    runs: Sequence[Run]
    description: str = ""


Outputs = list[list[Array]]  # by run, then in the original's order
Outcome = Outputs | SurgeryError


@dataclass
class Side:
    """One model of the two. `clears` says that its variable tensors are zeroed before each run."""

    subject: Subject
    entries: Sequence[Entry]
    pinned: Mapping[str, Array]
    limits: Limits
    clears: bool = False
    carried: Sequence[Carried] = ()
    distrusts_runtime: bool = False


def shapes_of(side: Side, runs: Iterable[Run]) -> dict[str, list[tuple[int, ...]]]:
    """By the name of each of the original's inputs, the shapes that it had."""
    seen: dict[str, dict[tuple[int, ...], None]] = {}
    for run in runs:
        for value, array in zip(side.entries[run.entry].graph.inputs, run.inputs):
            seen.setdefault(value.label, {})[array.shape] = None
    return {name: list(shapes) for name, shapes in seen.items()}


class Runner:
    """`run` gives an error for a trial whose inputs are refused, and raises if the model cannot be run at all."""

    title: str
    is_target = False  # it is the runtime that the model is meant for, in the right release

    def __init__(self, side: Side) -> None:
        self.side = side
        self._outcomes: dict[Trial, Outcome] = {}

    def run(self, trials: Sequence[Trial]) -> list[Outcome]:
        missing = [trial for trial in trials if trial not in self._outcomes]
        if missing:
            self._outcomes.update(zip(missing, self._run(missing)))
        return [self._outcomes[trial] for trial in trials]

    @property
    def keeps_state(self) -> bool:
        """Whether the runs so far may have changed any state."""
        return self.side.subject.has_state

    def prefetch(self, trials: Sequence[Trial]) -> None:
        """Begin on trials that will probably be asked for, if that can be done in the background."""

    def _run(self, trials: Sequence[Trial]) -> Sequence[Outcome]:
        raise NotImplementedError

    def _feeds(self, trial: Trial) -> Iterator[tuple[Entry, list[Array | int]]]:
        """Each run's inputs in this model's order. A number stands for that output of the run before."""
        previous = None
        for run in trial.runs:
            entry = self.side.entries[run.entry]
            yield entry, [
                (source.output if previous is entry else source.initial)
                if isinstance(source, Feedback)
                else run.inputs[source]
                for source in entry.sources
            ]  # fmt: skip
            previous = entry


class Evaluated(Runner):
    title = EVALUATOR

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.evaluator = Evaluator(side.subject.model, side.limits, side.pinned)

    def _run(self, trials: Sequence[Trial]) -> Sequence[Outcome]:
        return [self.outcome(trial) for trial in trials]

    @property
    def keeps_state(self) -> bool:
        return self.evaluator.wrote_state

    def outcome(self, trial: Trial) -> Outcome:
        """Run a trial anew."""
        self.evaluator.reset()
        outputs: Outputs = []
        results: list[Array] = []
        for entry, feeds in counted(self._feeds(trial), len(trial.runs), "run"):
            if self.side.clears:
                self.evaluator.variable_tensors.clear()
            inputs = [results[feed] if isinstance(feed, int) else feed for feed in feeds]
            try:
                results = self.evaluator.run(inputs, entry.index)
            except CannotEvaluate:
                raise
            except EvaluationError as error:
                return error
            outputs.append([results[place] for place in entry.picks])
        return outputs


class Real(Runner):
    def __init__(self, side: Side, choice: Choice, workers: Workers, model: Path | bytes) -> None:
        super().__init__(side)
        self.runtime, self.title, self.is_target = choice.runtime, choice.title, choice.is_target
        self._worker, self._model = choice.worker(workers), model
        self._begun: Sequence[Trial] = ()
        self._settings: dict[str, bool] = {}

    def with_settings(self, **settings: bool) -> Real:
        """The same model in the same runtime, whose adapter is made with these keywords."""
        twin = copy(self)
        twin._settings, twin._outcomes, twin._begun = settings, {}, ()
        return twin

    def prefetch(self, trials: Sequence[Trial]) -> None:
        self._submit(trials)
        self._begun = trials

    def _run(self, trials: Sequence[Trial]) -> Sequence[Outcome]:
        begun, self._begun = self._begun, ()
        if list(begun) != list(trials):
            self._submit(trials)
        outcomes: list[Outcome] = []
        for trial, results in zip(trials, self._worker.collect()):
            if isinstance(results, RuntimeFailure):
                outcomes.append(results)
            else:
                entries = [self.side.entries[run.entry] for run in trial.runs]
                cleared = [_without_leftovers(entry.graph, arrays) for entry, arrays in zip(entries, results)]
                outcomes.append([[arrays[place] for place in entry.picks] for entry, arrays in zip(entries, cleared)])
        return outcomes

    def _submit(self, trials: Sequence[Trial]) -> None:
        series = [[self._call(entry, feeds) for entry, feeds in self._feeds(trial)] for trial in trials]
        self._worker.submit(self._model, series, self.side.subject.has_state, **self._settings)

    def _call(self, entry: Entry, feeds: list[Array | int]) -> Call:
        if entry.index and entry.signature:
            keys = [[names[-1] for names in side] for side in (entry.input_names, entry.output_names)]
            return Call(feeds, keys[0], keys[1], entry.signature.key, self.side.clears)
        return call_for(entry.graph, feeds, self.runtime)._replace(clear=self.side.clears)


def _without_leftovers(graph: Graph, results: Sequence[Array]) -> Sequence[Array]:
    """TFLite's detection op leaves whatever was in memory behind its last detection. That is taken as zeros."""
    cleared = list(results)
    for place, value in enumerate(graph.outputs):
        *lists, count = value.node.outputs
        if value.node.op == "custom.TFLite_Detection_PostProcess" and value in lists and count in graph.outputs:
            from ..dialects.tflite.custom import written_rows

            cleared[place] = cleared[place].copy()
            cleared[place][:, ~written_rows(value.node, int(results[graph.outputs.index(count)].item()))] = 0
    return cleared


def call_for(graph: Graph, feeds: Sequence[Array | int], runtime: Runtime) -> Call:
    """One run of a file's main graph."""
    inputs, outputs = [value.label for value in graph.inputs], graph.output_names
    if runtime.format == "pb":
        from ..formats.tensorflow import tensor_name

        inputs, outputs = list(map(tensor_name, inputs)), list(map(tensor_name, outputs))
    return Call(feeds, inputs, outputs, output_types=[(value.dtype, value.shape) for value in graph.outputs])


def is_too_large(subject: Subject, limits: Limits) -> bool:
    """Whether it computes a tensor beyond the limit. A real runtime would try to allocate that."""
    computed = (value for node in subject.nodes if node.inputs for value in node.outputs)
    return any((value.type.nbytes or 0) > limits.folded_bytes for value in computed)


def real_runtime(side: Side, entries: Sequence[int], workers: Workers) -> Choice | None:
    """The best runtime at hand that should be able to run these entry points of a side, if there is one."""
    subject, chosen = side.subject, [side.entries[entry] for entry in entries]
    defaults = {node.name for node in subject.nodes if node.op == "tf.PlaceholderWithDefault"}
    pins_inside = not defaults.union(subject.model.variables).isdisjoint(map(bare, side.pinned))
    others = [entry for entry in chosen if entry.index]
    is_out_of_reach = not all(entry.signature for entry in others)
    if subject.has_flex_ops or subject.needs_initializing or side.distrusts_runtime or pins_inside or is_out_of_reach:
        return None
    if is_too_large(subject, side.limits):
        return None
    found = choices(subject.runtime, subject.model.format, workers, workers.python)
    return next((choice for choice in found if choice.runtime.has_signatures or not others), None)


def runners(evaluated: Evaluated, entries: Sequence[int], workers: Workers, is_original: bool) -> Iterator[Runner]:
    """The ways to run a side, best first."""
    side = evaluated.side
    subject, runtime = side.subject, real_runtime(side, entries, workers)
    goes_first = not (runtime and runtime.can_wait) or subject.prefers_tensorflow
    # A cut original is worth writing out: the evaluator shares each op's definition with the repairs.
    is_worth_writing = bool(subject.runtime) or (is_original and not subject.is_heavy)
    if runtime and goes_first and (model := subject.path or (is_worth_writing and _serialized(side))):
        yield Real(side, runtime, workers, model)
        if other := RUNTIMES.get(runtime.runtime.second_try):
            yield Real(side, Choice(other, other.title, python=runtime.python), workers, model)
        runtime = None
    yield evaluated
    if runtime and (model := subject.path or _serialized(side)):
        yield Real(side, runtime, workers, model)


def _serialized(side: Side) -> bytes | None:
    try:
        return b"".join(formats.serialize(side.subject.model, side.subject.model.format, side.limits))
    except SurgeryError:
        return None
