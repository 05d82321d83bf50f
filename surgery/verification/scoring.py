"""Holds one runner's outputs against another's, trial by trial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import SurgeryError
from ..ir import Array
from .measure import Difference, Tolerance, difference, has_parts, magnitude, part_difference, part_maxima
from .runners import Evaluated, Outputs, Runner, Trial
from .ties import with_ties_in_order
from .verdict import OutputReport

_NOISE_MARGIN = 3
_PART_NOISE_MARGIN = 5
_TIES_SHARE = 0.01

Noise = Callable[[Trial], Outputs | None]


class Fault(NamedTuple):
    """`trial` ends with the run that shows it, in the original's output `place`."""

    trial: Trial
    place: int
    description: str


class Score:
    """`counted` are the trials that agree, `set_aside` those on which the original is too unstable to tell.

    `references` are the evaluator's view of both models, which settles doubts. `noise` says how far rounding alone
    moves each element; it is asked only when outputs differ. Its quantile `shared` is allowed to every element.
    """

    def __init__(
        self,
        before: Runner,
        after: Runner,
        references: tuple[Evaluated, Evaluated],
        tolerance: Tolerance,
        noise: Noise,
        shared: float = 0.5,
    ) -> None:
        self.before, self.after, self.tolerance = before, after, tolerance
        self._references, self._noise, self._shared = references, lru_cache(maxsize=1)(noise), shared
        self.counted: list[Trial] = []
        self.set_aside: list[Trial] = []
        self.faults: list[Fault] = []
        self.reports: dict[tuple[int, int], OutputReport] = {}
        self.warnings: list[str] = []

    @property
    def error(self) -> float:
        return max((report.error for report in self.reports.values()), default=0.0)

    def add(self, trials: Sequence[Trial]) -> None:
        """Score trials. One whose inputs the original refuses is skipped."""
        try:
            wanted = self.before.run(trials)
        except SurgeryError:
            if not self.counted:
                raise
            return
        taken = [(trial, want) for trial, want in zip(trials, wanted) if isinstance(want, list)]
        for (trial, want), got in zip(taken, self.after.run([trial for trial, _ in taken])):
            if isinstance(got, SurgeryError):
                self.faults.append(Fault(trial, 0, f"{self.after.title} cannot run the result: {got}"))
            else:
                self._score(trial, want, got)
            if self.faults:
                return

    def _score(self, trial: Trial, wanted: Outputs, actual: Outputs) -> None:
        found = self._differences(trial, wanted, actual)
        if not all(gap.passes for gap in found.values()):
            (ordered,) = with_ties_in_order(self.before.side, trial, wanted, [actual])
            if any(new is not old for new, old in zip(ordered, actual)):
                found = self._differences(trial, wanted, ordered)
                self._warn("detections with equal scores come in another order")
        failing = [key for key, gap in found.items() if not gap.passes]
        for number, place in failing:
            found[number, place] = self._without_nan_handling(trial, number, place, wanted, found[number, place])
        failing = [key for key in failing if not found[key].passes]
        unstable = False
        if failing and (noise := self._noise(trial)):
            for number, place in failing:
                gap, spread = found[number, place], noise[number][place]
                if _is_explained(gap, spread, self._shared):
                    beyond = gap.gaps > gap.allowed
                    unstable |= beyond.mean() > _TIES_SHARE
                    found[number, place] = gap._replace(gaps=np.where(beyond, 0, gap.gaps), fault="")
            if all(found[key].passes for key in failing):
                if unstable:
                    self.set_aside.append(trial)
                    return
                self._warn("a few elements were left out, where rounding alone tips the original one way or the other")
        self._judge_parts(trial, wanted, found)
        for (number, place), gap in found.items():
            self._record(trial, number, place, gap, wanted[number][place])
        if all(gap.passes for gap in found.values()):
            self.counted.append(trial)

    def _differences(self, trial: Trial, wanted: Outputs, actual: Outputs) -> dict[tuple[int, int], Difference]:
        """By run and output, in that order."""
        found = {}
        for entry in {run.entry for run in trial.runs}:
            numbers = [number for number, run in enumerate(trial.runs) if run.entry == entry]
            for place, output in enumerate(self.before.side.entries[entry].graph.outputs):
                scale = magnitude([wanted[number][place] for number in numbers], output)
                for number in numbers:
                    want, got = wanted[number][place], actual[number][place]
                    found[number, place] = difference(want, got, output, self.tolerance, scale)
        return dict(sorted(found.items()))

    def _judge_parts(self, trial: Trial, wanted: Outputs, found: dict[tuple[int, int], Difference]) -> None:
        """Small values must agree on their own scale too, as scores must beside boxes in pixels."""
        alike: dict[tuple[int, int, tuple[int, ...]], list[int]] = defaultdict(list)
        for number, place in found:
            alike[trial.runs[number].entry, place, wanted[number][place].shape].append(number)
        for (entry, place, shape), numbers in alike.items():
            wants, share = [wanted[number][place] for number in numbers], self.tolerance.share
            if not has_parts(wants[0], self.before.side.entries[entry].graph.outputs[place], self.tolerance):
                continue
            scales = part_maxima(wants)
            gaps = {number: found[number, place] for number in numbers if found[number, place].passes}
            margin: Array | float = 0.0
            if not all(part_difference(gap, scales, share).passes for gap in gaps.values()):
                spreads = [noise[number][place] for number in numbers] if (noise := self._noise(trial)) else []
                if any(spread.shape != shape for spread in spreads):
                    continue
                margin = _PART_NOISE_MARGIN * part_maxima(spreads, floor=False) if spreads else 0.0
            found.update({(number, place): part_difference(gap, scales, share, margin) for number, gap in gaps.items()})

    def _without_nan_handling(
        self, trial: Trial, number: int, place: int, wanted: Outputs, gap: Difference
    ) -> Difference:
        """Runtimes differ on max(NaN, 0). That is not the repair's doing if the evaluator sees NaN in both models."""
        if gap.fault or self.before.title == self.after.title or not np.isinf(gap.gaps).any():
            return gap
        try:
            first, second = (reference.run([trial])[0] for reference in self._references)
        except SurgeryError:
            return gap
        if not isinstance(first, list) or not isinstance(second, list):
            return gap
        arrays = first[number][place], second[number][place]
        if any(array.shape != gap.gaps.shape for array in arrays):
            return gap
        undefined = np.isnan(arrays[0]) & np.isnan(arrays[1])
        if undefined.any():
            self._warn(f"{self.before.title} and {self.after.title} treat NaN differently; such elements were left out")
        return gap._replace(gaps=np.where(undefined, 0, gap.gaps))

    def _record(self, trial: Trial, number: int, place: int, gap: Difference, want: Array) -> None:
        index = trial.runs[number].entry
        entry = self.before.side.entries[index]
        name = entry.graph.output_names[place]
        signature = entry.signature.key if entry.signature else None
        report = self.reports.setdefault((index, place), OutputReport(name, signature))
        error, allowed = gap.shares
        if error >= report.error:
            report.error, report.tolerance = error, allowed
        is_integer = want.dtype.kind in "iu" and not (gap.fault or gap.flips)
        if is_integer:
            report.steps = max(report.steps or 0, int(gap.largest))
        if gap.passes:
            return
        report.passed = False
        if gap.fault:
            what = gap.fault
        elif np.isinf(gap.largest):
            what = "differs in where it is NaN or infinite"
        elif is_integer:
            what = f"is off by {gap.largest:.0f}, where {int(gap.allowed)} is allowed"
        elif gap.element is not None:
            where = f"at {list(gap.element)}, among values of up to {gap.scale:.3g}"
            what = f"is off by {gap.largest:.2g} {where}, where {gap.allowed:.2g} is allowed"
        elif want.dtype.kind in "fc":
            digits = 2 if error > 1.1 * allowed else 4  # so that the two do not look equal
            what = f"is off by {error:.{digits}g} of its largest value, where {allowed:.2g} is allowed"
        else:
            what = f"differs in {np.count_nonzero(gap.gaps)} of {gap.gaps.size} elements"
        when = f"in run {number + 1} on" if number else "on"
        shown = Trial(trial.runs[: number + 1], trial.description)
        self.faults.append(Fault(shown, place, f"the output '{name}' {what} ({when} {trial.description})"))

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


def _is_explained(gap: Difference, spread: Array, shared: float) -> bool:
    """Whether the original moves about as far by itself. A few probes say little of one element amid general noise."""
    if gap.fault:
        return bool(spread.ndim == 0 and np.isinf(spread))
    if spread.shape != gap.gaps.shape:
        return True
    general = np.quantile(spread, shared, method="lower")
    return gap._replace(gaps=np.where(gap.gaps > _NOISE_MARGIN * np.maximum(spread, general), gap.gaps, 0)).passes
