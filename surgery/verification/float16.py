"""How a verified model fares in float16, for a runtime that computes in it by default."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import SurgeryError
from ..ir import CONST, FLOATS, Array, Value
from ..runtimes import RUNTIMES, RuntimeFailure, RuntimeUnavailable
from ..runtimes.registry import Quirk
from .measure import gaps_between, magnitude
from .runners import Evaluated, Real, Runner, Side, Trial
from .verdict import Float16Report, Verdict

_HARMLESS = 0.03  # ordinary models stay below half of this
_LARGEST = float(np.finfo(np.float16).max)
_FORCE_FLOAT32 = "GpuOptions(enforce_f32=True) makes the GPU compute in float32"


class _Simulated(Evaluated):
    """Rounds each tensor to float16. `overflow` is the first that is finite only without that."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.overflow: Value | None = None
        self.evaluator.observer = self._rounded

    def _rounded(self, value: Value, array: Array) -> Array | None:
        if value.dtype != "float32":
            return None
        with np.errstate(over="ignore"):
            rounded = array.astype(np.float16).astype(np.float32)
        if self.overflow is None and not np.isfinite(rounded).all():
            sources = [x.const for x in value.node.inputs if x.const is not None and x.dtype in FLOATS]
            # An infinity that the model itself puts in, such as a mask's, is the same in float16.
            self.overflow = value if all(np.isfinite(source).all() for source in sources) else None
        return rounded


def with_float16(verdict: Verdict, result: Runner, trials: Sequence[Trial]) -> Verdict:
    """Adds what float16 does to `result`, which ran `trials` in float32. A large error is a warning, not a mismatch."""
    subject = result.side.subject
    if (
        verdict.status != "verified"
        or not subject.runtime
        or Quirk.HALF_PRECISION not in RUNTIMES[subject.runtime].quirks
    ):
        return verdict
    simulated = _Simulated(result.side)
    half = result.with_settings(in_float32=False) if isinstance(result, Real) and result.is_target else simulated
    try:
        error = _largest_error(result, half, trials)
    except SurgeryError as failure:
        is_refusal = isinstance(failure, RuntimeFailure) and not isinstance(failure, RuntimeUnavailable)
        said = f"it fails in float16: {failure}. {_FORCE_FLOAT32}" if is_refusal else f"not run in float16: {failure}"
        return replace(verdict, warnings=[*verdict.warnings, said])
    overflow = _first_overflow(simulated, trials) if error > _HARMLESS else None
    report = Float16Report(error, overflow, half is simulated)
    amount = f"{error:.2g}" if np.isfinite(error) else "not finite"
    reason = f"{verdict.reason}; {amount} in {'simulated ' * report.simulated}float16"
    warnings = [*verdict.warnings, *([_warning(report)] if error > _HARMLESS else [])]
    return replace(verdict, reason=reason, warnings=warnings, float16=report)


def _largest_error(full: Runner, half: Runner, trials: Sequence[Trial]) -> float:
    """A share of the output's largest value; for indices and flags, the share of them that differ."""
    errors = [0.0]
    for trial, wanted, actual in zip(trials, full.run(trials), half.run(trials)):
        if isinstance(wanted, list) and isinstance(actual, RuntimeFailure):
            raise actual
        if not (isinstance(wanted, list) and isinstance(actual, list)):
            continue
        for run, wants, gots in zip(trial.runs, wanted, actual):
            entry = full.side.entries[run.entry]
            for place, want, got in zip(entry.picks, wants, gots):
                output, gaps = entry.graph.outputs[place], gaps_between(want, got)
                if output.dtype in FLOATS or output.is_quantized:
                    errors.append(float(gaps.max(initial=0)) / magnitude([want], output))
                else:
                    errors.append(np.count_nonzero(gaps) / (gaps.size or 1))
    return max(errors)


def _first_overflow(simulated: _Simulated, trials: Sequence[Trial]) -> str | None:
    """The evaluator does not round constants, so they are looked at by themselves."""
    constants = (node.output for node in simulated.side.subject.nodes if node.op == CONST)
    for value in constants:
        array = value.constant()
        if value.dtype == "float32" and (np.isfinite(array) & (np.abs(array) > _LARGEST)).any():
            return value.label
    try:
        simulated.run(trials)
    except SurgeryError:
        return None
    return simulated.overflow.label if simulated.overflow else None


def _warning(report: Float16Report) -> str:
    what = f"is off by {report.error:.2g}" if np.isfinite(report.error) else "is not finite"
    cause = f"the first tensor that overflows is '{report.overflow}'" if report.overflow else "no tensor overflows"
    return f"in float16, the GPU's default, the result {what}; {cause}. {_FORCE_FLOAT32}"
