"""Prefers a repair that a runtime's older releases run too, and else says which release the file needs.

Most boards run a library that is years behind TFLite Micro, so a file should need no newer one than it must.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from ..errors import LimitError, Reason, Refusal
from ..ir import Model, Node
from ..rewrite import Context, pipeline
from ..targets import Target, load_target, target_names
from .memory import as_written

Extra = TypeVar("Extra")

# A repair is as good if its file and its arena are larger by at most this share, or else by at most these bytes.
_SLACK, _SLACK_BYTES = 0.05, 2048
_LIBRARIES_TRIED = 2  # the years of the common Arduino libraries


def older_releases(target: Target) -> list[Target]:
    """The target as each dated release of its runtime would have it, oldest first. Empty if it names a release."""
    names = [name for name in target_names() if re.fullmatch(rf"{re.escape(target.runtime)}-\d{{4}}", name)]
    own = target.definition
    return [
        Target(replace(dated, within=own, ops=own.ops, removed=own.removed | dated.removed, avoid=own.avoid))
        for dated in (load_target(name).definition for name in sorted(names))
    ]


def preferring_older(first: Context, repair: Callable[[Context], tuple[Context, Extra]]) -> tuple[Context, Extra]:
    """What `repair` gives, for the oldest release that costs nothing. A model that needs no repair gets none."""
    releases = older_releases(first.target) if first.cleanup else []
    original = first.model.copy() if releases and _is_free_to_choose(first) else None
    job, extra = repair(first)
    for release, refused in _refusals(job.model, releases[:_LIBRARIES_TRIED]) if original else ():
        # Arithmetic in place of a condition is never as good, and the search for it is long.
        if original is None or any(value.dtype == "bool" for node in refused for value in node.inputs[:1]):
            continue
        nodes = sum(graph.node_count for graph in job.model.all_graphs())
        limits = replace(job.limits, unrolled_nodes=min(job.limits.unrolled_nodes, nodes))
        try:
            other, other_extra = repair(first.afresh(original.copy(), target=release, limits=limits))
        except (Refusal, LimitError):
            continue
        if _is_as_good(other, job):
            job, extra = replace(other, target=job.target, limits=job.limits, notes=job.notes), other_extra
            break
    if releases and (needed := release_needed(job.model, job.target)):
        job.warn(needed)
    return job, extra


def release_needed(model: Model, target: Target) -> Reason | None:
    """What to tell the user if a model that the target takes needs more than the runtime's oldest release."""
    releases = older_releases(target)
    refusing = list(_refusals(model, releases))
    if not refusing:
        return None
    names = [*(f"{release.name} or later" for release in releases), "the newest release"]
    cause = f"this file needs {names[len(refusing)]}: {next(iter(refusing[-1][1].values()))}"
    return Reason(f"{cause}. For an older library, repair it with --target {releases[0].name} or a sketch", "--target")


def _refusals(model: Model, releases: Sequence[Target]) -> Iterator[tuple[Target, dict[Node, str]]]:
    """What each release refuses in a model, up to the first that takes it."""
    for release in releases:
        refused = pipeline.refused_nodes(Context(model, release))
        if not refused:
            return
        yield release, {failure.node: failure.objection for failure in refused}


def _is_free_to_choose(first: Context) -> bool:
    """Budgets and quantization make their own choices among repairs."""
    goals = first.options.ram, first.options.flash, first.options.quantize
    return all(goal is None for goal in goals) and bool(pipeline.refused_nodes(first))


def _is_as_good(other: Context, job: Context) -> bool:
    """It assumes and rounds no more, keeps no more state, and takes about as much room."""
    said = {note.text for note in job.notes}
    if any(note.text.replace(other.target.name, job.target.name) not in said for note in other.notes):
        return False
    new, old = as_written(other), as_written(job)
    sizes = [(new.size, old.size), *([(new.arena.size, old.arena.size)] if new.arena and old.arena else [])]
    return other.added_state <= job.added_state and all(a - b <= max(_SLACK * b, _SLACK_BYTES) for a, b in sizes)
