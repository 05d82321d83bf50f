"""Compares two quantized models tightly, by taking out of the comparison just the rounding that their scales allow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial

from .conditioning import instability, own_rounding, side_of_copy
from .lockstep import Follower, Trace
from .measure import TIGHT
from .rounded_weights import with_same_weights
from .runners import Evaluated, Outputs, Runner, Side, Trial
from .scoring import Score


class Unrounded:
    """Two models in the evaluator, with the same weights and in step. `original` leads, and `result` follows.

    Only if `rounds_anew` may the result have rounded a weight, or a tensor that the original does not round.
    """

    def __init__(self, before: Side, after: Side, rounds_anew: bool) -> None:
        self._after, self._rounds_anew, self._has_stray_weights = after, rounds_anew, False
        self._known_grids = before.subject.weight_grids
        if rounds_anew and self._known_grids != after.subject.weight_grids:
            first, second, self._has_stray_weights = with_same_weights(before.subject.model, after.subject.model)
            before, after = side_of_copy(first, before), side_of_copy(second, after)
        self.original = Evaluated(before)
        self._trace = lru_cache(maxsize=1)(partial(Trace.of, self.original))
        self.result = Follower(after, self._trace)

    def noise(self, trial: Trial) -> Outputs | None:
        """How far the outputs may still differ.

        A rounding that has no counterpart to be checked against is allowed what its steps do to the outputs.
        """
        trace = self._trace(trial)
        self.result.run([trial])  # only this finds the strays, and a result in float may have run elsewhere
        has_strays = self._rounds_anew and (self._has_stray_weights or self.result.has_strays)
        if not (has_strays or trace.rounds_floats):
            return instability(Follower(self.original.side, lambda _: trace), trial, coarse=False)
        if trace.rounded:  # the result may not round much more coarsely than the original did
            return own_rounding(self.original.side, trial, self._known_grids)
        return own_rounding(self._after, trial, self._known_grids)


def score_unrounded(
    references: tuple[Evaluated, Evaluated], real: Runner, trials: Sequence[Trial], rounds_anew: bool
) -> Score:
    """`real` runs the result if that has no coarse kernel. Raises if the evaluator cannot run the models."""
    before, after = (runner.side for runner in references)
    has_steps = before.subject.has_coarse_activations or after.subject.has_coarse_activations
    tolerance = TIGHT._replace(steps=int(has_steps))
    is_coarse = after.subject.rounds_coarsely
    # Most repairs change only the kernel, and the evaluator rounds alike whichever it is.
    score = Score(references[0], references[1] if is_coarse else real, references, tolerance, lambda _: None)
    score.add(trials)
    if score.faults:
        pair = Unrounded(before, after, rounds_anew)
        result = pair.result if is_coarse or after.subject.weight_grids else real
        score = Score(pair.original, result, references, tolerance, pair.noise, 0.9 if has_steps else 0.5)
        score.add(trials)
    return score
