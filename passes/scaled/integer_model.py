"""Turns the scales that a source gives its activations into quantized types, and its layers into integer ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from surgery.ext import (
    Context,
    Decline,
    Graph,
    Layer,
    Model,
    Node,
    Phase,
    RuleBuilder,
    Type,
    Value,
    graph_pass,
    quantized_as,
    replace,
)

from ..order import Fuse
from ..quantize.conversions import EIGHT_BIT
from .conversions import DEQUANTIZE, NAME, PICKING, QUANTIZE, in_arithmetic, is_lookup, is_undone, picked_in_float
from .grids import grid_of
from .kernels import Kernels, signed_as
from .types import FAKE, faked_type, type_of


@graph_pass(NAME, Phase.FUSE, priority=Fuse.SOURCE_SCALES)
def keep_quantization(model: Model, context: Context) -> None:
    """Dequantize -> Conv2D -> BiasAdd -> Relu -> Quantize   =>   int8 CONV_2D"""
    if not model.find(QUANTIZE, DEQUANTIZE, *FAKE):
        return
    if context.target.dialect == "tfl" and model.dialect != "tfl":
        dtype = _kernel_type(model)
        for graph in model.graphs:
            _expose_outputs(graph, context)
        for graph in list(model.all_graphs()):
            _Conversion(graph, context, dtype).run()
        _name_float_layers(model, context)
    # Last to first, so that a Dequantize still finds its Quantize.
    for node in [node for graph in model.all_graphs() for node in reversed(graph.ordered())]:
        if node.graph and node.op in (QUANTIZE, DEQUANTIZE):
            with suppress(Decline):  # legalization meets the node again, and tells the user
                b = RuleBuilder(context)
                replace(node, b, in_arithmetic.function(node, b) or ())


def _weighted(model: Model) -> Iterator[tuple[Node, Value]]:
    for node in model.walk():
        if (layer := node.trait(Layer)) and node.inputs[layer.weights].const is not None:
            yield node, node.inputs[layer.weights]


def _kernel_type(model: Model) -> str:
    """int8, unless the weights fit only the uint8 kernels, which take a zero point but only one scale."""
    is_centred = True
    for _, weights in _weighted(model):
        if (grid := grid_of(weights.constant())) is None:
            return "int8"
        is_centred &= -128 <= grid.counts.min() <= grid.counts.max() <= 127
    return "int8" if is_centred else "uint8"


def _name_float_layers(model: Model, context: Context) -> None:
    names = [node.source[1] or node.name for node, weights in _weighted(model) if not weights.is_quantized]
    if names and model.find("tfl.QUANTIZE"):
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        why = "an integer kernel needs 8-bit weights, and fixed 8-bit scales right before and after it"
        context.warn(f"the layer '{names[0]}'{more} will compute in float: {why}")


def _expose_outputs(graph: Graph, context: Context) -> None:
    """Quantize -> Reshape -> output   =>   Quantize -> Dequantize -> Reshape -> Quantize -> output"""
    for output in dict.fromkeys(graph.outputs):
        first = output.node
        while first.op in PICKING:
            first = first.data_inputs()[0].node
        if first.op == QUANTIZE and output.dtype in EIGHT_BIT and type_of(first):
            b = RuleBuilder(context)
            if real := picked_in_float(b, output, *first.inputs[1:]):
                result = b.op(QUANTIZE, real, *first.inputs[1:], **first.attrs)
                result.name = result.node.name = output.label
                b.add_to(graph)
                graph.outputs = [result if value is output else value for value in graph.outputs]
                context.record(graph.prune(), [result.node])


class _Conversion:
    def __init__(self, graph: Graph, context: Context, dtype: str) -> None:
        self._graph, self._context, self._dtype = graph, context, dtype
        self._has_ports = graph in context.model.graphs

    def run(self) -> None:
        for node in self._graph.ordered():
            if node.graph is None:
                continue
            if node.op in FAKE and (type := faked_type(node)):
                b = RuleBuilder(self._context)
                replace(node, b, b.op("tfl.DEQUANTIZE", self._rounded(b, node.inputs[0], type)))
            elif node.op == QUANTIZE and (type := type_of(node)):
                self._convert_rounding(node, type)
            elif node.op == DEQUANTIZE and (type := type_of(node)):
                self._convert_reading(node, type)
            elif node.op == "tfl.QUANTIZE" and node.inputs[0].node.op in PICKING:  # from --port-type
                b, type = RuleBuilder(self._context), node.output.type
                replace(node, b, quantized_as(b, self._rounded(b, node.inputs[0], type), type))

    def _rounded(self, b: RuleBuilder, x: Value, type: Type) -> Value:
        b.note("inexact", "integer kernels round in their own way, so a result may be off by a quantization step")
        return Kernels(b, self._dtype).rounded(x, signed_as(type, self._dtype))

    def _convert_rounding(self, node: Node, type: Type) -> None:
        """A Quantize whose integers are only dequantized again, or are an output."""
        readers, is_output = [user for user, _ in node.output.uses], node.output.is_output
        if not all(user.op == DEQUANTIZE and is_undone(user) for user in readers):
            return
        if is_output and not (self._has_ports and node.output.dtype in EIGHT_BIT):
            return
        b = RuleBuilder(self._context)
        inner = self._rounded(b, node.inputs[0], type)
        replace(node, b, quantized_as(b, inner, type) if is_output else inner)
        for reader in readers:
            b = RuleBuilder(self._context)
            replace(reader, b, b.op("tfl.DEQUANTIZE", inner))

    def _convert_reading(self, node: Node, type: Type) -> None:
        """A Dequantize of an input, or of a table's rows."""
        b, x = RuleBuilder(self._context), node.inputs[0]
        if is_lookup(x.node):
            table, *indices = x.node.inputs
            rows = (
                table.constant()
                if type.dtype == self._dtype
                else (table.constant().view("uint8") ^ 128).view(self._dtype)
            )
            type = signed_as(type, self._dtype)
            x = b.emit(x.node.op, b.const(rows, type), *indices, types=[type], **x.node.attrs)[0]
        elif self._has_ports and x in self._graph.inputs and x.dtype in EIGHT_BIT and not x.is_output:
            readers = [user for user, _ in x.uses]
            if not x.is_quantized and not all(user.op == DEQUANTIZE and type_of(user) == type for user in readers):
                return
            x.type = type
        else:
            return
        replace(node, b, b.op("tfl.DEQUANTIZE", quantized_as(b, x, signed_as(type, self._dtype))))
