"""One repair from end to end: run the passes, write, read back, check and verify."""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import formats, pipeline
from .errors import Refusal, VerificationError
from .ir import Model, infer_graph
from .plugins import installed_passes
from .refusals import refusal, unrepaired_blockers
from .results import Repaired, count_ops
from .rewrite import Bindings, Context

if TYPE_CHECKING:
    from .verification import Verdict

VERIFY_MODES = ("auto", "require", "off")
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Checking:
    """How to verify. `original` is a file that holds the model as it was read, if there is one."""

    mode: str = "auto"
    data: Any = None
    tolerance: float | None = None
    original: Path | None = None


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive, so scanning them for garbage only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def run_fix(context: Context, format: str, output: Path | None, checking: Checking, progress: Progress) -> Repaired:
    """Repair `context.model` in place and write it. Nothing is left at `output` unless all goes well."""
    model = context.model
    size_before, ops_before = model.file_size, count_ops(model)
    reference = None
    if context.passes:
        progress("repairing")
        pipeline.bind(context)
        reference = None if checking.mode == "off" else model.copy()
        if failures := pipeline.repair(context):
            raise refusal(context, failures)
    with _staging(output, format) as path:
        progress("writing")
        with path.open("wb") as file:
            file.writelines(formats.serialize(model, format, context.limits))
        verdict = None
        if checking.mode != "off":
            progress("verifying")
            verdict = _verify(context, reference or bound(model.copy(), context), path, checking)
        size_after = path.stat().st_size
        contents = None if output else path.read_bytes()
    target = context.target.name if context.cleanup else None
    changes = list(context.changes.values())
    return Repaired(
        format, target, output, size_before, size_after, ops_before, count_ops(model), changes, context.notes, verdict,
        contents, context.limits,
    )  # fmt: skip


def bound(model: Model, job: Context, bindings: Bindings | None = None) -> Model:
    """`model` with its outputs chosen and any flags applied, but not repaired."""
    from .targets import format_target

    target = format_target(model.format, keeps_flex=True)
    context = Context(
        model, target, installed_passes(), cleanup=False, bindings=bindings or Bindings(), limits=job.limits
    )
    pipeline.bind(context)
    return model


@contextmanager
def _staging(output: Path | None, format: str) -> Iterator[Path]:
    if output is not None:
        with formats.staged_output(output) as path:
            yield path
    else:
        with tempfile.TemporaryDirectory(prefix="surgery-") as folder:
            yield Path(folder) / f"model.{format}"


def _read_back(context: Context, reference: Model, path: Path) -> Model:
    written = formats.load(path, limits=context.limits)
    if written.format == "pb":
        labels = {value.label for node in written.graph.nodes for value in node.outputs}
        names = [name.removesuffix(":0") for name in reference.graph.output_names]
        bound(written, context, Bindings(outputs=tuple(names) if labels.issuperset(names) else ()))
    if context.cleanup and written.format == "tflite":
        # Op versions and stored shapes are the writer's doing, so only the file itself can vouch for them.
        for graph in written.graphs:
            infer_graph(graph)
        reread = replace(context, model=written)
        if failures := pipeline.refused_nodes(reread):
            raise Refusal(
                f"{context.target.name} would refuse the file as written.", unrepaired_blockers(reread, failures)
            )
    return written


def _verify(context: Context, reference: Model, path: Path, checking: Checking) -> Verdict:
    from .verification import Subject, compare

    is_whole = context.bindings == Bindings()
    verdict = compare(
        Subject(reference, checking.original if is_whole else None),
        Subject(_read_back(context, reference, path), path, context.target.runtime),
        pinned=context.pinned,
        data=checking.data,
        tolerance=checking.tolerance,
        inexact=any(note.kind == "inexact" for note in context.notes),
        limits=context.limits,
    )
    if verdict.status == "mismatch":
        raise VerificationError(f"mismatch: {verdict.reason}\nNo file was written.")
    if verdict.status != "verified" and checking.mode == "require":
        raise VerificationError(f"not verified: {verdict.reason}\nNo file was written, because of --verify require.")
    return verdict
