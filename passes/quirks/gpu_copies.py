"""Copies the tensors that LiteRT's GPU accelerator loses when it merges neighbouring ops into one kernel."""

from __future__ import annotations

from surgery.ext import INPUT, Context, Graph, Model, Node, Phase, Quirk, RuleBuilder, Value, graph_pass

from ..order import Finish


@graph_pass("separate-tensors", Phase.FINISH, priority=Finish.SHARED_WEIGHTS)
def separate_tensors(model: Model, context: Context) -> None:
    """Copy a tensor that the GPU cannot use twice: as two operands of one op, or as an output and an operand.

    SUB(x, x)                =>   SUB(x, RESHAPE(x))
    CONV_2D -> output, MUL   =>   CONV_2D -> (RESHAPE -> output), MUL
    """
    if Quirk.SHADERS not in context.target.quirks:
        return
    for graph in model.graphs:
        for node in graph.ordered():
            if _is_refused(node, context):
                _separate(graph, node, context)
        for place, value in enumerate(graph.outputs):
            if value.node.op == INPUT:
                graph.outputs[place] = _copy(graph, value, context)


def _is_refused(node: Node, context: Context) -> bool:
    """For its neighbours alone."""
    target = context.target
    return bool(node.inputs) and target.objection(node, final=True) is not None and target.objection(node) is None


def _copy(graph: Graph, value: Value, context: Context) -> Value:
    """The accelerator drops a SLICE or a CONCATENATION that changes nothing, but not such a RESHAPE."""
    b = RuleBuilder(context)
    if value.const is not None:
        copy = b.const(value.const, value.type)
    else:
        shape = value.static_shape()
        (copy,) = b.emit("tfl.RESHAPE", value, *([list(shape)] if shape else []), types=[value.type], new_shape=shape)
    copy.node.name, copy.node.source = f"{value.label}/copy", value.node.source
    b.add_to(graph)
    context.record([], b.nodes)
    return copy


def _separate(graph: Graph, node: Node, context: Context) -> None:
    """Copy one suspect after another, until the target takes the node."""
    if node.op == "tfl.RESHAPE" and node.output.shape == ():
        _shape_as_option(graph, node, context)
    for slot, value in reversed(list(enumerate(node.inputs))):
        if (value in node.inputs[:slot] or len(value.node.outputs) > 1) and _is_refused(node, context):
            graph.set_input(node, slot, _copy(graph, value, context))
    for value in node.inputs:
        if value.is_output and value.node.op != INPUT and _is_refused(node, context):
            copy = _copy(graph, value, context)
            copy.name, value.name = value.name, f"{value.label}/shared"
            graph.outputs = [copy if output is value else output for output in graph.outputs]


def _shape_as_option(graph: Graph, node: Node, context: Context) -> None:
    shapes = [value.node for value in node.inputs[1:]]
    graph.set_inputs(node, node.inputs[:1])
    node.attrs, node.origin = {"new_shape": ()}, None
    context.record(graph.remove_if_unused(shapes))
