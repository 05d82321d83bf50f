"""Keeps apart the tensors that LiteRT's GPU accelerator loses when it merges neighbouring ops into one kernel."""

from __future__ import annotations

from surgery.ext import INPUT, Context, Graph, Model, Node, Phase, Quirk, Role, RuleBuilder, Value, graph_pass, replace

from ..decompose.views import zero_like
from ..order import Finish

_PADS = ("tfl.PAD", "tfl.PADV2")
_SPLITS = ("tfl.SPLIT", "tfl.SPLIT_V", "tfl.UNPACK")


@graph_pass("separate-tensors", Phase.FINISH, priority=Finish.SHARED_WEIGHTS, role=Role.GUARDS)
def separate_tensors(model: Model, context: Context) -> None:
    """Copy or slice a tensor that the GPU would lose or change by merging the ops around it.

    SUB(x, x)                  =>   SUB(x, RESHAPE(x))
    SPLIT -> MAXIMUM(a, b)     =>   MAXIMUM(SLICE, SLICE)
    PAD -> MAX_POOL_2D         =>   PAD -> SUB(0) -> MAX_POOL_2D
    CONV_2D -> (output, MUL)   =>   CONV_2D -> (RESHAPE -> output, MUL)
    """
    if Quirk.SHADERS not in context.target.quirks:
        return
    for graph in model.graphs:
        for node in graph.ordered():
            if node.op in _SPLITS and _is_refused(node, context):
                _split_to_slices(node, context)
        for place, value in enumerate(graph.outputs):
            if value.node.op == INPUT or value in graph.outputs[:place]:
                graph.outputs[place] = _copy(graph, value, context)
        for node in graph.ordered():
            if _is_refused(node, context):
                _separate(graph, node, context)


def _is_refused(node: Node, context: Context) -> bool:
    """For a fault that shows only in the finished graph."""
    target = context.target
    return bool(node.inputs) and target.objection(node, final=True) is not None and target.objection(node) is None


def _reshape(b: RuleBuilder, x: Value, shape: tuple[int, ...]) -> Value:
    """A scalar's shape is an option, since the accelerator takes an empty operand for one that is computed."""
    operands = [x, list(shape)] if shape else [x]
    return b.emit("tfl.RESHAPE", *operands, types=[x.type.with_shape(shape)], new_shape=shape)[0]


def _split_to_slices(node: Node, context: Context) -> None:
    b, x = RuleBuilder(context), node.inputs[node.op == "tfl.SPLIT"]
    axis, begin, parts = node["axis"], [0] * x.static_rank(), []
    axis = axis[0] if isinstance(axis, list) else axis
    for old in node.outputs:
        sizes = list(x.static_shape())
        sizes[axis] = 1 if node.op == "tfl.UNPACK" else old.static_shape()[axis]
        (part,) = b.emit("tfl.SLICE", x, begin, sizes, types=[old.type.with_shape(sizes)])
        parts.append(part if part.shape == old.shape else _reshape(b, part, old.static_shape()))
        begin[axis] += sizes[axis]
    replace(node, b, parts)


def _copy(graph: Graph, value: Value, context: Context) -> Value:
    b = RuleBuilder(context)
    copy = _reshape(b, value, value.static_shape()) if value.const is None else b.const(value.const, value.type)
    return _added(graph, b, copy, value)


def _added(graph: Graph, b: RuleBuilder, copy: Value, original: Value) -> Value:
    copy.node.name, copy.node.source = f"{original.label}/copy", original.node.source
    b.add_to(graph)
    b.context.record([], b.nodes)
    return copy


def _minus_zero(graph: Graph, value: Value, context: Context) -> Value:
    """The accelerator drops a RESHAPE between two ops that it can merge, but it does not look through a SUB."""
    b = RuleBuilder(context)
    (result,) = b.emit("tfl.SUB", value, zero_like(b, value), types=[value.type])
    return _added(graph, b, result, value)


def _before_reshapes(value: Value, past_outputs: bool = False) -> Value:
    while value.node.op == "tfl.RESHAPE" and (past_outputs or not value.is_output):
        value = value.node.inputs[0]
    return value


def _separate(graph: Graph, node: Node, context: Context) -> None:
    if node.op == "tfl.RESHAPE":
        b = RuleBuilder(context)
        replace(node, b, _reshape(b, node.inputs[0], node.output.static_shape()))
        return
    for slot, value in enumerate(node.inputs):
        if value in node.inputs[:slot] and value.const is None and not value.is_absent:
            graph.set_input(node, slot, _copy(graph, value, context))
    if _before_reshapes(node.inputs[0], past_outputs=True).node.op in _PADS and _is_refused(node, context):
        graph.set_input(node, 0, _minus_zero(graph, node.inputs[0], context))
    for value in map(_before_reshapes, node.inputs):
        if value.is_output and _is_refused(node, context):
            copy = _copy(graph, value, context)
            copy.name, value.name = value.name, f"{value.label}/shared"
            graph.outputs[graph.outputs.index(value)] = copy
