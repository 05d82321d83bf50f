"""Hub ops that TensorFlow lacks and other runtimes have. They stay whole for a target that has them."""

from __future__ import annotations

import math

from ..ir import FLOATS, Builder, Node, Value
from .declare import composite
from .elementwise import infer_arithmetic
from .sizes import first_operand_type, normalize_axis

LEAST_SQUARED_NORM = 1e-12


@composite("nn.HardSwish", "x", infer=infer_arithmetic, elementwise=True)
def _hard_swish(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.op("tf.Mul", x, b.op("tf.Mul", b.op("tf.Relu6", b.op("tf.Add", x, 3)), 1 / 6))


@composite("nn.PRelu", "x slope", infer=infer_arithmetic, elementwise=True)
def _prelu(node: Node, b: Builder) -> Value:
    x, slope = node.inputs
    above = b.op("tf.Relu", x) if x.dtype in FLOATS else b.op("tf.Maximum", x, 0)
    return b.op("tf.Add", above, b.op("tf.Mul", b.op("tf.Minimum", x, 0), slope))


@composite("nn.Gelu", "x", {"approximate": False}, infer=infer_arithmetic, elementwise=True)
def _gelu(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    if node["approximate"]:
        factor = math.sqrt(2 / math.pi)
        slope = b.op("tf.Add", b.op("tf.Mul", b.op("tf.Mul", x, x), 0.044715 * factor), factor)
        sign = b.op("tf.Tanh", b.op("tf.Mul", x, slope))
    else:
        sign = b.op("tf.Erf", b.op("tf.Mul", x, math.sqrt(0.5)))
    return b.op("tf.Mul", b.op("tf.Mul", x, 0.5), b.op("tf.Add", sign, 1))


@composite("nn.L2Normalize", "x", {"axis": -1, "epsilon": LEAST_SQUARED_NORM}, infer=first_operand_type)
def _l2_normalize(node: Node, b: Builder) -> Value:
    """`epsilon` is the least squared norm to divide by. If that is 0, a vector of zeros stays as it is."""
    (x,) = node.inputs
    squares = b.op("tf.Sum", b.op("tf.Mul", x, x), [node["axis"]], keep_dims=True)
    if not node["epsilon"]:
        return b.op("tf.DivNoNan", x, b.op("tf.Sqrt", squares))
    return b.op("tf.Mul", x, b.op("tf.Rsqrt", b.op("tf.Maximum", squares, node["epsilon"])))


def standardized(b: Builder, x: Value, first_axis: int, epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1 over the axes from `first_axis` on, its mean, and 1 over its deviation."""
    axes = list(range(normalize_axis(first_axis, x.static_rank()), x.static_rank()))
    wide = b.cast(x, "float32") if x.dtype == "float16" else x
    mean = b.op("tf.Mean", wide, axes, keep_dims=True)
    centred = b.op("tf.Sub", wide, mean)
    variance = b.op("tf.Mean", b.op("tf.Mul", centred, centred), axes, keep_dims=True)
    inverse = b.op("tf.Rsqrt", b.op("tf.Add", variance, epsilon))
    return b.cast(b.op("tf.Mul", centred, inverse), x.dtype), mean, inverse


@composite("nn.LayerNorm", "x scale offset", {"axis": -1, "epsilon": 1e-5}, infer=first_operand_type)
def _layer_norm(node: Node, b: Builder) -> Value:
    """Over all the axes from `axis` on. The offset may be left out."""
    x, scale, offset = *node.inputs[:2], node.operand("offset")
    scaled = b.op("tf.Mul", standardized(b, x, node["axis"], node["epsilon"])[0], scale)
    return scaled if offset is None else b.op("tf.Add", scaled, offset)
