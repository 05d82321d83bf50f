"""Keeps loops and branches running in the TFLite Micro of 2022 and 2023."""

from __future__ import annotations

import numpy as np

from surgery.ext import (
    Context,
    Graph,
    Model,
    Node,
    Phase,
    Quirk,
    RuleBuilder,
    Type,
    Value,
    constant_node,
    graph_pass,
    replace,
)

from ..control.unroll import most_steps
from ..decompose.probing import accepts
from ..order import Finish
from ..simplify.integers import bounds, trace

_EXACT_IN_FLOAT = 2**24


@graph_pass("change-element-type", Phase.LEGALIZE)
def count_in_float(model: Model, context: Context) -> None:
    """Run an op on an element type that the target's kernel has, between casts.

    Any int32 sum can be done so, on the assumption that it stays small. That of a loop's counter is known to.

    Add(counter, constant)   =>   Cast -> Add -> Cast
    """
    if context.target.dialect != "tfl" or not context.target.has("tfl.CAST"):
        return
    for loop in model.find("while"):
        for node in loop.graphs[1].nodes:
            if _is_refused_sum(node, context) and all(_is_small(loop, value) for value in (*node.inputs, node.output)):
                b = RuleBuilder(context)
                total = b.op(node.op, *[b.cast(value, "float32") for value in node.inputs])
                replace(node, b, b.cast(total, "int32"))


def _is_refused_sum(node: Node, context: Context) -> bool:
    if node.op not in ("tf.Add", "tf.Sub") or node.output.dtype != "int32" or node.output.type.size != 1:
        return False
    builtin = "tfl.ADD" if node.op == "tf.Add" else "tfl.SUB"
    return context.target.has(builtin) and not accepts(context.target, Node(builtin, node.inputs, [node.output.type]))


def _is_small(loop: Node, value: Value) -> bool:
    """Whether an integer of the body is a constant, or a counter plus one, that a float holds in every step."""
    body, element = loop.graphs[1], trace(value)
    reach = 0.0
    if element.source is not None:
        if element.is_size or element.source not in body.inputs or element.source.type.size != 1:
            return False
        place = body.inputs.index(element.source)
        following = trace(body.outputs[place])
        if following.source is not element.source or following.is_size:
            return False
        reach = max(map(abs, bounds(loop.inputs[place]))) + most_steps(loop)[0] * abs(following.offset)
    return reach + abs(element.offset) <= _EXACT_IN_FLOAT


@graph_pass("read-unused-inputs", Phase.FINISH, priority=Finish.SHARED_TENSORS)
def read_every_input(model: Model, context: Context) -> None:
    """Add an op that reads each unused input, which the TFLite Micro of 2022 would lay over other tensors.

    Its memory planner takes such an input for dead from the start. A loop's condition has several, and each step
    copies values into them.
    """
    if Quirk.OVERLAPS_UNREAD_INPUTS not in context.target.quirks:
        return
    for graph in list(model.all_graphs()):
        for value in graph.inputs:
            if not value.is_used:
                _read(graph, value, context)


def _read(graph: Graph, value: Value, context: Context) -> None:
    """SHAPE costs next to nothing. RESHAPE copies the value, but nearly every resolver has it."""
    if context.target.has("tfl.SHAPE"):
        nodes = [Node("tfl.SHAPE", [value], [Type("int32", (value.static_rank(),))], {"out_type": "int32"})]
    else:
        sizes = constant_node(np.array([-1], np.int32))
        nodes = [sizes, Node("tfl.RESHAPE", [value, sizes.output], [value.type.with_shape([value.type.size])])]
    nodes[-1].name = f"{value.label}/keep"
    if accepts(context.target, nodes[-1]):
        context.record([], [graph.add(node) for node in nodes])
