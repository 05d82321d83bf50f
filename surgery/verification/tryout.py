"""Asks a runtime whether it takes one file, with no second model to compare it with."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import SurgeryError
from ..ir import Array, Value, numpy_dtype
from ..limits import Limits
from ..runtimes import Evaluator, RuntimeFailure, RuntimeUnavailable, Workers
from ..runtimes.choice import Choice, choices
from .runners import call_for, is_too_large
from .subject import Subject

# On zeros, a loop may never end.
_SECONDS, _HEAVY_SECONDS = 5, 30


class Tryout(NamedTuple):
    """`complaint` is what the runtime said, if it refused the file. `doubt` is that of a run that may have
    failed because of its inputs."""

    choice: Choice
    complaint: str | None = None
    doubt: str | None = None


def try_out(
    subject: Subject, file: Path | bytes, workers: Workers, limits: Limits, may_wait: bool = True
) -> Tryout | None:
    """Load `file`, which holds `subject`, and invoke it if its sizes are known. None if no runtime can say.

    Without `may_wait`, a runtime that is slow to start is not asked.
    """
    if subject.has_foreign_ops or is_too_large(subject, limits):
        return None
    choice = next(choices(subject.runtime, subject.model.format, workers, workers.python), None)
    if choice is None or (choice.can_wait and not may_wait):
        return None
    inputs = _zeros(subject.model.graph.inputs, limits)
    worker = choice.worker(workers)
    try:
        worker.ask("load", file)
    except RuntimeFailure as failure:
        return None if isinstance(failure, RuntimeUnavailable) else Tryout(choice, str(failure))
    if inputs is None:
        return Tryout(choice)
    try:
        with worker.hurried(_HEAVY_SECONDS if subject.is_heavy else _SECONDS):
            worker.run(file, [call_for(subject.model.graph, inputs, choice.runtime)])
    except RuntimeFailure as failure:
        is_certain = not isinstance(failure, RuntimeUnavailable) and _are_valid(inputs, subject, limits)
        return Tryout(choice, str(failure)) if is_certain else Tryout(choice, doubt=str(failure))
    return Tryout(choice)


def _zeros(ports: list[Value], limits: Limits) -> list[Array] | None:
    """One sample for each input; None if a size other than the batch would have to be guessed."""
    arrays = []
    for port in ports:
        if port.shape is None or None in port.shape[1:] or port.dtype in ("string", "resource", "variant"):
            return None
        shape = tuple(1 if size is None else size for size in port.shape)
        if (port.type.with_shape(shape).nbytes or 0) > limits.folded_bytes:
            return None
        arrays.append(np.zeros(shape, numpy_dtype(port.dtype)))
    return arrays


def _are_valid(inputs: list[Array], subject: Subject, limits: Limits) -> bool:
    """A run may fail because of its inputs, as with an index or a divisor. Then the evaluator fails too."""
    try:
        Evaluator(subject.model, limits).run(inputs)
    except SurgeryError:
        return False
    return True
