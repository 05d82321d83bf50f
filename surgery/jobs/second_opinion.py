"""For a model in which `check` finds nothing by rule: does the runtime load it, invoke it, and compute it rightly?"""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .. import formats
from ..errors import Blocker, SurgeryError
from ..ir import Model
from ..rewrite import Context
from ..rewrite.passes import Role
from ..runtimes import Workers
from ..runtimes.registry import usual_runtime
from ..verification import Subject, compare
from ..verification.tryout import try_out


class Opinion(NamedTuple):
    """`runtime` is the title of the one that was asked, if any was."""

    runtime: str | None = None
    blocker: Blocker | None = None
    warning: str | None = None


def second_opinion(model: Model, file: Path | None, repaired: Context, workers: Workers) -> Opinion:
    """`model` is bound, and `file` holds it. `repaired` is the job that shows what `fix` would make of it."""
    opinion = _ask(model, file, repaired, workers)
    if opinion.blocker is None:
        return opinion
    if _ask(repaired.model, None, repaired, workers) != Opinion(opinion.runtime):
        return opinion
    routine = repaired.named(Role.RESPELLS, Role.RAISES, Role.LOWERS)
    repair = next((name for name in repaired.changes if name not in routine), repaired.named(Role.TIDIES)[0])
    return opinion._replace(blocker=replace(opinion.blocker, repair=repair))


def _ask(model: Model, file: Path | None, job: Context, workers: Workers) -> Opinion:
    if file is None:
        with tempfile.TemporaryDirectory(prefix="surgery-", ignore_cleanup_errors=True) as folder:
            file = Path(folder, f"model.{job.target.format}")
            try:
                formats.save(model, file, job.target.format, job.limits)
            except SurgeryError:
                return Opinion()
            return _ask(model, file, job, workers)
    subject = Subject(model, file, job.target.runtime)
    tryout = try_out(subject, file, workers, job.limits, may_wait=False)
    if tryout is None:
        return Opinion()
    title = tryout.choice.title
    if tryout.complaint:
        return Opinion(title, Blocker("(model)", (), f"{title} refuses it", runtime_error=tryout.complaint))
    if tryout.doubt:
        return Opinion(title, None, f"{title} loads it but failed on zeros, perhaps an invalid input: {tryout.doubt}")
    # The format's usual runtime is the reference, so only another one can be found wrong.
    if (tryout.choice.python or tryout.choice.runtime is not usual_runtime(model.format)) and not subject.is_heavy:
        verdict = compare(replace(subject, runtime=""), subject, limits=job.limits, workers=workers)
        if verdict.status == "mismatch":
            return Opinion(title, Blocker("(model)", (), f"{title} does not compute it rightly: {verdict.reason}"))
    return Opinion(title)
