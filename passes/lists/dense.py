"""Lists become plain tensors: one walk gives each list value a form, through loops and branches too."""

from __future__ import annotations

from collections.abc import Sequence

from surgery.ext import (
    Context,
    Decline,
    Graph,
    Model,
    Node,
    Phase,
    Reason,
    RuleBuilder,
    Type,
    Value,
    graph_pass,
    infer_graph,
    infer_node,
)

from ..order import Loops
from . import forms
from .forms import Form
from .ops import CONVERTERS


@graph_pass("dense-lists", Phase.LOOPS, priority=Loops.LISTS)
def make_lists_dense(model: Model, context: Context) -> None:
    """Reserve -> while(SetItem) -> Stack   =>   zeros -> while(DynamicUpdateSlice)"""
    for index, graph in enumerate(model.graphs):
        nodes = graph.find(*CONVERTERS, nested=True)
        is_needed = any(node.op == "tf.TensorListSelect" or context.target.objection(node) for node in nodes)
        if not nodes or not (is_needed or "dense-lists" in context.requested or "grows" in _attributes(nodes)):
            continue
        # On a copy: if one list cannot be made dense, the refusal should be of the model as it was.
        conversion = _Conversion(context)
        twin = graph.copy()
        try:
            _check_users(twin)
            conversion.convert(twin, {})
        except (Decline, ValueError, LookupError, TypeError, ArithmeticError) as error:
            reason = error.reason if isinstance(error, Decline) else Reason(str(error))
            failed = conversion.current or nodes[0]
            why = reason.after(f"the lists cannot be made dense, because of '{failed.name}': ")
            context.declined.update({(context.current, node.op): why for node in nodes})
            continue
        for nested in twin.graphs():
            nested.prune()
        infer_graph(twin)
        model.graphs[index] = twin
        for node, built in conversion.edits:
            context.record([node], [new for new in built if new.graph is not None])


def _check_users(graph: Graph) -> None:
    for node in graph.walk():
        if node.op not in (*CONVERTERS, "while", "if") and any(value.dtype == "list" for value in node.inputs):
            raise Decline(f"{node.op} '{node.name}' takes the list itself")


def _attributes(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for name in node.attrs}


class _Conversion:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.current: Node | None = None
        self.edits: list[tuple[Node, list[Node]]] = []

    def convert(self, graph: Graph, known: dict[Value, Form]) -> None:
        for node in graph.ordered():
            if node.op in CONVERTERS:
                self.current = node
                self._convert_op(graph, node, known)
            elif node.op in ("while", "if"):
                self._convert_nested(graph, node, known)
        b = RuleBuilder(self._context)
        graph.outputs = [self._as_tensor(b, value, known, value.type) for value in graph.outputs]
        self._add(graph, b, self.current)

    def _convert_op(self, graph: Graph, node: Node, known: dict[Value, Form]) -> None:
        if any(value.dtype in ("list", "variant") and value not in known for value in node.inputs):
            raise Decline("its list comes from outside the model, or from an op that is not understood")
        b = RuleBuilder(self._context)
        results = CONVERTERS[node.op](b, node, *(known.get(value, value) for value in node.inputs))
        self._add(graph, b, node)
        self.edits.append((node, b.nodes))
        for old, new in zip(node.outputs, results if isinstance(results, Sequence) else [results]):
            if old.dtype == "list":
                known[old] = new
            elif isinstance(new, Value):
                if new.node in b.nodes and old.index == 0:
                    new.node.name, new.name = node.name, old.name
                graph.replace_uses(old, new)

    def _convert_nested(self, graph: Graph, node: Node, known: dict[Value, Form]) -> None:
        b = RuleBuilder(self._context)
        # A loop's type for a list covers what the loop will write into it.
        carried = [value.type for value in (node.outputs if node.op == "while" else node.inputs)]
        operands = [self._as_tensor(b, value, known, type) for value, type in zip(node.inputs, carried)]
        self._add(graph, b, node)
        graph.set_inputs(node, operands)
        lists = [value for value in node.outputs if value.dtype == "list"]
        if node.op == "if":
            for branch in node.graphs:
                for returned, result in zip(branch.outputs, node.outputs):
                    returned.type = result.type if result in lists else returned.type
        for nested in node.graphs:
            inner: dict[Value, Form] = {}
            for value, operand in zip(nested.inputs, operands[node.op == "if" :]):
                if value.dtype == "list":
                    value.type = _dense_type(value.type, operand.type)
                    inner[value] = value
            self.convert(nested, inner)
        known.update(zip(lists, lists))
        if lists:
            infer_node(node)

    def _as_tensor(self, b: RuleBuilder, value: Value, known: dict[Value, Form], type: Type) -> Value:
        return forms.dense(b, known[value], type.element) if value in known else value

    def _add(self, graph: Graph, b: RuleBuilder, origin: Node | None) -> None:
        for node in b.nodes if origin else ():
            assert origin is not None
            node.name, node.source = f"{origin.name}/{node.op.rpartition('.')[2]}", origin.source
        b.add_to(graph)


def _dense_type(items: Type, entering: Type) -> Type:
    """The tensor that a list is inside a loop or branch: at least as general as its items, and as what enters."""
    item = items.element
    if item is None or items.shape is None:
        return entering
    return entering.widen(item.with_shape(None if item.shape is None else (*items.shape, *item.shape)))
