"""Runs a verified model once more with XNNPACK, which LiteRT uses unless the app turns it off.

The comparison itself leaves it off, since it rounds in its own way and takes a different part of each model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..runtimes import RuntimeFailure, RuntimeUnavailable
from ..runtimes.registry import Quirk
from .runners import Real, Runner, Trial
from .verdict import Verdict

_TURN_IT_OFF = "Turn it off with setUseXNNPACK(false), or the resolver BUILTIN_WITHOUT_DEFAULT_DELEGATES"


def with_xnnpack(verdict: Verdict, result: Runner, trials: Sequence[Trial]) -> Verdict:
    """Adds a warning if it fails on one of the `trials` that `result` ran without it."""
    if verdict.status != "verified" or not isinstance(result, Real):
        return verdict
    if not result.is_target or Quirk.XNNPACK not in result.runtime.quirks:
        return verdict
    ran = [trial for trial, outcome in zip(trials, result.run(trials)) if isinstance(outcome, list)]
    try:
        outcomes = result.with_settings(delegates=True).run(ran[:1] if result.side.subject.is_heavy else ran)
    except RuntimeUnavailable:
        return verdict
    except RuntimeFailure as refusal:
        outcomes = [refusal]
    for trial, outcome in zip(ran, outcomes):
        if isinstance(outcome, RuntimeFailure):
            said = f"LiteRT's default delegate, XNNPACK, fails on {trial.description} ({outcome}). {_TURN_IT_OFF}"
            return replace(verdict, warnings=[*verdict.warnings, said])
    return verdict
