"""Simulated quantization."""

from __future__ import annotations

from ..ir import Builder, Node, Value
from .declare import composite
from .sizes import first_operand_type

_FAKE_QUANT_DEFAULTS = {"num_bits": 8, "narrow_range": False}
_FIXED_RANGE = {**_FAKE_QUANT_DEFAULTS, "min": -6.0, "max": 6.0}


@composite("tf.FakeQuantWithMinMaxVars", "inputs min max", _FAKE_QUANT_DEFAULTS, infer=first_operand_type)
@composite("tf.FakeQuantWithMinMaxVarsPerChannel", "inputs min max", _FAKE_QUANT_DEFAULTS, infer=first_operand_type)
@composite("tf.FakeQuantWithMinMaxArgs", "inputs", _FIXED_RANGE, infer=first_operand_type, elementwise=True)
def _fake_quant(node: Node, b: Builder) -> Value:
    """The range is first moved so that zero is one of its steps. An empty range gives zeros."""

    def clipped(x: Value, low: Value | int, high: Value | int) -> Value:
        return b.op("tf.Minimum", b.op("tf.Maximum", x, low), high)

    def rounded(x: Value) -> Value:
        return b.op("tf.Floor", b.op("tf.Add", x, 0.5))

    x, *bounds = node.inputs
    least, most = bounds or (b.const(node["min"], x.dtype), b.const(node["max"], x.dtype))
    first, last = int(node["narrow_range"]), 2 ** node["num_bits"] - 1
    step = b.op("tf.RealDiv", b.op("tf.Sub", most, least), last - first)
    zero = rounded(clipped(b.op("tf.Sub", first, b.op("tf.DivNoNan", least, step)), first, last))
    low, high = (b.op("tf.Mul", b.op("tf.Sub", end, zero), step) for end in (first, last))
    steps = b.op("tf.Mul", b.op("tf.Sub", clipped(x, low, high), low), b.op("tf.DivNoNan", 1, step))
    return b.op("tf.Add", b.op("tf.Mul", rounded(steps), step), low)
