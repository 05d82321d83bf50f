"""Decides when a real runtime is wrong about the original, so that a right repair is not refused for it.

That the evaluator disagrees with the runtime is not enough, since the evaluator may share a mistake with the repair.
There must be other evidence too.
"""

from __future__ import annotations

from ..targets import load_target
from .measure import gaps_between
from .runners import Real, Runner, Trial
from .subject import Subject

_RANDOM = ("tfl.RANDOM", "tfl.MULTINOMIAL")


def reason_to_doubt(original: Runner, trial: Trial) -> str:
    """Why the runtime that ran the original on `trial` cannot be trusted with it; empty if it can."""
    if not isinstance(original, Real) or original.side.subject.model.dialect != "tfl":
        return ""
    return _known_fault(original.side.subject) or _unrepeatable(original, trial)


def _known_fault(original: Subject) -> str:
    litert = load_target("tflite")
    return next(filter(None, (litert.objection(node) for node in original.nodes if node.op.startswith("tfl."))), "")


def _unrepeatable(runtime: Real, trial: Trial) -> str:
    """A kernel that reads memory which is not its own gives other outputs the second time."""
    subject = runtime.side.subject
    is_reset = runtime.side.clears and not subject.model.variables and "tfl.ASSIGN_VARIABLE" not in subject.ops
    if (subject.has_state and not is_reset) or any(op.startswith(_RANDOM) for op in subject.ops):
        return ""
    (outcome,) = runtime.run([Trial([trial.runs[-1]] * 2)])
    differs = isinstance(outcome, list) and any(
        a.shape != b.shape or gaps_between(a, b).any() for a, b in zip(*outcome)
    )
    return "it gives other outputs for the same inputs and state" if differs else ""
