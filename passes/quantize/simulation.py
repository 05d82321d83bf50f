"""Runs a quantized model in float, for a target that cannot quantize."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from surgery.ext import (
    FLOATS,
    Context,
    Decline,
    Graph,
    Legalizer,
    Model,
    Node,
    Phase,
    RuleBuilder,
    Value,
    expand,
    graph_pass,
    quantized_as,
    real,
    replace,
)

from ..order import Fuse
from .conversions import move_in_float
from .weights import layer_in_float


def _rounded(b: RuleBuilder, quantize: Node, exact: set[Node]) -> Value:
    """The float that a QUANTIZE's result stands for. Saturation matters: converters let it do the work of a ReLU."""
    steps = []
    x = quantize.output
    while x.node.op == "tfl.QUANTIZE":
        steps += [] if x.node in exact else [x.type]
        x = x.node.inputs[0]
    x = real(b, x)
    for type in reversed(steps):
        if type.quant is None or type.quant.per_channel:
            raise Decline("only results with one scale can be rounded in float")
        (scale,), (zero_point,), bounds = type.quant.scale, type.quant.zero_point, np.iinfo(type.dtype)
        x = b.op(
            "tf.Minimum", b.op("tf.Maximum", x, (bounds.min - zero_point) * scale), (bounds.max - zero_point) * scale
        )
        if b.target.has("tfl.FLOOR") or b.target.has("tf.Floor"):
            x = b.op("tf.Mul", b.op("tf.Floor", b.op("tf.Add", b.op("tf.Mul", x, 1 / scale), 0.5)), scale)
    return x


def _computed_in_float(node: Node, b: RuleBuilder) -> Value | Sequence[Value]:
    return (layer_in_float.function(node, b) if layer_in_float.matches(node.op) else None) or expand(node, b)


def _leaves_quantized_part(node: Node) -> bool:
    is_last = node.op == "tfl.DEQUANTIZE" or (node.op == "tfl.QUANTIZE" and node.output.is_output)
    return is_last and node.inputs[0].node.op == "tfl.QUANTIZE"


def _simulate(graph: Graph, context: Context) -> None:
    exact: set[Node] = set()
    for node in graph.ordered():
        if node.graph is None or not (node.inputs and node.is_quantized) or node.is_hybrid:
            continue
        b = RuleBuilder(context)
        with suppress(Decline):  # legalization meets the node again, and tells the user
            results = move_in_float.function(node, b) if node.op.startswith("tf.") else _computed_in_float(node, b)
            if results and node.op.startswith("tf."):
                exact.update(new for new in b.nodes if new.op == "tfl.QUANTIZE")
            if results:
                replace(node, b, results)
    rounded: dict[Value, Value] = {}
    for node in graph.ordered():
        if node.graph is graph and _leaves_quantized_part(node):
            b, (x,) = RuleBuilder(context), node.inputs
            rounded[x] = rounded.get(x) or _rounded(b, x.node, exact)
            replace(node, b, quantized_as(b, rounded[x], node.output.type))


@graph_pass("dequantize-model", Phase.FUSE, priority=Fuse.WHOLE_MODEL_IN_FLOAT)
def dequantize_model(model: Model, context: Context) -> None:
    """Run a quantized model wholly in float, where the target cannot quantize its data.

    QUANTIZE -> int8 CONV_2D -> DEQUANTIZE   =>   clip and round -> float CONV_2D -> clip and round
    """
    entries = model.find("tfl.QUANTIZE")
    if not context.target.has("tfl.QUANTIZE"):
        # Quantized outputs could not be made from floats, so a model with 8-bit inputs is left to switch-signedness.
        entries = [node for node in entries if node.inputs[0].dtype in FLOATS]
    if entries and ("dequantize-model" in context.requested or not all(map(Legalizer(context).can_run, entries))):
        context.warn(f"{context.target.name} cannot quantize this model's data, so all of it now runs in float")
        for graph in list(model.all_graphs()):
            _simulate(graph, context)
