"""Replaces each node that the target refuses, by a depth-first search through the rules.

A rule's replacement is legalized in turn while it is still detached, and kept only if all of it ends up legal.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from ..errors import Decline, Reason
from ..ir import CONST, INPUT, NONE, Graph, Node, Value, live_nodes
from .context import Context
from .driver import RuleIndex
from .passes import Phase, Role, Rule
from .replacement import Replacement, commit, inherit, stage

_MAX_DEPTH = 14
_LONG_SEARCH = 20  # dead ends
_Step = tuple[Rule, str]


@dataclass
class Failure:
    """Why a node stays illegal: the target's `objection`, and what each rule that was tried ran into.

    The failure holds only while `excluded`, the steps that were not tried because they led here, still do; and if
    the search was cut short for being too deep, only from `depth` down.
    """

    node: Node
    objection: str
    reasons: list[str] = field(default_factory=list)
    excluded: set[_Step] = field(default_factory=set)
    depth: int = 0

    def add(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)


class Legalizer:
    """Finds replacements that the target takes, with the rules of one job."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._target = context.target
        wanted = [item for item in context.passes if item.phase is Phase.LEGALIZE and context.wants(item)]
        self._rules = RuleIndex([item for item in wanted if isinstance(item, Rule)])
        self._path: list[_Step] = []
        self._failures: dict[Hashable, Failure] = {}
        self._winners: dict[Hashable, Rule] = {}
        self._minds_preferences = False

    def run(self, graph: Graph) -> list[Failure]:
        """Legalize a graph in place, as far as it goes. Returns what stays illegal."""
        failures: list[Failure] = []
        for node in graph.ordered():
            if node.graph is graph and node.op not in (CONST, INPUT, NONE):
                failures += self._settle(node)
        return [failure for failure in failures if failure.node.graph is not None]

    def can_run(self, node: Node) -> bool:
        """Whether the target takes a node, as it is or once rewritten. Changes nothing."""
        objection = self._target.objection(node)
        return objection is None or isinstance(self._search(node, objection), tuple)

    def _settle(self, node: Node) -> list[Failure]:
        objection = self._target.objection(node)
        if objection is None and node.graphs:
            return self._settle_nested(node)
        if objection is None and not self._target.avoids(node):
            return []
        outcome = self._best(node, objection)
        if isinstance(outcome, tuple):
            respellings = self._context.named(Role.RESPELLS) if _restores(node, outcome[1]) else []
            name = next(iter(respellings), outcome[0].name)
            self._context.repairs.setdefault(node.source, []).append(name)
            commit(node, outcome[1], self._context, name)
            return []
        if objection is None:
            return []
        return [outcome, *(failure for nested in node.graphs for failure in self.run(nested))]

    def _settle_nested(self, node: Node) -> list[Failure]:
        """The target has the loop or branch itself. If its contents cannot be repaired, it may still be spelt out."""
        untouched = node.clone(node.inputs)
        failures = [failure for nested in node.graphs for failure in self.run(nested)]
        if failures:
            outcome = self._search(untouched, "the target cannot run what it contains")
            if isinstance(outcome, tuple):
                commit(node, outcome[1], self._context, outcome[0].name)
                return []
        return failures

    def _best(self, node: Node, objection: str | None) -> tuple[Rule, Replacement] | Failure:
        """Search first without the ops that the target would rather avoid, then with them."""
        if self._target.has_preferences and not self._path:
            self._minds_preferences = True
            try:
                outcome = self._search(node, objection or "")
            finally:
                self._minds_preferences = False
            if isinstance(outcome, tuple) or objection is None:
                return outcome
        return self._search(node, objection or "")

    def _search(self, node: Node, objection: str) -> tuple[Rule, Replacement] | Failure:
        if not self._path:
            self._failures.clear()
        failure = Failure(node, objection)
        if len(self._path) >= _MAX_DEPTH:
            failure.depth = _MAX_DEPTH
            return failure
        # The steps of an unrolled loop are alike, so what took a long search once is tried first for the next.
        rules = self._rules[node.op]
        winner = self._winners.get((self._minds_preferences, _signature(node))) if self._winners else None
        dead_ends = len(self._failures)
        for rule in rules if winner is None else sorted(rules, key=lambda rule: rule is not winner):
            step = (rule, node.op)
            if step in self._path or self._undoes_last_step(rule):
                failure.excluded.update([step] if step in self._path else self._path[-1:])
                continue
            self._path.append(step)
            try:
                staged = stage(rule, node, self._context)
                outcome = None if staged is None else self._legalize_staged(node, staged)
            except Decline as decline:
                failure.add(decline.reason)
                continue
            finally:
                self._path.pop()
            if isinstance(outcome, Replacement):
                if len(self._failures) - dead_ends > _LONG_SEARCH:
                    self._winners[self._minds_preferences, _signature(node)] = rule
                return rule, outcome
            if outcome is not None:
                failure.depth = max(failure.depth, len(self._path) if outcome.depth else 0)
                failure.excluded |= outcome.excluded - {step}
                if (outcome.node.op, outcome.objection) != (node.op, objection):
                    failure.add(_explain(rule, outcome))
        return failure

    def _undoes_last_step(self, rule: Rule) -> bool:
        return bool(self._path) and self._path[-1][0].name == rule.undoes

    def _legalize_staged(self, node: Node, staged: Replacement) -> Replacement | Failure:
        inherit(node, staged)
        nodes: list[Node] = []
        notes = list(staged.notes)
        renamed: dict[Value, Value] = {}
        refused: dict[Node, Failure] = {}
        for new in staged.nodes:
            if renamed and any(value in renamed for value in new.inputs):
                new.inputs = tuple([renamed.get(value, value) for value in new.inputs])
            outcome = None if new.op in (CONST, NONE) else self._legalize_detached(new)
            if isinstance(outcome, Failure):
                if not new.outputs or new.output.dtype != "bool":
                    return outcome
                # What reads a condition may compute from its operands instead, and leave it unused.
                refused[new], outcome = outcome, None
            if outcome is None:
                nodes.append(new)
            else:
                nodes += outcome.nodes
                notes += outcome.notes
                renamed.update(zip(new.outputs, outcome.results))
        results = [renamed.get(value, value) for value in staged.results]
        nodes = live_nodes(nodes, results) if renamed else nodes
        return next((refused[new] for new in nodes if new in refused), Replacement(nodes, results, notes))

    def _legalize_detached(self, node: Node) -> Replacement | Failure | None:
        objection = self._target.objection(node)
        if objection is None and self._minds_preferences and self._target.avoids(node):
            objection = "the target would rather not have it"
        if objection is None:
            inner = [failure for nested in node.graphs for failure in Legalizer(self._context).run(nested)]
            return inner[0] if inner else None
        key = _signature(node)
        known = self._failures.get(key)
        if known is not None and known.depth <= len(self._path) and known.excluded.issubset(self._path):
            return known
        outcome = self._search(node, objection)
        if isinstance(outcome, Failure):
            self._failures[key] = outcome
            return outcome
        return outcome[1]


def _restores(node: Node, replacement: Replacement) -> bool:
    """Whether a node only gets back the spelling that it had in the user's file, which is no repair."""
    built = [new.op for new in replacement.nodes if new.op not in (CONST, NONE)]
    return (
        len(built) == 1 and built[0] != node.op and built[0].removeprefix("tfl.") == node.source[0].removeprefix("tfl.")
    )


def _explain(rule: Rule, inner: Failure) -> Reason:
    """Of a chain of ops that each need the next, only the last link is worth reading."""
    cause, op = Reason(inner.reasons[0] if inner.reasons else inner.objection), inner.node.op
    if cause.needs or cause.flag:
        return cause
    name = op.partition(".")[2] or op
    why = (
        f", which {cause.removesuffix(f' has no {name}')} lacks" if cause.endswith(f" has no {name}") else f" ({cause})"
    )
    return Reason(f"{rule.name} would need {name}{why}", needs=op)


def _signature(node: Node) -> Hashable:
    """What tells one staged node from another within a search, so that a dead end is explored once."""
    operands = tuple(
        (value.type, const is not None and (const.size > 16 or str(const.tolist())))
        for value in node.inputs
        for const in [value.const]
    )
    return node.op, operands, tuple(value.type for value in node.outputs), repr(node.attrs), node.graphs
