"""Readies two models for verification: each gets its outputs, and the original its training flags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..ir import Model
from ..limits import Limits
from ..rewrite import Bindings, Context, pipeline
from ..rewrite.context import Options
from ..runtimes.choice import how_to_run, open_workers
from ..runtimes.registry import Quirk
from ..targets import Target
from ..verification import Subject, Verdict, compare
from ..verification.tryout import try_out
from .plan import default_target, untargeted, usual_format


def bind_as_it_is(model: Model, bindings: Bindings, limits: Limits) -> Context:
    """Apply the model flags in place, with no regard for any runtime."""
    context = untargeted(model, limits, bindings)
    pipeline.bind(context)
    return context


def same_outputs(model: Model, names: Sequence[str]) -> tuple[str, ...]:
    """A GraphDef does not say what its outputs are. These are its tensors of the given names, if it has them all."""
    if model.graph.outputs:
        return ()
    from ..formats.tensorflow import tensor_name

    labels = {value.label for node in model.graph.nodes for value in node.outputs}
    written = tuple(tensor_name(name) for name in names)
    return written if labels.issuperset(written) else ()


def compare_for_target(
    before: Subject, after: Subject, options: Options, *, rules_checked: bool = True, **settings: Any
) -> Verdict:
    """`compare`, in `after.runtime` if that can be had. Otherwise the verdict says so, and how to run it.

    Where there is nothing to compare with, that runtime must still take the file.
    """
    with open_workers(after.runtime, options.runtime_python) as workers:
        verdict = compare(before, after, data=options.data, tolerance=options.tolerance, workers=workers, **settings)
        if after.runtime and after.path and verdict.status == "not verified" and not verdict.runtimes:
            tryout = try_out(after, after.path, workers, settings.get("limits") or Limits())
            if tryout and tryout.complaint:
                return Verdict("mismatch", f"{tryout.choice.title} refuses the result: {tryout.complaint}")
        if after.runtime and verdict.status == "verified" and not verdict.target_ran:
            verdict.reason += f". {how_to_run(after.runtime, workers, rules_checked)}"
    return verdict


def compare_files(
    before: Model,
    after: Model,
    files: tuple[Path | None, Path | None],
    bindings: Bindings,
    target: Target | None,
    options: Options,
    limits: Limits,
) -> Verdict:
    """`bindings` describe `before`; `after` is taken to be cut and pinned that way already."""
    if target and target.format != after.format:
        raise UsageError(f"the target {target.name} runs .{target.format} files, but the second is a .{after.format}")
    if target is None and options.runtime_python is not None:
        target = default_target(usual_format(after))
    is_whole = bindings == Bindings()
    outputs = bindings.outputs or same_outputs(before, after.graph.output_names)
    job = bind_as_it_is(before, replace(bindings, outputs=outputs), limits)
    if target and Quirk.CHANNELS_FIRST_PORTS in target.quirks:  # `fix` gives an ONNX model other ports for it
        pipeline.bind(job.afresh(before, target=target, bindings=Bindings()))
    if before.dialect == "tf":
        pipeline.freeze(replace(job, model=before.copy()))
    bind_as_it_is(after, Bindings(outputs=same_outputs(after, before.graph.output_names)), limits)
    # A flag that both models still have is pinned in both, or one of them would be training.
    shared = {v.label: job.pinned[v.label] for v in after.graph.inputs if v.label in job.pinned}
    if shared:
        bind_as_it_is(after, Bindings(values=shared), limits)
    first, second = (
        Subject(before, files[0] if is_whole and before.path else None),
        Subject(after, None if shared else files[1], target.runtime if target else ""),
    )
    # Nobody has said how the second model was made, so it may have been rounded anew.
    verdict = compare_for_target(
        first, second, options, rules_checked=False, pinned=job.pinned, inexact=True, limits=limits
    )
    verdict.warnings += [f"assumed: {note.text}" for note in job.notes if note.kind == "assumed"]
    return verdict
