"""Looks for inputs that take the other side of each condition on live data."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import SurgeryError
from ..ir import Graph, Node, Value
from .pairing import pinned_value
from .runners import Evaluated, Trial
from .subject import reached_by_data
from .trials import Trials

_BRANCHING = ("tf.Switch", "tf.RefSwitch", "tf.If", "tf.StatelessIf", "if")


def cover_branches(original: Evaluated, done: Sequence[Trial], source: Trials) -> tuple[list[Trial], list[str]]:
    """Further trials that reach branches which `done` did not, and the conditions that still have a side unseen."""
    side = original.side
    if side.subject.ops.isdisjoint(_BRANCHING):
        return [], []
    live: set[Value] = set()
    for number in {run.entry for trial in done for run in trial.runs}:
        entry = side.entries[number]
        pairs = zip(entry.graph.inputs, entry.input_names)
        live |= _live_conditions(entry.graph, [v for v, names in pairs if pinned_value(names, side.pinned) is None])
    branches = [node for node in side.subject.nodes if node.op in _BRANCHING]
    nested = {_condition(node) for node in branches if node.graph not in side.subject.model.graphs}
    sides = {(condition, truth) for condition in live | nested for truth in (False, True)}
    seen, found = original.evaluator.branches_taken, []
    try:
        original.run(done if sides else [])
        for trial in source.further() if sides - seen else ():
            missing = sides - seen
            if isinstance(original.run([trial])[0], list) and missing & seen:
                found.append(trial)
            if sides <= seen:
                break
    except SurgeryError:
        return found, []
    return found, sorted({condition.label for condition, _ in sides - seen if condition in live})


def _condition(node: Node) -> Value:
    return node.inputs[1 if "Switch" in node.op else 0]


def _live_conditions(graph: Graph, inputs: Sequence[Value]) -> set[Value]:
    """Not those of loops, nor those that only guard an assertion."""
    pending = [value.node for value in graph.outputs]
    feeding = set(pending)
    while pending:
        fresh = {value.node for value in pending.pop().inputs} - feeding
        feeding |= fresh
        pending += fresh
    live = reached_by_data(graph, inputs, through_switches=False)
    conditions = (_condition(node) for node in feeding if node.op in _BRANCHING)
    return {value for value in conditions if value.node in live and value.node.op != "tf.LoopCond"}
