"""Runs a quantized model in float, for a target that cannot quantize."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from surgery.dialects.tflite.operands import is_hybrid, real
from surgery.errors import Decline
from surgery.ir import FLOATS, Graph, Model, Node, Value
from surgery.ops.declare import expand
from surgery.rewrite import Context, Phase, RuleBuilder, graph_pass, replace

from .conversions import move_in_float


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


def _simulate(graph: Graph, context: Context) -> None:
    exact: set[Node] = set()
    for node in graph.ordered():
        if node.graph is None or not (node.inputs and node.is_quantized) or is_hybrid(node):
            continue
        b = RuleBuilder(context)
        with suppress(Decline):  # legalization meets the node again, and tells the user
            if node.op.startswith("tfl.") and not (
                node.spec and node.spec.moves_data and node.op != "tfl.CONCATENATION"
            ):
                replace(node, b, expand(node, b))
            elif results := move_in_float.function(node, b):
                exact.update(new for new in b.nodes if new.op == "tfl.QUANTIZE")
                replace(node, b, results)
    rounded: dict[Value, Value] = {}
    for node in graph.ordered():
        if node.graph is graph and node.op == "tfl.DEQUANTIZE" and node.inputs[0].node.op == "tfl.QUANTIZE":
            b, (x,) = RuleBuilder(context), node.inputs
            rounded[x] = rounded.get(x) or _rounded(b, x.node, exact)
            replace(node, b, rounded[x])


@graph_pass("dequantize-model", Phase.FUSE, priority=50)
def dequantize_model(model: Model, context: Context) -> None:
    """Run a quantized model with float inputs wholly in float, where the target has no QUANTIZE."""
    if context.target.has("tfl.QUANTIZE") and "dequantize-model" not in context.requested:
        return
    if any(node.op == "tfl.QUANTIZE" and node.inputs[0].dtype in FLOATS for node in model.walk()):
        context.warn(
            f"{context.target.name} cannot quantize, so the model runs in float, with weights 4 times as large"
        )
        for graph in list(model.all_graphs()):
            _simulate(graph, context)
