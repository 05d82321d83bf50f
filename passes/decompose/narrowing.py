"""Wide types inside a model, for targets that cannot even cast them.

A rule could only wrap one op in casts. This pass changes every connected stretch of such values at once, so that
casts are left only where the stretch meets the model's inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from surgery.ext import CONST, INPUT, Context, Legalizer, Model, Node, Phase, Value, graph_pass, numpy_dtype, onnx

from ..order import Tier
from .element_types import NARROWER, note_conversion, with_dtype

_NAME = "change-element-type"
# Ops whose meaning depends on the width of their operands.
_FIXED = ("tf.Bitcast", "tfl.BITCAST", "tfl.DEQUANTIZE", "tf.LeftShift", "tf.RightShift", "tf.Invert")


@graph_pass(_NAME, Phase.LEGALIZE, priority=Tier.FIRST_CHOICE)
def narrow_types(model: Model, context: Context) -> None:
    """Run an op on an element type that the target's kernel has, between casts.

    int64 input -> Add -> Gather   =>   Cast -> int32 Add -> Gather
    """
    if not any(value.type.dtype in NARROWER for node in model.walk() for value in node.outputs):
        return
    legalizer = Legalizer(context)
    # Narrowing integers risks their range, so that is left to the rules, op by op, wherever the target has the casts.
    without_casts = Legalizer(replace(context, passes=[item for item in context.passes if item.name != _NAME]))
    for values, nodes in _stretches(model):
        judge = legalizer if values[0].dtype == "int64" else without_casts
        ops = [node for node in nodes if node.op not in (CONST, INPUT)]
        if all(map(_can_change, ops)) and all(map(_fits, values)) and not all(map(judge.can_run, ops)):
            _narrow(model, context, legalizer, values, ops)


def _ports(node: Node) -> Iterable[Value]:
    yield from (*node.inputs, *node.outputs)
    for graph in node.graphs:
        yield from (*graph.inputs, *graph.outputs)


def _stretches(model: Model) -> list[tuple[list[Value], list[Node]]]:
    """The values of one wide type that are connected through ops, with those ops."""
    from networkx.utils import UnionFind

    joined = UnionFind()
    touching: list[tuple[Node, Value]] = []
    for node in model.walk():
        wide = [value for value in _ports(node) if value.type.dtype in NARROWER]
        for dtype in dict.fromkeys(value.dtype for value in wide):
            members = [value for value in wide if value.dtype == dtype]
            joined.union(*members)
            touching.append((node, members[0]))
    stretches: dict[Value, tuple[list[Value], list[Node]]] = {}
    for node, member in touching:
        values, nodes = stretches.setdefault(joined[member], ([], []))
        values += [value for value in node.outputs if value.dtype == member.dtype]
        nodes.append(node)
    return list(stretches.values())


def _can_change(node: Node) -> bool:
    spec = None if onnx.OPSET in node.attrs else node.spec  # ONNX fixes the types of many operands
    holds_lists = any(value.dtype in ("list", "variant", "resource") for value in _ports(node)) and not node.graphs
    is_bias = (
        node.is_quantized
        and node.op.startswith("tfl.")
        and any(v.type.quant for v in node.inputs if v.dtype in NARROWER)
    )
    return (
        spec is not None and spec.infer is not None and not (node.effect or holds_lists or is_bias or node.op in _FIXED)
    )


def _fits(value: Value) -> bool:
    """Whether a constant survives. One beyond int32's range does as the end of a slice, where it means "all"."""
    const = value.const
    if const is None or not const.size:
        return True
    if value.dtype == "int64":
        is_bound = all(user.op == "tf.StridedSlice" and slot > 0 for user, slot in value.uses)
        return is_bound or (const.min() >= -(2**31) and const.max() < 2**31)
    return bool(np.all(np.isinf(const) | ~(np.abs(const) > np.finfo(np.float32).max)))


def _cast(value: Value, source: str, dtype: str) -> Node:
    cast = Node("tf.Cast", [value], [value.type._replace(dtype=dtype)], {"DstT": dtype}, f"{value.node.name}/{dtype}")
    cast.source = (cast.op, source)
    return cast


def _narrow(model: Model, context: Context, legalizer: Legalizer, values: list[Value], ops: list[Node]) -> None:
    wide = values[0].dtype
    narrow = NARROWER[wide]
    outer = [value for value in values if value.node.graph in model.graphs]
    entering = {value: _cast(value, value.label, narrow) for value in outer if value.node.op == INPUT}
    leaving = [value for value in outer if value.is_output and value not in entering]
    stand_ins = [Node(INPUT, (), [value.type._replace(dtype=narrow)]).output for value in leaving]
    if not all(map(legalizer.can_run, [*entering.values(), *(_cast(value, "", wide) for value in stand_ins)])):
        return
    for value in values:
        graph = value.node.graph
        assert graph is not None
        if value in entering:
            uses = value.uses
            graph.add(entering[value])
            for user, slot in uses:
                graph.set_input(user, slot, entering[value].output)
            continue
        _retype(value, narrow)
        if value in leaving:
            cast = graph.add(_cast(value, value.label, wide))
            cast.output.name, value.name = value.name, ""
            cast.name, value.node.name = value.node.name, cast.name
            graph.outputs = [cast.output if output is value else output for output in graph.outputs]
    for node in ops:
        implied = {name: wide for name, usual in (node.spec.defaults if node.spec else {}).items() if usual == wide}
        node.attrs, node.origin = with_dtype({**implied, **node.attrs}, wide, narrow), None
    context.record(ops, ops)
    if note := note_conversion(wide, narrow):
        context.note(*note)


def _retype(value: Value, dtype: str) -> None:
    value.type, value.partial, value.origin = value.type._replace(dtype=dtype), None, None
    if (const := value.const) is not None:
        bounded = const.clip(-(2**31), 2**31 - 1) if dtype == "int32" else const
        value.node.attrs, value.node.origin = {"value": np.asarray(bounded, numpy_dtype(dtype))}, None
