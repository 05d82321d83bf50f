"""Runs the passes, phase by phase."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np

from ..errors import Decline, PassError, Refusal, SurgeryError
from ..ir import CONST, INPUT, NONE, Model, infer_graph
from ..ir.validation import structural_fault
from ..plugins import is_built_in
from ..runtimes.registry import Quirk
from ..targets.unquantized import before_quantizing
from . import Context, Failure, GraphPass, Legalizer, Pass, Phase, Rule, RuleIndex, sweep
from .passes import Role

# Each round of simplification must expose more work for the next to happen; real models settle in three or four.
_ROUNDS = 40


def bind(context: Context) -> None:
    """Apply the model flags and choose the outputs. What is left is the model that the user means."""
    _once(context, Phase.BIND)


def attempts(context: Context) -> Iterator[Context]:
    """The job, and for when that leaves nodes refused, the same with its open batch fixed, or with state allowed."""
    shapes = (value.shape for graph in context.model.graphs for value in graph.inputs)
    is_open = any(shape is None or (shape[:1] == (None,) and None not in shape[1:]) for shape in shapes)
    may_help = is_open and context.cleanup and not (context.target.static_shapes or context.fixes_batch)
    stateful = context.requested.union(context.named(Role.ADDS_STATE))
    may_add_state = Quirk.SCARCE_RAM in context.target.quirks and stateful != context.requested
    changes = {"fixes_batch": True} if may_help else {"requested": stateful} if may_add_state else {}
    spare = context.afresh(context.model.copy(), **changes) if changes else None  # an attempt changes its model
    yield context
    if spare is not None:
        yield spare


def freeze(context: Context) -> None:
    """Run only as far as it takes to find the training flags, which end up in `context.pinned`."""
    _once(context, Phase.FREEZE)


def repair(context: Context) -> list[Failure]:
    """Run every later phase on the bound `context.model`, in place. Returns the nodes that the target still refuses."""
    context.model.is_repaired = True
    mode = context.options.quantize
    if failures := _repair_and_quantize(context, mode) if mode else _run_stages(context):
        return failures
    for graph in context.model.graphs:
        if fault := structural_fault(graph):
            raise PassError(f"a pass left a broken graph: {fault}")
    return refused_nodes(context)


def _run_stages(context: Context, first: Phase = Phase.FREEZE) -> list[Failure]:
    for phase, run in _STAGES.items():
        if phase >= first and (failures := run(context, phase)):
            return failures
    return []


def _repair_and_quantize(context: Context, mode: str) -> list[Failure]:
    """Repair in float, into ops whose integer form the target runs. Then quantize, and legalize what that leaves."""
    target = context.target
    context.target = before_quantizing(target, mode)
    failures = _run_stages(context)
    context.target = target
    if failures:
        return failures
    context.unquantized = context.model.copy()
    _once(context, Phase.QUANTIZE)
    return _run_stages(context, Phase.LEGALIZE)


def refused_nodes(context: Context) -> list[Failure]:
    """What the target objects to in the model as it stands."""
    nodes = (node for node in context.model.walk() if node.op not in (CONST, INPUT, NONE))
    return [Failure(node, reason) for node in nodes if (reason := context.target.objection(node, final=True))]


def _steps(context: Context, phase: Phase) -> list[Sequence[Pass]]:
    """A phase's passes in order. Neighbouring rules share one walk over the graph."""
    wanted = sorted((p for p in context.passes if p.phase is phase and context.wants(p)), key=lambda p: p.priority)
    steps: list[Sequence[Pass]] = []
    for are_rules, group in groupby(wanted, key=lambda item: isinstance(item, Rule)):
        members = list(group)
        steps += [members] if are_rules else [[item] for item in members]
    return steps


def _once(context: Context, phase: Phase) -> None:
    for step in _steps(context, phase):
        _run_step(context, step, infer=False)


def _simplifying_after_each(context: Context, phase: Phase) -> None:
    """Steps in a row that end in the same pass count as one."""
    for _, steps in groupby(_steps(context, phase), key=lambda step: step[-1].name):
        changed = [_run_step(context, step, infer=False) for step in steps]
        if any(changed):
            _until_settled(context, Phase.SIMPLIFY)


def _run_step(context: Context, step: Sequence[Pass], infer: bool, revisit: bool = True) -> bool:
    """Run one graph pass, or one walk of rules. Returns whether the model changed."""

    def run() -> None:
        if isinstance(step[0], GraphPass):
            step[0].function(context.model, context)
        else:
            rules = RuleIndex([item for item in step if isinstance(item, Rule)])
            for graph in context.model.graphs:
                sweep(graph, rules, context, infer, revisit)
        for graph in () if all(map(is_built_in, step)) else context.model.all_graphs():
            graph.reindex()  # a plug-in may have assigned to a node's `op`

    return _observed(context, step[0].name, run)


def _observed(context: Context, name: str, run: Callable[[], None]) -> bool:
    counts = {change.name: change.count for change in context.changes.values()}
    context.current = name
    try:
        with np.errstate(all="ignore"):  # weights may hold anything
            run()
    except Decline as reason:
        raise Refusal(f"{name} cannot go on: {reason}") from reason
    except PassError:
        _blame_the_model(context.model)
        raise
    except (SurgeryError, MemoryError):
        raise
    except Exception as error:
        _blame_the_model(context.model)
        raise PassError(f"the pass {name} failed: {error!r}") from error
    active = [change.name for change in context.changes.values() if change.count != counts.get(change.name)]
    if active and context.observer:
        context.observer(active, context.model)
    return bool(active)


def _blame_the_model(model: Model) -> None:
    """A pass may trip over a node that makes no sense. Then that is the cause to name."""
    for graph in model.all_graphs():
        with suppress(AttributeError, KeyError):  # the pass may have left the graph in pieces
            infer_graph(graph, strict=True)


def _until_settled(context: Context, phase: Phase) -> None:
    steps = _steps(context, phase)
    if not any(isinstance(step[0], Rule) for step in steps):
        for graph in context.model.graphs:
            infer_graph(graph)
    settled, inferred_at = 0, None
    for step in steps * _ROUNDS:
        is_stale = inferred_at != context.revision
        if isinstance(step[0], Rule):
            inferred_at = context.revision
        settled = 0 if _run_step(context, step, infer=is_stale) else settled + 1
        if settled == len(steps):
            return


def _apply_named_rules(context: Context) -> None:
    """A legalizing rule that the user named acts on its ops even where the target would take them."""
    rules = [p for p in context.passes if isinstance(p, Rule) and p.phase is Phase.LEGALIZE]
    named = [p for p in rules if p.name in context.requested and not any(op.endswith("*") for op in p.ops)]
    if named:
        _run_step(context, named, infer=False, revisit=False)


def _legalize(context: Context, phase: Phase) -> list[Failure]:
    _apply_named_rules(context)
    failures: list[Failure] = []

    def run() -> None:
        failures.extend(failure for graph in context.model.graphs for failure in Legalizer(context).run(graph))

    for step in _steps(context, phase):
        if isinstance(step[0], GraphPass):
            _run_step(context, step, infer=False)
    _observed(context, "legalize", run)
    for (name, op), reason in () if failures else context.declined.items():
        if name in context.requested and context.model.find(op):
            context.warn(f"{name} left {op} as it is: {reason}")
    return failures


# How each phase runs its passes. One that returns failures ends the repair.
_STAGES: dict[Phase, Callable[[Context, Phase], list[Failure] | None]] = {
    Phase.FREEZE: _once,
    Phase.BRANCHES: _once,
    Phase.STRUCTURE: _once,
    Phase.SIMPLIFY: _until_settled,
    Phase.LOOPS: _simplifying_after_each,
    Phase.FUSE: _simplifying_after_each,
    Phase.LEGALIZE: _legalize,
    Phase.FINISH: _once,
}
