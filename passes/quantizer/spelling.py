"""Exact rewrites that ready a float model for quantization."""

from __future__ import annotations

import math

import numpy as np

from surgery.ext import (
    Node,
    Phase,
    Quant,
    Recurrent,
    RuleBuilder,
    Type,
    Value,
    integers,
    ops_with,
    quantized_as,
    real,
    real_operands,
    rule,
)

from ..decompose.forms import ACTIVATION, LAYERS, SPARSE
from ..order import Quantize, Structure


def is_to_integers(b: RuleBuilder) -> bool:
    return b.context.options.quantize in integers.BIAS_TYPES


@rule(
    "quantize",
    *LAYERS,
    *ops_with(Recurrent, "tfl"),
    "tfl.EMBEDDING_LOOKUP",
    "tfl.DEQUANTIZE",
    *SPARSE,
    quantized=True,
    phase=Phase.STRUCTURE,
    priority=Structure.OLD_FORMS,
)
def unpack_weights(node: Node, b: RuleBuilder) -> Value | list[Value] | None:
    """With --quantize, round a model to 8 or 16 bits, in the forms that the target runs.

    It starts from float weights, so hybrid, float16 and sparse ones are unpacked first.
    """
    if not b.context.options.quantize:
        return None
    if not node.is_hybrid:
        unpacked = real(b, node.output) if node.output.dtype == "float32" else node.output
        return None if unpacked.const is None else unpacked
    operands = real_operands(b, node)
    b.notes.clear()  # they would speak of computing in float
    return b.like(node, node.op, *operands, **integers.integer_options(node, "float32"))


@rule("quantize", "tf.FakeQuantWithMinMaxArgs", "tf.FakeQuantWithMinMaxVars", phase=Phase.FUSE)
def adopt_trained_range(node: Node, b: RuleBuilder) -> Value | None:
    """A range from quantization-aware training becomes the tensor's own."""
    low, high = node.get("min"), node.get("max")
    if not is_to_integers(b) or node["num_bits"] != 8 or node["narrow_range"] or node.inputs[0].const is not None:
        return None
    if not (isinstance(low, float) and isinstance(high, float) and low < high):
        return None
    scale = float((np.float32(high) - np.float32(low)) / np.float32(255))
    quant = Quant((scale,), (math.floor(min(max(-low / scale, 0), 255) + 0.5) - 128,))
    return real(b, quantized_as(b, node.inputs[0], Type("int8", None, quant)))


@rule("quantize", "tfl.SQUARE", "tfl.NEG", "tfl.DIV", phase=Phase.QUANTIZE, priority=Quantize.SPELLING)
def as_product(node: Node, b: RuleBuilder) -> Value | None:
    """Integer kernels multiply everywhere, while few divide, and those abort on a divisor that rounds to zero."""
    x = node.inputs[0]
    if not is_to_integers(b) or not integers.is_real(x):
        return None
    if node.op != "tfl.DIV":
        return b.op("tfl.MUL", x, x if node.op == "tfl.SQUARE" else np.full((1,) * min(x.rank or 0, 1), -1, np.float32))
    if x.const is not None and x.const.size == 1:
        return None  # a function of one tensor
    reciprocal = b.op("tfl.DIV", np.ones((1,) * min(node.inputs[1].rank or 0, 1), np.float32), node.inputs[1])
    return b.op("tfl.MUL", x, reciprocal, **{ACTIVATION: node[ACTIVATION]})
