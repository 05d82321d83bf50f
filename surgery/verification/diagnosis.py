"""Finds where a mismatch starts: in which tensor, and in which pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..errors import SurgeryError
from ..ir import Array, Model, Value
from .measure import Tolerance, difference, has_parts, part_difference, part_maxima
from .pairing import InterfaceMismatch, bare, pair
from .runners import Evaluated, Trial
from .subject import Subject
from .unrounded import Unrounded

_KEPT_ELEMENTS = 1 << 14


@dataclass
class Witness:
    """Inputs on which two models differ: `trial`, of which the last run shows it in the original's output `place`.

    `rounds_anew` is None if the difference was found as the models are. Otherwise their rounding was taken out.
    """

    reference: Evaluated
    trial: Trial
    place: int
    tolerance: Tolerance
    rounds_anew: bool | None = None

    def shows_fault_in(self, model: Model) -> bool:
        """Whether a model, at any stage of its repair, already differs from the original in the evaluator.

        Call this from `Context.observer` in a second repair to find the pass at fault. It is False if the evaluator
        cannot tell, as when only the real runtime differs.
        """
        try:
            reference, runner = self._runners(model)
            (wanted,) = reference.run([self.trial])
            actual = runner.outcome(self.trial)
        except InterfaceMismatch:
            return True
        except SurgeryError:
            return False
        if not isinstance(wanted, list) or not isinstance(actual, list):
            return isinstance(wanted, list)
        output = self.reference.side.entries[self.trial.runs[-1].entry].graph.outputs[self.place]
        want = wanted[-1][self.place]
        gap = difference(want, actual[-1][self.place], output, self.tolerance)
        if gap.passes and has_parts(want, output, self.tolerance):
            gap = part_difference(gap, part_maxima([want]), self.tolerance.share)
        return not gap.passes

    def first_divergence(self, model: Model) -> str | None:
        """The earliest tensor that both models name, that differs, and whose difference goes on to the output."""
        try:
            reference, runner = self._runners(model)
            wanted = {bare(value.label): array for value, array in self._tensors(reference).items()}
            actual = self._tensors(runner)
        except (SurgeryError, InterfaceMismatch):
            return None

        def differs(value: Value) -> bool | None:
            want, got = wanted.get(bare(value.label)), actual.get(value)
            if want is None or got is None or want.shape != got.shape or want.dtype != got.dtype:
                return None
            return not difference(want, got, value, self.tolerance).passes

        entry = runner.side.entries[self.trial.runs[-1].entry]
        pending = [entry.graph.outputs[entry.picks[self.place]]]
        seen, diverging = set(pending), set()
        while pending:
            value = pending.pop()
            verdict = differs(value)
            if verdict:
                diverging.add(value)
            if verdict is not False or len(seen) == 1:  # a small part of the output may be all that differs
                pending += [operand for operand in value.node.inputs if operand not in seen]
                seen.update(value.node.inputs)
        return next((value.label for value in actual if value in diverging), None)

    def _runners(self, model: Model) -> tuple[Evaluated, Evaluated]:
        original = self.reference.side
        entries = pair(original.subject.model, model, original.pinned, original.carried).after
        side = replace(original, subject=Subject(model), entries=entries)
        if self.rounds_anew is None:
            return self.reference, Evaluated(side)
        unrounded = Unrounded(original, side, self.rounds_anew)
        return unrounded.original, unrounded.result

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
