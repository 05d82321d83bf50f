"""Staging a rule's replacement for a node, and putting it into the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import Decline, PassError, SurgeryError
from ..ir import CONST, Node, Type, Value, add_staged, as_values, live_nodes
from ..ir.inference import FREE_GROWTH, MALFORMED
from .context import Context, Note, RuleBuilder
from .passes import Phase, Rule

_OPAQUE = ("unknown", "variant", "list", "resource")


class Replacement(NamedTuple):
    """Detached `nodes`, and the value that stands for each result of the node that they replace."""

    nodes: list[Node]
    results: list[Value]
    notes: Sequence[Note] = ()


def stage(rule: Rule, node: Node, context: Context, b: RuleBuilder | None = None) -> Replacement | None:
    """Run a rule without touching the graph. None if it does not apply; raises `Decline` if it says why not.

    `b` may be a builder that has built and noted nothing yet.
    """
    if not rule.quantized and node.is_quantized:
        return None
    b = b or RuleBuilder(context)
    b.growth, b.unwanted = FREE_GROWTH, node.op if rule.name in context.requested else ""
    try:
        returned = rule.function(node, b)
    except SurgeryError:
        raise
    except MALFORMED as error:
        operands = ", ".join(str(value.type) for value in node.inputs)
        cause = str(error) if type(error) is ValueError else repr(error)  # the others say little without their names
        raise Decline(f"{rule.name} cannot make sense of its operands ({operands}): {cause}") from error
    except (AssertionError, AttributeError, RuntimeError) as error:
        raise PassError(f"the pass {rule.name} failed on {node.op} '{node.name}': {error!r}") from error
    if returned is None:
        return None
    results = as_values(returned)
    if len(results) < len(node.outputs):
        raise Decline(f"{rule.name} gives {len(results)} of its {len(node.outputs)} results")
    results = results[: len(node.outputs)]
    for old, new in zip(node.outputs, results):
        if not _stands_for(new.type, old.type) and (node.graph is None or old.is_used):
            raise Decline(f"{rule.name} would turn a result of type {old.type} into {new.type}")
    nodes = live_nodes(b.nodes, results) if b.nodes else []
    if nodes and rule.phase is Phase.LEGALIZE and not node.graphs:
        _limit_constants(node, nodes, b)
    return Replacement(nodes, results, b.notes)


def _limit_constants(node: Node, built: Sequence[Node], b: RuleBuilder) -> None:
    """Holds every rule to the limit on constants, but for those no larger than the weights that the node has anyway."""
    for new in built:
        array = new.output.const if new.op == CONST else None
        if array is None or array.nbytes <= b.limits.folded_bytes:
            continue
        if array.nbytes > sum(value.type.nbytes or 0 for value in node.inputs if value.const is not None):
            b.reserve(array.shape, array.dtype.name)


def _stands_for(new: Type, old: Type) -> bool:
    if new == old or new.dtype in _OPAQUE or old.dtype in _OPAQUE:
        return True
    if new.dtype != old.dtype or new.quant != old.quant:
        return False
    if new.shape is None or old.shape is None:
        return True
    return len(new.shape) == len(old.shape) and all(a == b or None in (a, b) for a, b in zip(new.shape, old.shape))


def inherit(node: Node, replacement: Replacement) -> None:
    """Give new nodes the name and source of the one that they replace, and its results' known sizes."""
    if not replacement.nodes:
        return
    fresh = set(replacement.nodes)
    for new in replacement.nodes:
        if not new.name:
            new.name, new.source = f"{node.name}/{new.op.rpartition('.')[2]}", node.source
        for graph in new.graphs:
            for nested in graph.walk():
                if not nested.source[1]:
                    nested.source = node.source
    for old, value in zip(node.outputs, replacement.results):
        if value.node in fresh:
            value.name = old.name
            if value.type != old.type and value.node.op != CONST:
                value.type = value.type.refine(old.type)
            if old.index == value.index == 0:
                value.node.name = node.name


def commit(node: Node, replacement: Replacement, context: Context, name: str = "") -> None:
    """Put a replacement in a node's place, keep what was ordered in order, and remove what is no longer needed."""
    graph = node.graph
    assert graph is not None
    inherit(node, replacement)
    stateful = add_staged(graph, replacement.nodes)
    leaders = graph.control_inputs(node)
    if stateful:
        for before in leaders:
            graph.add_order(before, stateful[0])
        for after in graph.control_outputs(node):
            graph.add_order(stateful[-1], after)
    elif leaders and not node.total_effect:
        # What waited for this node through its results must go on waiting for what it waited for.
        for user in graph.successors(node):
            for before in leaders:
                graph.add_order(before, user)
    fresh = set(replacement.nodes)
    for old, new in zip(node.outputs, replacement.results):
        for user, slot in graph.uses(old):
            if user not in fresh:
                graph.set_input(user, slot, new)
        if old in graph.outputs:
            graph.outputs = [new if value is old else value for value in graph.outputs]
    producers = graph.predecessors(node)
    graph.remove(node)
    removed = graph.remove_if_unused(producers + [value.node for value in replacement.results])
    kept = [new for new in replacement.nodes if new.graph is graph]
    context.record([old for old in reversed(removed) if old not in fresh] + [node], kept, name)
    for note in replacement.notes:
        context.note(*note)


def replace(node: Node, b: RuleBuilder, results: Value | Sequence[Value]) -> None:
    """For a graph pass: replace a node by what `b` built, whatever the types of the results."""
    values = as_values(results)
    commit(node, Replacement(live_nodes(b.nodes, values), values, b.notes), b.context)
