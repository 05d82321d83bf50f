"""Weights that the source stored in 8 bits go back into 8 bits, for the layers that compute in float."""

from __future__ import annotations

from surgery.ext import INPUT, Builder, Context, Layer, Model, Node, Phase, Quirk, Type, Value, graph_pass, integers

from ..decompose.probing import accepts, with_operand
from ..order import Finish
from .conversions import NAME
from .grids import WORTHWHILE, grid_of

_TABLES = {"tfl.GATHER": 0, "tfl.EMBEDDING_LOOKUP": 1}


@graph_pass(NAME, Phase.FINISH, priority=Finish.PACKED_WEIGHTS)
def pack_again(model: Model, context: Context) -> None:
    """float weights -> CONV_2D   =>   the same weights in int8 -> DEQUANTIZE -> CONV_2D"""
    if NAME not in context.changes or context.options.quantize:
        return
    for graph in model.all_graphs():
        widened: dict[Value, Value | None] = {}
        for node in graph.ordered():
            layer = node.trait(Layer)
            position = layer.weights if layer else _TABLES.get(node.op)
            weights = None if position is None else node.inputs[position]
            if position is None or not weights or weights.const is None or not integers.is_real(weights):
                continue
            axis = layer.channel_axes[0] if layer else 0
            if weights.const.size < WORTHWHILE or not (grid := grid_of(weights.const, axis)):
                continue
            b = Builder(growth=0)
            new = widened.get(weights) or b.op("tfl.DEQUANTIZE", b.const(*grid.stored("int8")))
            if not _runs(node, position, new, context):
                context.warn(
                    f"{context.target.name} cannot run 8-bit weights in a float layer, so they are stored as float32, "
                    "which makes them 4 times as large"
                )
                continue
            b.add_to(graph)
            widened[weights] = new
            graph.set_input(node, position, new)
            context.record(graph.remove_if_unused([weights.node]), b.nodes)


def _runs(node: Node, position: int, widened: Value, context: Context) -> bool:
    target, computed = context.target, Node(INPUT, (), [Type("float32", widened.shape)]).output
    # A microcontroller would hold the floats in its arena, and has far less memory than flash.
    if target.dialect != "tfl" or Quirk.SCARCE_RAM in target.quirks or target.avoids(widened.node):
        return False
    return accepts(target, widened.node) and accepts(target, node.clone(with_operand(node, position, computed)))
