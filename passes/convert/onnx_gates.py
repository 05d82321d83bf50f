"""A spelt-out hard sigmoid becomes ONNX's op for it. ONNX Runtime keeps an image in its blocked layout through that."""

from __future__ import annotations

from surgery.ext import Context, Model, Phase, RuleBuilder, Value, graph_pass, replace

from ..fuse.matching import adopt_sources, as_product, clipped, is_close, with_number
from ..order import Tier
from .onnx_nodes import built, if_legal, writes_onnx

_LAST_STEPS = ("tf.Mul", "tf.RealDiv", "tf.Minimum", "tf.Maximum", "tf.ClipByValue", "tfl.MUL", "tfl.DIV")


@graph_pass("compose-hard-swish", Phase.LEGALIZE, priority=Tier.FIRST_CHOICE)
def compose_hard_sigmoids(model: Model, context: Context) -> None:
    """x * Relu6(x + 3) / 6   =>   x * HardSigmoid(x)        Clip(x * 0.2 + 0.5, 0, 1)   =>   HardSigmoid(x)"""
    if not (writes_onnx(context) and context.cleanup) or context.options.quantize:
        return
    for node in [node for graph in model.graphs for node in graph.find(*_LAST_STEPS, nested=True, ordered=True)]:
        if node.graph and node.output.dtype == "float32" and node.output.shape is not None:
            b = RuleBuilder(context)
            if (result := _gated(node.output, b)) and result.shape == node.output.shape:
                replace(node, b, adopt_sources(b, result))


def _gated(value: Value, b: RuleBuilder) -> Value | None:
    scale, factors, divisors = as_product(value)
    for gate, *others in (factors, factors[::-1]) if 0 < len(factors) <= 2 and not divisors else ():
        x, low, high = clipped(gate) or (gate, None, 0)
        if low != 0 or not is_close(scale * high, 1) or not (gate is value or gate.sole_user):
            continue
        x, shift = with_number(x, "Add") or (x, 0)
        x, slope = with_number(x, "Mul") or (x, 1)
        if (slope, shift, high) != (1, 0, 1):  # a plain clip stays one
            result = if_legal(b, built(b, "HardSigmoid", x.type, x, alpha=slope / high, beta=shift / high))
            return b.op("tf.Mul", *others, result) if result and others else result
    return None
