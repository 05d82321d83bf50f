"""Chooses the runs: sizes and values that the original takes, and enough of them to show what a repair could break."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from ..errors import SurgeryError
from ..ir import Array
from ..runtimes import EvaluationError
from . import data
from .budget import RUN_BYTES, Budget
from .feature_maps import with_room
from .runners import Run, Runner, Trial
from .samples import INTEGER_RANGES, OTHER_STYLES, STANDARD, WIDE, Sampler, Style
from .sizes import Shapes, candidate_shapes, has_open_lengths, other_shapes
from .subject import Subject

_ATTEMPTS = 200
_HEAVY_INPUT = 100_000  # elements
_TINY_INPUT, _TINY_RUNS = 4096, 12  # a tiny model computes few values a run, so a rare one needs more runs
_STATEFUL_RUNS = 6
# A model that takes few elements a run needs many runs to fill its buffers.
_STREAMED_FRAME, _STREAMED_RUNS = 256, 32


class Trials:
    """A source of trials. `first` raises, with the original's objection, if it takes none."""

    is_given = guesses_sizes = False

    @property
    def warnings(self) -> list[str]:
        """What the choice of trials so far has left unseen."""
        return []

    def first(self, original: Runner, other: Runner | None) -> list[Trial]:
        """Trials that the original takes. `other` may begin on them meanwhile."""
        raise NotImplementedError

    def further(self) -> Iterator[Trial]:
        """Trials with other values, for when the first prove too little."""
        return iter(())


class GivenTrials(Trials):
    is_given = True

    def __init__(
        self, runs: Sequence[Mapping[str, Array]], entry: int, sampler: Sampler, original: Runner, has_state: bool
    ) -> None:
        feeds = data.feeds(runs, original.side.entries[entry], sampler.types, original.side.pinned)
        feeds *= 2 if has_state and len(feeds) == 1 else 1
        self._trial = Trial([Run(entry, inputs) for inputs in feeds], "the given data")

    def first(self, original: Runner, other: Runner | None) -> list[Trial]:
        if other:
            other.prefetch([self._trial])
        (outcome,) = original.run([self._trial])
        if isinstance(outcome, SurgeryError):
            raise outcome
        return [self._trial]


class MadeUpTrials(Trials):
    """With several `samplers`, each trial runs their entry points in turn, so that state they share shows.

    `has_state` is about the result; whether the original has any is seen when it runs.
    """

    def __init__(self, samplers: Mapping[int, Sampler], has_state: bool, original: Subject) -> None:
        self._samplers, self._has_state = samplers, has_state
        self._is_heavy, self._is_tiny = original.is_heavy, original.is_tiny
        self._result_has_state = has_state
        self._shapes: dict[int, Shapes] = {}
        self._integers: dict[int, tuple[int, int] | None] = {}
        self._budget, self._is_cramped = Budget(), False
        self.guesses_sizes = any(has_open_lengths(sampler.types) for sampler in samplers.values())

    @property
    def warnings(self) -> list[str]:
        found = {
            "the search for sizes and inputs ran out of time": self._budget.ran_out,
            "a feature map is 1x1 at every size that is cheap enough to try": self._is_cramped,
        }
        return [f"{text}; give inputs with --data or --shape" for text, is_so in found.items() if is_so]

    def first(self, original: Runner, other: Runner | None) -> list[Trial]:
        self._shapes = {entry: next(candidate_shapes(s.types, s.hints)) for entry, s in self._samplers.items()}
        self._integers = dict.fromkeys(self._samplers)
        self._is_cramped = False
        searched = [entry for entry, sampler in self._samplers.items() if has_open_lengths(sampler.types)]
        for entry in searched:
            self._search(original, entry)
        trials = self._round()
        if other:
            other.prefetch(trials)
        if not self._takes(original, trials[0], trials):
            for entry in self._samplers:
                if entry not in searched:
                    self._search(original, entry)
            trials = self._round()
        if original.keeps_state and not self._has_state:  # updates in a training branch that never ran do not count
            self._has_state = True
            trials = self._round()
        outcomes = original.run(trials)
        taken = [trial for trial, outcome in zip(trials, outcomes) if isinstance(outcome, list)]
        if self._variations() and trials[-1] not in taken:
            affordable = filter(self._is_affordable, self._budget.within(self._variations()[1:]))
            others = (self._trial(STANDARD, 1, shapes) for shapes in affordable)
            taken += itertools.islice((trial for trial in others if self._takes(original, trial)), 1)
        taken = taken or list(itertools.islice((t for t in self.further() if self._takes(original, t)), 1))
        if not taken:
            raise next(outcome for outcome in outcomes if isinstance(outcome, SurgeryError))
        return taken

    def further(self) -> Iterator[Trial]:
        styles = OTHER_STYLES[:2] if self._is_heavy else OTHER_STYLES
        return (self._trial(style, self._runs_per_trial()) for style in self._budget.within(styles))

    @property
    def _elements(self) -> int:
        return sum(math.prod(shape) for shapes in self._shapes.values() for shape in shapes)

    @property
    def _is_light(self) -> bool:
        return not self._is_heavy and self._elements < _HEAVY_INPUT

    def _runs_per_trial(self) -> int:
        if not (self._has_state and self._is_light):
            return 3 if self._has_state else 2
        return _STREAMED_RUNS if self._result_has_state and self._elements <= _STREAMED_FRAME else _STATEFUL_RUNS

    def _round(self) -> list[Trial]:
        variations = self._variations()
        if variations and not self._is_affordable(variations[0]):  # the batch and the length, each alone
            variations = [shapes for shapes in variations[1:3] if self._is_affordable(shapes)]
        else:
            variations = variations[:1]
        count = self._runs_per_trial() if self._is_light or self._has_state or not variations else 1
        if self._is_tiny and self._elements <= _TINY_INPUT and not self._has_state:
            count = _TINY_RUNS
        trials = [self._trial(STANDARD, count), *([self._trial(WIDE, 1)] if self._is_light else [])]
        return trials + [self._trial(STANDARD, 2 if self._has_state else 1, shapes) for shapes in variations]

    def _variations(self) -> list[dict[int, Shapes]]:
        batch = 2 if self._is_heavy else 3
        return [
            self._shapes | {entry: shapes}
            for entry, sampler in self._samplers.items()
            for shapes in other_shapes(sampler.types, self._shapes[entry], batch)
        ]

    def _is_affordable(self, shapes: Mapping[int, Shapes]) -> bool:
        """A few times what the shapes at hand take must be, or a large model would be tried at one size only."""
        forecasts = {e: s.forecast for e, s in self._samplers.items() if e in shapes and has_open_lengths(s.types)}
        return all(
            forecast.nbytes(shapes[entry]) <= max(RUN_BYTES, 4.5 * forecast.nbytes(self._shapes[entry]))
            for entry, forecast in forecasts.items()
        )

    def _trial(self, style: Style, count: int, shapes: Mapping[int, Shapes] | None = None) -> Trial:
        chosen = shapes or self._shapes
        runs = [
            Run(entry, self._samplers[entry].draw(own, style, self._integers[entry]))
            for _ in range(count)
            for entry, own in chosen.items()
        ]
        sizes = ", ".join(str(list(shape)) for own in chosen.values() for shape in own)
        return Trial(runs, f"{style.description} of shape {sizes}" if sizes else "a run without inputs")

    def _search(self, original: Runner, entry: int) -> None:
        """Look for sizes and integers that an entry point takes. The first guess stays if it takes none of all."""
        sampler, guess = self._samplers[entry], self._shapes[entry]
        ranges = INTEGER_RANGES if sampler.has_integers else INTEGER_RANGES[:1]
        candidates = enumerate(candidate_shapes(sampler.types, sampler.hints))
        attempts = ((shapes, own) for rank, shapes in candidates for own in (ranges if rank < 6 else ranges[:1]))

        def is_taken(shapes: Shapes) -> bool:
            # An integer range may pass once by luck.
            return self._takes(original, self._trial(STANDARD, 4 if len(ranges) > 1 else 1, {entry: shapes}))

        for shapes, integers in self._budget.within(itertools.islice(attempts, _ATTEMPTS)):
            self._integers[entry] = integers
            if self._is_affordable({entry: shapes}) and is_taken(shapes):
                self._shapes[entry] = shapes
                if has_open_lengths(sampler.types):
                    self._shapes[entry], is_cramped = with_room(sampler.types, shapes, sampler.forecast, is_taken)
                    self._is_cramped |= is_cramped
                return
        if self._budget.ran_out:
            raise EvaluationError("it took none of the inputs that there was time to try")
        self._shapes[entry], self._integers[entry] = guess, None

    def _takes(self, original: Runner, trial: Trial, among: Sequence[Trial] = ()) -> bool:
        """An output that is empty at a guessed size means that the input is too small."""
        outcome = original.run([trial, *among[1:]])[0]
        is_guess = not all(type.is_static for sampler in self._samplers.values() for type in sampler.types)
        return isinstance(outcome, list) and not (is_guess and all(array.size == 0 for array in outcome[0]))
