"""Picks what runs a model: the target's own runtime if it can be had, and otherwise one that stands in for it."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..errors import UsageError
from .process import RuntimeUnavailable, Worker, Workers
from .registry import RUNTIMES, Runtime, is_installed, stand_ins, usual_runtime


class Choice(NamedTuple):
    """A runtime that is at hand, in the interpreter `python` or in this one. `is_target` is false for a stand-in."""

    runtime: Runtime
    title: str
    is_target: bool = False
    python: str | None = None

    @property
    def can_wait(self) -> bool:
        """Whether the evaluator should be tried first: the runtime is slow to start, and nobody asked for it."""
        return self.runtime.is_slow_to_start and not (self.python or self.runtime.release)

    def worker(self, workers: Workers) -> Worker:
        return workers.within(self.python, self.runtime.name)


@contextmanager
def open_workers(name: str, python: str | None) -> Iterator[Workers]:
    """The workers for a job whose target has the runtime `name`. `python` is what `--runtime-python` says."""
    with Workers(None if python is None else _executable(python)) as workers:
        if workers.python and name and RUNTIMES[name].adapter:
            try:
                workers.within(workers.python, name).release()
            except RuntimeUnavailable as error:
                advice = "Install it there, or name the runtime and release that it has with --target"
                raise UsageError(f"--runtime-python {python}: {error}. {advice}") from error
        yield workers


def choices(name: str, format: str, workers: Workers, python: str | None = None) -> Iterator[Choice]:
    """What can run a file that is meant for the runtime `name`, best first. That name may be empty."""
    if name and RUNTIMES[name].format == format:
        with suppress(RuntimeUnavailable):
            yield from filter(None, [_own(RUNTIMES[name], workers, python)])
        others = stand_ins(name)
    else:
        others = list(filter(None, [usual_runtime(format)]))
    yield from (Choice(other, other.title) for other in others if is_installed(other.name))


def how_to_run(name: str, workers: Workers, rules_checked: bool) -> str:
    """A sentence for a result that the runtime `name` did not run."""
    runtime = RUNTIMES[name]
    said = f"Not run in {runtime.title}" + (", whose limits were only checked by rule" if rules_checked else "")
    try:
        own = _own(runtime, workers, workers.python)
    except RuntimeUnavailable as error:
        return f"{said} ({error})" + (f"; to run it, {runtime.advice}" if runtime.advice else "")
    if own and own.is_target and not own.can_wait:
        return f"{said}: it cannot run all that was to be compared"
    if workers.python and not runtime.adapter:
        said += " (no Python has it, so --runtime-python was not used)"
    advice = runtime.advice or "give --runtime-python the path of a Python that has it"
    return f"{said}; to run it, {advice}"


def _own(runtime: Runtime, workers: Workers, python: str | None) -> Choice | None:
    """Another release is used only if its interpreter was asked for, and even then it is a stand-in."""
    if not runtime.adapter or not (python or (is_installed(runtime.name) and _may_match(runtime))):
        return None
    if not python and not runtime.release and not runtime.needs_device:
        return Choice(runtime, runtime.title, is_target=True)  # there is nothing to learn by waiting for it
    release = workers.within(python, runtime.name).release()
    if runtime.is_release(release):
        title = runtime.title_of(release) if python and not runtime.release else runtime.title
        return Choice(runtime, title, True, python)
    return Choice(runtime, runtime.title_of(release), False, python) if python else None


def _may_match(runtime: Runtime) -> bool:
    """Spares the seconds that TensorFlow 2 would take to start, only to say that it is not TensorFlow 1.5."""
    for distribution in (runtime.package, f"{runtime.package}-cpu") if runtime.is_slow_to_start else ():
        with suppress(importlib.metadata.PackageNotFoundError):
            return runtime.is_release(importlib.metadata.version(distribution))
    return True


def _executable(python: str) -> str:
    """Takes a program, by its path or its name, or the folder of a virtual environment."""
    path = os.path.expanduser(python)
    inside = [os.path.join(path, *parts) for parts in (("bin", "python"), ("Scripts", "python.exe"), ("python.exe",))]
    for candidate in (path, *inside) if path else ():
        if found := shutil.which(candidate):
            return found
    raise UsageError(f"--runtime-python takes a Python interpreter, and '{python}' is not a program that can be run")
