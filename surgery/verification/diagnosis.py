"""Finds where a mismatch starts: in which tensor, and in which pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..errors import SurgeryError
from ..ir import Array, Model, Value
from .measure import Tolerance, difference
from .pairing import InterfaceMismatch, bare, pair
from .runners import Evaluated, Side, Trial
from .subject import Subject

_KEPT_ELEMENTS = 1 << 14


@dataclass
class Witness:
    """Inputs on which two models differ: `trial`, of which the last run shows it in the original's output `place`."""

    reference: Evaluated
    trial: Trial
    place: int
    tolerance: Tolerance

    def shows_fault_in(self, model: Model) -> bool:
        """Whether a model, at any stage of its repair, already differs from the original in the evaluator.

        Call this from `Context.observer` in a second repair to find the pass at fault. It is False if the evaluator
        cannot tell, as when only the real runtime differs.
        """
        try:
            (wanted,) = self.reference.run([self.trial])
            runner = Evaluated(self._side(model))
            actual = runner.outcome(self.trial)
        except InterfaceMismatch:
            return True
        except SurgeryError:
            return False
        if not isinstance(wanted, list) or not isinstance(actual, list):
            return isinstance(wanted, list)
        output = self.reference.side.entries[self.trial.runs[-1].entry].graph.outputs[self.place]
        return not difference(wanted[-1][self.place], actual[-1][self.place], output, self.tolerance).passes

    def first_divergence(self, model: Model) -> str | None:
        """The earliest tensor that both models name, that differs, and whose difference goes on to the output."""
        try:
            side = self._side(model)
            wanted = {bare(value.label): array for value, array in self._tensors(self.reference).items()}
            actual = self._tensors(Evaluated(side))
        except (SurgeryError, InterfaceMismatch):
            return None

        def differs(value: Value) -> bool | None:
            want, got = wanted.get(bare(value.label)), actual.get(value)
            if want is None or got is None or want.shape != got.shape or want.dtype != got.dtype:
                return None
            return not difference(want, got, value, self.tolerance).passes

        entry = side.entries[self.trial.runs[-1].entry]
        pending = [entry.graph.outputs[entry.picks[self.place]]]
        seen, diverging = set(pending), set()
        while pending:
            value = pending.pop()
            verdict = differs(value)
            if verdict:
                diverging.add(value)
            if verdict is not False:
                pending += [operand for operand in value.node.inputs if operand not in seen]
                seen.update(value.node.inputs)
        return next((value.label for value in actual if value in diverging), None)

    def _side(self, model: Model) -> Side:
        original = self.reference.side
        return replace(
            original,
            subject=Subject(model),
            entries=pair(original.subject.model, model, original.pinned, original.carried).after,
        )

    def _tensors(self, runner: Evaluated) -> dict[Value, Array]:
        """An even sample of the last value of each tensor, in the order in which they were first computed."""
        tensors: dict[Value, Array] = {}

        def keep(value: Value, array: Array) -> None:
            tensors[value] = np.array(array.reshape(-1)[:: array.size // _KEPT_ELEMENTS | 1])

        runner.evaluator.observer = keep
        try:
            runner.outcome(self.trial)
        finally:
            runner.evaluator.observer = None
        return tensors
