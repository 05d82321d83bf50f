"""Turns the nodes that stay illegal into what the user reads: the op, the reason and what to try."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from ..errors import Blocker, Reason, Refusal
from ..ir import CONST, FLOATS, INPUT, NONE, Graph, Model, Node, Value
from ..ir.traits import find_trait
from ..ops.traits import SizedByData
from ..rewrite import Context, Failure

_REASONS_SHOWN = 2
_LONGEST_CUT = 6


def display_op(op: str) -> str:
    """An op as its own framework calls it."""
    return op.partition(".")[2] if op.startswith(("tf.", "nn.", "tfl.", "onnx.", "custom.")) else op


def refusal(context: Context, failures: Sequence[Failure]) -> Refusal:
    blockers = unrepaired_blockers(context, failures)
    count = len({blocker.op for blocker in blockers})
    kinds = "one kind of op" if count == 1 else f"{count} kinds of op"
    return Refusal(
        f"{context.model.name} cannot be repaired for {context.target.name}: {kinds} would remain.", blockers
    )


def unrepaired_blockers(context: Context, failures: Sequence[Failure]) -> list[Blocker]:
    """One blocker for each op of the user's file and each reason."""
    groups: dict[tuple[str, str, str], list[Failure]] = {}
    for failure in failures:
        groups.setdefault((failure.node.source[0], failure.node.op, failure.objection), []).append(failure)
    cuts = _Cuts(context.model, [failure.node for failure in failures])
    blockers, following = [], _consequences(context.model, {failure.node for failure in failures})
    for (source_op, op, objection), group in groups.items():
        first = group[0]
        became = "" if _letters(op) in _letters(source_op) else f"it needs {display_op(op)}: "
        reasons = [reason for reason in first.reasons if reason != objection]
        reasons[:0] = [text for (_, declined), text in context.declined.items() if declined == op]
        reasons.sort(key=lambda reason: not Reason(reason).flag)  # one that names a flag is the most useful
        shown = [Reason(reason) for reason in (objection, *reasons[:_REASONS_SHOWN])]
        reason = Reason(became + "; ".join(shown), next((reason.flag for reason in shown if reason.flag), ""))
        nodes = tuple(dict.fromkeys(failure.node.source[1] or failure.node.name for failure in group))
        advice = _port_type(context, first.node) or (
            None if reason.flag and not first.node.graphs else cuts.advice(first.node)
        )
        follows = all(failure.node in following for failure in group)
        error = context.target.runtime_error(first.node)
        blockers.append(Blocker(display_op(source_op), nodes, reason, None, advice, error, follows))
    return blockers


def _consequences(model: Model, refused: set[Node]) -> set[Node]:
    """The nodes after a refused op whose size depends on the data. Another such op is a cause of its own."""
    causes = {node for node in refused if find_trait(node.hub_op, SizedByData)}
    found: set[Node] = set()
    for graph in model.all_graphs() if causes else ():
        for node in graph.ordered():
            if any(value.node in causes or value.node in found for value in node.inputs):
                found.update([node, *(inner for nested in node.graphs for inner in nested.walk())])
    return found - causes


def _port_type(context: Context, node: Node) -> str | None:
    """For a node at an int64 input or output, if the target cannot even cast that type."""
    graph = node.graph
    if graph is None or graph not in context.model.graphs:
        return None
    ports = [(value, value.label) for value in node.inputs if value.node.op == INPUT]
    ports += [(value, name) for value, name in zip(graph.outputs, graph.output_names) if value.node is node]
    wide = {name: value for value, name in ports if value.dtype == "int64"}
    casts = (Node("tfl.CAST", [value], [value.type._replace(dtype="int32")]) for value in wide.values())
    if context.target.dialect != "tfl" or not any(map(context.target.objection, casts)):
        return None
    flags = " ".join(f"--port-type {shlex.quote(name + '=int32')}" for name in wide)
    return f"{flags} makes it int32, which your own code then has to expect"


def _letters(op: str) -> str:
    """What SELECT_V2, SelectV2 and FlexSelectV2 share."""
    return display_op(op).replace("_", "").lower()


class _Cuts:
    """Finds the `--outputs` or `--inputs` that would leave the refused nodes outside the model."""

    def __init__(self, model: Model, refused: Sequence[Node]) -> None:
        self._holders: dict[Node, Node] = {}
        for graph in model.graphs:
            for node in graph.nodes:
                self._holders.update({inner: node for nested in node.graphs for inner in nested.walk()})
        self._refused = {self._holders.get(node, node) for node in refused}
        self._tainted: set[Node] = set()
        for graph in model.graphs:
            for node in graph.ordered():
                if node in self._refused or any(value.node in self._tainted for value in node.inputs):
                    self._tainted.add(node)

    def advice(self, node: Node) -> str | None:
        node = self._holders.get(node, node)
        graph = node.graph
        if graph is None:
            return None
        downstream = sum(other in self._tainted for other in graph.nodes if other.op != CONST)
        upstream = sum(other not in self._tainted for other in graph.nodes if other.op not in (CONST, INPUT, NONE))
        before, after = self._outputs_before(graph), self._inputs_after(node)
        if before and (upstream >= downstream - 1 or not after or any(value.is_output for value in node.outputs)):
            return f"--outputs {shlex.quote(','.join(before))} cuts the model before it; do that step in your own code"
        is_tensor = all(value.dtype not in ("list", "variant", "resource") for value in node.outputs)
        if 0 < len(after) <= _LONGEST_CUT and is_tensor and not node.graphs and all(map(_is_in_file, after)):
            names = shlex.quote(",".join(value.label for value in after))
            return f"--inputs {names} cuts the model after it; do that step in your own code"
        return None

    def _inputs_after(self, node: Node) -> list[Value]:
        """The first tensors after a node that the user's file has. Repairs may have put others between."""
        found, pending = [], [value for value in node.outputs if value.uses]
        for value in pending:
            if _is_in_file(value) or value.is_output or len(pending) > _LONGEST_CUT**2:
                found.append(value)
            else:
                pending += [result for user, _ in value.uses for result in user.outputs if result not in pending]
        return [] if any(value.is_output and value.node is not node for value in found) else found

    def _outputs_before(self, graph: Graph) -> list[str]:
        entering: list[Value] = [
            value
            for node in graph.nodes
            if node in self._refused
            for value in node.inputs
            if value.node not in self._tainted and value.node.op not in (CONST, INPUT, NONE)
        ]
        data = [value for value in entering if value.dtype in FLOATS or value.type.quant] or entering
        kept = [name for value, name in zip(graph.outputs, graph.output_names) if value.node not in self._tainted]
        names = list(dict.fromkeys([*kept, *(value.label for value in data)]))
        return names if len(names) <= _LONGEST_CUT and all(map(_is_in_file, data)) else []


def _is_in_file(value: Value) -> bool:
    """Whether the user's file has a tensor of this name. A pass hands a name on only to what replaces its bearer."""
    return bool(value.name) or (value.node.name == value.node.source[1] and not value.node.graphs)
