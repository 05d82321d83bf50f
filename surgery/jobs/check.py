"""Everything that a target refuses in a model as it stands, and what would repair it.

The repairs are found by making them, on a copy, so `check` promises nothing that `fix` cannot do.
A model that breaks no rule is then tried in the runtime, where one is at hand.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import runtimes
from ..errors import Blocker, LimitError, Reason, Refusal, SurgeryError, UsageError
from ..ir import CONST, INPUT, NONE, Model, Node, Value, infer_graph
from ..limits import Limits
from ..rewrite import Bindings, Context, Failure, GraphPass, Legalizer, Note, Phase, Rule, pipeline
from ..rewrite.context import Options
from ..rewrite.passes import Role, installed_passes
from ..runtimes.registry import Quirk
from ..targets import Target
from .blockers import display_op, unrepaired_blockers
from .budgets import assess
from .compiling import compiler_blockers
from .memory import Memory
from .older_releases import release_needed
from .plan import untargeted
from .share import Share, share_of

# Passes that change only how an op is spelt. They convert a file; another pass gets the credit for a repair.
_TRANSLATING = (Role.RESPELLS, Role.RAISES, Role.LOWERS)
_FILE_FORMAT = "(file format)"
_TRIAL_SIZE = 64


@dataclass
class Findings:
    """What `check` found. `blockers` is empty if the target takes the model as it is.

    `tried_in` is the runtime that was given the file, if the rules let it pass and one was at hand.
    """

    target: str
    blockers: list[Blocker] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    tried_in: str | None = None
    memory: Memory | None = None
    share: Share | None = None  # what a GPU would take of the model as it stands

    @property
    def is_repairable(self) -> bool:
        return all(blocker.repair for blocker in self.blockers)

    def as_dict(self) -> dict[str, Any]:
        """What `surgery check --json` prints."""
        return {
            "target": self.target,
            "blockers": [{**asdict(blocker), "nodes": list(blocker.nodes)} for blocker in self.blockers],
            "repairable": self.is_repairable,
            "notes": [note._asdict() for note in self.notes],
            "tried_in": self.tried_in,
            **({"share": self.share._asdict()} if self.share else {}),
            **(self.memory.as_dict() if self.memory else {}),
        }


def find_blockers(
    model: Model, target: Target, bindings: Bindings, limits: Limits, options: Options, file: Path | None = None
) -> Findings:
    """`file` holds `model`, if any does."""
    from ..runtimes.choice import open_workers

    first = Context(model, target, installed_passes(), bindings=bindings, limits=limits, options=options)
    with open_workers(target.runtime, options.runtime_python) as workers:
        tried = []
        for plan in pipeline.attempts(first):
            tried.append(_find(plan, file if bindings == Bindings() else None, workers))
            if tried[-1].is_repairable:
                break
    # An attempt that adds state is worth reporting only if it leaves fewer blockers.
    candidates = tried[-1:] if plan.requested == first.requested else tried
    return min(candidates, key=lambda findings: sum(not blocker.repair for blocker in findings.blockers))


def _find(plan: Context, file: Path | None, workers: runtimes.Workers) -> Findings:
    model, target = plan.model, plan.target
    job, unsized = _bind(plan)
    standing = job.afresh(job.model.copy())
    for graph in standing.model.graphs:
        infer_graph(graph)
    refused = _refused(standing)
    stopped, failures = _try_repair(job)
    refused += _needless_variables(standing.model, job)
    blockers = list(_grouped(refused, job, failures, bool(stopped)))
    blockers = _with_file_blockers(model, job, blockers)
    if failures:
        blockers += unrepaired_blockers(job, failures)
    if not (failures or stopped):
        blockers += compiler_blockers(job, job.model if blockers else model)
    if unsized:  # one cause, said once
        blockers = [blocker for blocker in blockers if Reason(blocker.reason).flag != "--shape"]
    blockers += [*unsized, *stopped]
    blockers, tried_in, warning = blockers or _hazards(standing), None, None
    if not blockers:
        from .second_opinion import second_opinion

        tried_in, blocker, warning = second_opinion(standing.model, file, job, workers)
        blockers = [blocker] if blocker else []
    notes = [note for note in job.notes if blockers or note.kind == "assumed" or Reason(note.text).flag]
    release = None if blockers else release_needed(standing.model, target)
    notes += [Note("warning", text) for text in (warning, release) if text]
    fit = assess(plan, None if unsized or stopped or failures else job, needs_repair=bool(blockers))
    is_divided = Quirk.SHADERS in target.quirks and model.format == target.format
    share = share_of(standing.model.graph, {failure.node for failure in refused}) if is_divided else None
    return Findings(target.name, [*blockers, *fit.blockers], [*notes, *fit.notes], tried_in, fit.memory, share)


def _hazards(standing: Context) -> list[Blocker]:
    """What the runtime gets wrong in a combination of ops, each of which it takes."""
    guards = [item for item in standing.passes if isinstance(item, GraphPass) and item.role is Role.GUARDS]
    blockers = []
    for guard in guards:
        job = standing.afresh(standing.model.copy(), current=guard.name)
        before = set(job.model.walk())
        guard.function(job.model, job)
        if job.changes:
            nodes = tuple(dict.fromkeys(node.source[1] for node in job.model.walk() if node not in before))
            reason = f"{job.target.name} may compute it wrongly, with no error"
            blockers.append(Blocker("(model)", nodes, reason, guard.name, advice=guard.summary))
    return blockers


def _with_file_blockers(model: Model, job: Context, blockers: list[Blocker]) -> list[Blocker]:
    """Adds what is wrong with the file as a whole. A conversion stands for all the routine work that it involves."""
    target = job.target
    if model.format != target.format:
        reason = f"the model is a .{model.format}, and {target.name} runs .{target.format} files"
        lowering = job.named(Role.EXPANDS if target.dialect == "tf" else Role.LOWERS)
        lowering.sort(key=lambda name: name not in job.changes)
        conversions = [*(name for name in job.named(Role.RAISES) if name in job.changes), *lowering]
        routine = [*conversions, *job.named(Role.TIDIES, Role.FOLDS)]
        return [Blocker(_FILE_FORMAT, (), reason, conversions[0]), *(b for b in blockers if b.repair not in routine)]
    if objection := target.file_objection(model):
        return [Blocker(_FILE_FORMAT, (), objection, job.named(Role.DOWNGRADES)[0]), *blockers]
    if Quirk.IGNORES_OUTSIDE_WEIGHTS in target.quirks and getattr(model.origin, "has_outside_buffers", False):
        reason = f"its weights are stored after the flatbuffer, where {target.name} does not look; it gives no error"
        return [Blocker(_FILE_FORMAT, (), reason, job.named(Role.TIDIES)[0]), *blockers]
    if Quirk.TRUSTS_STORED_SHAPES in target.quirks:
        from ..formats.tflite.default_sizes import stale_shapes

        if stale := tuple(node.name for node in stale_shapes(model)):
            reason = f"the stored shapes do not follow from the inputs', and {target.name} trusts them with no error"
            return [Blocker(_FILE_FORMAT, stale, reason, job.named(Role.TIDIES)[0]), *blockers]
    return blockers


def _bind(plan: Context) -> tuple[Context, list[Blocker]]:
    """A size that only this target needs is a blocker; any other fault of the flags is the user's error."""
    job = plan.afresh(plan.model.copy())
    try:
        pipeline.bind(job)
    except UsageError as error:
        job = plan.afresh(plan.model.copy(), target=untargeted(plan.model, plan.limits).target)
        pipeline.bind(job)
        unsized = [value for value in job.model.graph.inputs if not value.type.is_static]
        blocker = Blocker("(input)", tuple(value.label for value in unsized), str(error))
        return _with_trial_sizes(plan, unsized) or replace(job, target=plan.target), [blocker]
    return job, []


def _with_trial_sizes(plan: Context, unsized: Sequence[Value]) -> Context | None:
    """Most blockers do not depend on the sizes, so any that the model takes will show them."""
    shapes = {
        value.label: tuple(size or (_TRIAL_SIZE if axis else 1) for axis, size in enumerate(value.shape))
        for value in unsized
        if value.shape is not None
    }
    job = plan.afresh(plan.model.copy(), bindings=replace(plan.bindings, shapes={**plan.bindings.shapes, **shapes}))
    try:
        pipeline.bind(job)
        for graph in job.model.copy().graphs:
            infer_graph(graph, strict=True)
    except SurgeryError:
        return None
    job.assume(f"a size of {_TRIAL_SIZE} for each that is open, for this check only")
    return job


def _refused(standing: Context) -> list[Failure]:
    """In a file of another format, an op that converts one for one is no blocker of its own."""
    refused = pipeline.refused_nodes(standing)
    if standing.model.format == standing.target.format:
        return refused
    rules = [p for p in standing.passes if isinstance(p, Rule) and p.name in standing.named(*_TRANSLATING)]
    converter = Legalizer(replace(standing, passes=[replace(rule, phase=Phase.LEGALIZE) for rule in rules]))
    return [failure for failure in refused if failure.node.op != "tf.Identity" and not converter.can_run(failure.node)]


def _try_repair(job: Context) -> tuple[list[Blocker], list[Failure]]:
    """What stopped the repair as a whole, and the nodes that it left."""
    try:
        return [], pipeline.repair(job)
    except (Refusal, LimitError, UsageError) as error:
        listed = error.blockers if isinstance(error, Refusal) else []
        return listed or [Blocker("(model)", (), str(error))], []


def _needless_variables(model: Model, job: Context) -> list[Failure]:
    """Variables that the target has kernels for, but that no app would be ready for."""
    live = {node["variable"] for node in job.model.walk() if node.op.startswith("state.")}
    idle = set(job.model.variables) - live

    def is_idle(node: Node) -> bool:
        name = str(node.get("shared_name"))
        return node.op == "tfl.VAR_HANDLE" and (name in idle or f"{node.get('container')}/{name}" in idle)

    if Quirk.MANUAL_VARIABLES in job.target.quirks:
        reason = "the variable never changes a result, yet the firmware would have to set up resource variables for it"
        return [Failure(node, reason) for node in model.walk() if is_idle(node)]
    if model.dialect == job.target.dialect == "tf":
        stored = [node for node in model.walk() if node.name in model.variables and node.name not in live]
        return [Failure(node, "its value is in a checkpoint, not in the graph") for node in stored]
    return []


def _grouped(refused: Sequence[Failure], job: Context, left: Sequence[Failure], stopped: bool) -> Iterator[Blocker]:
    """The refused nodes that the repair took out, by op and reason."""
    unrepaired = {failure.node.source for failure in left}
    remaining = {node.source for node in job.model.walk() if node.op not in (CONST, INPUT, NONE)} if stopped else ()
    groups: dict[tuple[str, str, str | None], dict[Node, None]] = {}
    for failure in refused:
        node = failure.node
        if node.source not in unrepaired:
            repair = None if node.source in remaining and node.source not in job.repairs else _repair_of(node, job)
            groups.setdefault((display_op(node.source[0]), failure.objection, repair), {})[node] = None
    for (op, reason, repair), nodes in groups.items():
        error = job.target.runtime_error(next(iter(nodes)))
        yield Blocker(op, tuple(node.name for node in nodes), reason, repair, runtime_error=error)


def _repair_of(node: Node, job: Context) -> str:
    if node.op == "tfl.VAR_HANDLE" and (names := [n for n in job.named(Role.DROPS_STATE) if n in job.changes]):
        return names[0]
    own = job.repairs.get(node.source, [])
    # With no record of its own, it went or became legal through a change to its neighbours.
    around = [*(value.node for value in node.inputs), *(user for value in node.outputs for user, _ in value.uses)]
    passes = own or [name for other in around for name in job.repairs.get(other.source, [])] or list(job.changes)
    general, respelling = job.named(Role.LOWERS, Role.RAISES, Role.TIDIES), job.named(Role.RESPELLS)
    credited = sorted((name for name in passes if name not in respelling), key=general.__contains__)
    return (credited or job.named(Role.FOLDS))[0]
