"""Finds each stretch of ops that is one function of one tensor, so that it can be rounded once, or looked up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.ext import (
    INPUT,
    Array,
    Builder,
    Context,
    Graph,
    Node,
    RuleBuilder,
    Type,
    Value,
    evaluate,
    integers,
    replace,
)

from .lookup import CURVE, integer_form, way_to_look_up

# From this many ops on, a table is both smaller and closer than they are.
_LONG = 5
_BUILTINS: tuple[tuple[str, dict[str, object]], ...] = (
    *((f"tfl.{op}", {}) for op in ("HARD_SWISH", "RSQRT", "LOGISTIC", "TANH", "ELU", "ABS", "RELU", "GELU")),
    ("tfl.GELU", {"approximate": True}),
)
_PROBES = np.concatenate([np.linspace(-8, 8, 321), np.geomspace(1e-6, 1e4, 40), -np.geomspace(1e-6, 1e4, 40)])


class Stretch:
    """What pointwise `nodes`, in order, make of `source`. Call it with any array in the place of that."""

    def __init__(self, source: Value, nodes: Sequence[Node]) -> None:
        self._start = Node(INPUT, (), [Type("float32")]).output
        self._steps: list[Node] = []  # copies, since the graph's own tensors are about to be retyped
        twins = {source: self._start}
        for node in nodes:
            self._steps.append(node.clone([twins.get(value, value) for value in node.inputs]))
            twins[node.output] = self._steps[-1].output

    def __call__(self, x: Array) -> Array:
        known = {self._start: np.asarray(x, np.float32).ravel()}
        for node in self._steps:
            arrays = [known[v] if v in known else np.broadcast_to(v.constant().ravel(), x.size) for v in node.inputs]
            results = evaluate(node, arrays)
            known[node.output] = results[0] if results else np.full(x.size, np.nan, np.float32)
        return known[self._steps[-1].output].reshape(x.shape)

    def build(self, b: Builder, x: Value) -> Value:
        """The same ops again, in float."""
        built = {self._start: x}
        for node in self._steps:
            (built[node.output],) = b.copy(node, [built.get(v) or b.const(v.const, v.type) for v in node.inputs])
        return built[self._steps[-1].output]


def gather_curves(graph: Graph, context: Context, dtype: str) -> None:
    """Put one node in the place of each stretch that is a builtin spelt out, is long, or has no integer kernels.

    x -> ADD(3, RELU6) -> MUL(1/6) -> MUL(x)   =>   x -> HARD_SWISH
    x -> EXP -> ADD(1) -> LOG                  =>   x -> Curve
    """
    sources: dict[Value, Value] = {}
    for node in graph.ordered():
        if integers.is_pointwise(node):
            found = {sources.get(value, value) for value in node.inputs if value.const is None}
            if len(found) == 1 and integers.is_real(source := found.pop()):
                sources[node.output] = source
    for value, source in reversed(sources.items()):
        if value.node.graph is graph and integers.is_real(value):  # else a later stretch has taken it in
            _gather(source, _stretch(source, value), context, dtype)


def _stretch(source: Value, last: Value) -> list[Node]:
    nodes: dict[Node, None] = {}
    pending = [last.node]
    while pending:
        operands = (v.node for v in pending[-1].inputs if v is not source and v.const is None and v.node not in nodes)
        if before := next(operands, None):
            pending.append(before)
        else:
            nodes[pending.pop()] = None
    return list(nodes)


def _gather(source: Value, nodes: list[Node], context: Context, dtype: str) -> None:
    has_kernels = all(integer_form(node, context.target, dtype) for node in nodes)
    if has_kernels and len(nodes) == 1:
        return
    b, function = RuleBuilder(context), Stretch(source, nodes)
    wanted = function(_PROBES)
    for op, options in _BUILTINS:
        builtin = Builder().op(op, source, **options).node
        if integer_form(builtin, context.target, dtype) and _agree(Stretch(source, [builtin])(_PROBES), wanted):
            return replace(nodes[-1], b, b.op(op, source, **options))
    way = way_to_look_up(source, context.target, dtype)
    if (way and not has_kernels) or (way == "table" and len(nodes) >= _LONG):
        replace(nodes[-1], b, b.emit(CURVE, source, types=[Type("float32", source.shape)], function=function))


def _agree(first: Array, second: Array) -> bool:
    return bool(np.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True))
