"""After legalization: the reshapes, casts and duplicates it leaves, and scalars for targets that take none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from surgery.ext import (
    CONST,
    INPUT,
    Context,
    Decline,
    Graph,
    Legalizer,
    Model,
    Node,
    Phase,
    RuleBuilder,
    Runs,
    Value,
    graph_pass,
    replace,
)

from ..order import Finish
from ..simplify.duplicates import merge_duplicates
from .views import concat, reshape, shape_of

_RESHAPES = ("tf.Reshape", "tfl.RESHAPE")
_KEEP_ORDER = (*_RESHAPES, "tf.Squeeze", "tf.ExpandDims", "tfl.SQUEEZE", "tfl.EXPAND_DIMS")
_CASTS = ("tf.Cast", "tfl.CAST")
_KEEP_WHOLE = ("tfl.ADD", "tfl.SUB", "tfl.MUL", "tfl.ABS", "tfl.NEG", "tfl.SUM", "tfl.MAXIMUM", "tfl.MINIMUM")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
# Legalizing what one round builds can make new scalar constants, but no new ops on scalars.
_ROUNDS = 3


@graph_pass("simplify", Phase.FINISH, runs=Runs.CLEANUP, priority=Finish.TIDYING)
def tidy(model: Model, context: Context) -> None:
    for graph in model.all_graphs():
        _merge_reshapes(graph, context)
        _cancel_casts(graph, context)
    merge_duplicates.function(model, context)


def _merge_reshapes(graph: Graph, context: Context) -> None:
    for node in graph.find(*_RESHAPES, ordered=True):
        if node.graph is not graph or len(node.inputs) != 2 or node.inputs[1].const is None:
            continue
        x, before = node.inputs[0], node.inputs[0].node
        if before.op in _KEEP_ORDER and before.inputs[0].type.quant == x.type.quant:
            x = before.inputs[0]
            graph.set_input(node, 0, x)
            context.record(graph.remove_if_unused([before]))
        is_port = node.output.is_output and (x.is_output or x.node.op in (INPUT, CONST))
        if x.type == node.output.type and x.shape is not None and x.shape.count(None) <= 1 and not is_port:
            graph.replace_uses(node.output, x)
            context.record(graph.remove_if_unused([node]))


def _cancel_casts(graph: Graph, context: Context) -> None:
    """Keep integers that are computed as floats in float from one op to the next."""
    whole: set[Value] = set()
    for node in graph.ordered() if graph.find(*_CASTS) else ():
        if node.graph is not graph or not node.outputs or node.output.dtype != "float32":
            continue
        if node.op in _CASTS and node.inputs[0].dtype == "int32":
            before = node.inputs[0].node
            if before.op in _CASTS and before.inputs[0] in whole and not before.inputs[0].is_output:
                graph.replace_uses(node.output, before.inputs[0])
                context.record(graph.remove_if_unused([node]))
            whole.add(node.output)
        elif whole and node.spec is not None and (node.spec.moves_data or node.op in _KEEP_WHOLE):
            others = [x.const for x in node.data_inputs() if x not in whole]
            if all(const is not None and np.array_equal(const, np.floor(const)) for const in others):
                whole.update(node.outputs)


@graph_pass("scalars-to-vectors", Phase.FINISH, priority=Finish.FUSION_AND_SCALARS)
def scalars_to_vectors(model: Model, context: Context) -> None:
    """Give rank-0 constants and results the shape [1], for targets that take no scalars."""
    if context.target.scalars:
        return
    for graph in list(model.all_graphs()):
        for _ in range(_ROUNDS):
            if not sum(_promote(node, context) for node in graph.ordered() if node.graph is graph):
                break
            # Each op is rebuilt between reshapes. Those between two such ops cancel, and take the scalar with them.
            _merge_reshapes(graph, context)
            Legalizer(context).run(graph)
        _merge_reshapes(graph, context)


def _promote(node: Node, context: Context) -> bool:
    if not node.inputs or all(value.rank != 0 for value in (*node.inputs, *node.outputs)):
        return False
    policy = _POLICIES.get(node.op.removeprefix("tfl."))
    if policy is None and node.spec is not None and node.spec.elementwise:
        policy = _with_vectors
    if policy is None or (node.op in _RESHAPES and node.inputs[0].const is None):
        return False
    b = RuleBuilder(context)
    try:
        results = [reshape(b, new, shape_of(old)) for new, old in zip(policy(node, b), node.outputs)]
    except Decline:
        return False
    replace(node, b, results)
    return True


def _vector(b: RuleBuilder, x: Value) -> Value:
    if x.rank != 0:
        return x
    return reshape(b, x, [1]) if x.const is None else b.const(x.const.reshape(1), x.type)


def _with_vectors(node: Node, b: RuleBuilder, **changed: Any) -> list[Value]:
    """For the ops to which an operand of shape [1] means what a scalar does."""
    types = [value.type.with_shape(value.shape or (1,)) for value in node.outputs]
    return b.emit(node.op, *[_vector(b, x) for x in node.inputs], types=types, **{**node.attrs, **changed})


def _reduction(node: Node, b: RuleBuilder) -> list[Value]:
    if node.output.rank:
        return _with_vectors(node, b)
    x = reshape(b, node.inputs[0], [node.inputs[0].type.size])
    return b.emit(node.op, x, [0], types=[node.output.type.with_shape((1,))], keep_dims=True)


def _position(node: Node, b: RuleBuilder) -> list[Value]:
    if node.output.rank:
        return _with_vectors(node, b)
    x = reshape(b, node.inputs[0], [1, node.inputs[0].type.size])
    return b.emit(node.op, x, [1], types=[node.output.type.with_shape((1,))], **node.attrs)


def _gather(node: Node, b: RuleBuilder) -> list[Value]:
    return [b.op("tf.GatherV2", node.inputs[0], _vector(b, node.inputs[1]), node["axis"])]


def _strided_slice(node: Node, b: RuleBuilder) -> list[Value]:
    x = node.inputs[0]
    begin = node.inputs[1].constant() % x.static_shape()
    return [b.op("tf.Slice", x, begin.tolist(), [1] * len(begin))]


_POLICIES: dict[str, Callable[[Node, RuleBuilder], list[Value]]] = {
    **dict.fromkeys(
        ["SPLIT", "SPLIT_V", "TOPK_V2", "PADV2", "SELECT", "CAST", "QUANTIZE", "DEQUANTIZE"], _with_vectors
    ),
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], lambda node, b: [_vector(b, node.inputs[0])]),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(["ARG_MAX", "ARG_MIN"], _position),
    "GATHER": _gather,
    "STRIDED_SLICE": _strided_slice,
    "PACK": lambda node, b: [concat(b, [_vector(b, x) for x in node.inputs], 0)],
    "UNPACK": lambda node, b: b.emit("tf.Split", b.const(0), node.inputs[0], num_split=len(node.outputs)),
    "FILL": lambda node, b: [b.op("tf.BroadcastTo", _vector(b, node.inputs[1]), node.inputs[0])],
}
