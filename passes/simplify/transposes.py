"""Transposes cancel against each other, and across the ops between them."""

from __future__ import annotations

from surgery.ext import Context, Model, Node, Phase, Quirk, RuleBuilder, Runs, Value, graph_pass, rule

from ..order import Fuse, Simplify
from .transposes_ops import ABSORBING, HUB, absorbs, order_of, rebuilt, transposed
from .transposes_regions import Regions, inverse, is_identity, is_reshape

NAME = "cancel-transposes"


@rule(NAME, "tf.Transpose", quantized=True, phase=Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.CONVERSION)
def merge_transposes(node: Node, b: RuleBuilder) -> Value | None:
    """Cancel transposes against each other, across the ops that work in any layout."""
    order, x = order_of(node), node.inputs[0]
    return transposed(b, x, order) if order and (is_identity(order) or order_of(x.node)) else None


@rule(NAME, *ABSORBING, phase=Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.CONVERSION)
def absorb_transpose(node: Node, b: RuleBuilder) -> list[Value] | None:
    transpose = node.inputs[0].node
    order = inverse(order_of(transpose) or ())
    return rebuilt(node, b, order, {0: transpose.inputs[0]}) if order and absorbs(node, order) else None


@rule(NAME, "tf.Transpose", phase=Phase.FUSE, runs=Runs.CLEANUP, priority=Fuse.LEFT_TRANSPOSES)
def transpose_to_reshape(node: Node, b: RuleBuilder) -> Value | None:
    """Only once no more can cancel. A GraphDef's readers follow its layout by its transposes, so it keeps them."""
    order, x = order_of(node), node.inputs[0]
    if not order or not x.shape or not is_reshape(x.shape, order) or Quirk.LAYOUT_FROM_TRANSPOSES in b.target.quirks:
        return None
    return b.op("tf.Reshape", x, [x.shape[axis] or -1 for axis in order])


@graph_pass(NAME, Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.LAYOUTS)
def relayout_regions(model: Model, context: Context) -> None:
    """Transpose -> Relu -> Add -> Transpose back   =>   Relu -> Add"""
    for graph in list(model.all_graphs()):
        if graph.find("tf.Transpose"):
            Regions(HUB, context).improve(graph)
