"""Arithmetic, logic, activations, casts and quantization."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....errors import Decline
from ....ir import FLOATS, INTEGERS, Node, Quant, Type, Value
from ..protos import code_of
from .table import OnnxBuilder, lowers

_SAME_NAME = """
Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Elu Equal Erf Exp Floor Greater
Identity IsInf Less Log Mul Neg Pow Reciprocal Relu Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh
"""
_RENAMED = {
    "GreaterEqual": "GreaterOrEqual", "Invert": "BitwiseNot", "IsNan": "IsNaN", "LessEqual": "LessOrEqual",
    "LogicalAnd": "And", "LogicalNot": "Not", "LogicalOr": "Or", "Maximum": "Max", "Minimum": "Min",
}  # fmt: skip
_PER_AXIS_OPSET = 13


def _rename(op: str, op_type: str) -> None:
    @lowers(op, op_type)
    def lowering(node: Node, b: OnnxBuilder) -> Value | None:
        return b.onnx(op_type, node.output.type, *node.inputs) if b.offers(op_type) else None


for _op, _op_type in {**{name: name for name in _SAME_NAME.split()}, **_RENAMED}.items():
    _rename(_op, _op_type)


@lowers("Round", "Round")
def _round(node: Node, b: OnnxBuilder) -> Value:
    (x,) = node.inputs
    return x if x.dtype in INTEGERS else b.onnx("Round", x.type, x)


@lowers("NotEqual", "Equal")
def _not_equal(node: Node, b: OnnxBuilder) -> Value:
    return b.op("tf.LogicalNot", b.op("tf.Equal", *node.inputs))


@lowers("RealDiv TruncateDiv", "Div")
def _divide(node: Node, b: OnnxBuilder) -> Value | None:
    """Div is exact on floats and truncates integers."""
    fits = node.output.dtype in (FLOATS if node.op == "tf.RealDiv" else INTEGERS)
    return b.onnx("Div", node.output.type, *node.inputs) if fits else None


@lowers("Mod FloorMod", "Mod")
def _remainder(node: Node, b: OnnxBuilder) -> Value | None:
    """Only integers can be floored. ONNX Runtime takes the other remainder in float64, which cannot hold int64."""
    dtype, truncates = node.output.dtype, node.op == "tf.Mod"
    if dtype in FLOATS and not truncates:
        rest, divisor = b.op("tf.Mod", *node.inputs), node.inputs[1]
        is_opposite = b.op("tf.Less", b.op("tf.Mul", b.op("tf.Sign", rest), b.op("tf.Sign", divisor)), 0)
        return b.op("tf.SelectV2", is_opposite, b.op("tf.Add", rest, divisor), rest)
    fits = dtype not in ("int64", "uint64") if truncates else dtype in INTEGERS
    return b.onnx("Mod", node.output.type, *node.inputs, fmod=int(truncates)) if fits else None


@lowers("Relu6", "Clip")
def _relu6(node: Node, b: OnnxBuilder) -> Value:
    return b.onnx("Clip", node.output.type, *node.inputs, min=0, max=6)


@lowers("ClipByValue", "Clip")
def _clip(node: Node, b: OnnxBuilder) -> Value | None:
    x, low, high = node.inputs
    is_plain = all(bound.shape == () and bound.const is not None for bound in (low, high))
    return b.onnx("Clip", node.output.type, x, low, high) if is_plain and low.constant() <= high.constant() else None


@lowers("LeakyRelu", "LeakyRelu")
def _leaky_relu(node: Node, b: OnnxBuilder) -> Value:
    return b.onnx("LeakyRelu", node.output.type, *node.inputs, alpha=float(node["alpha"]))


@lowers("nn.HardSwish", "HardSigmoid")
def _hard_swish(node: Node, b: OnnxBuilder) -> Value:
    (x,) = node.inputs
    if b.offers("HardSwish"):
        return b.onnx("HardSwish", x.type, x)
    return b.op("tf.Mul", x, b.onnx("HardSigmoid", x.type, x, alpha=1 / 6, beta=0.5))


@lowers("nn.Gelu", "Gelu")
def _gelu(node: Node, b: OnnxBuilder) -> Value | None:
    approximate = "tanh" if node["approximate"] else None
    return b.onnx("Gelu", node.output.type, *node.inputs, approximate=approximate) if b.offers("Gelu") else None


@lowers("nn.PRelu", "PRelu")
def _prelu(node: Node, b: OnnxBuilder) -> Value | None:
    """The slope must not enlarge the data."""
    x, slope = node.inputs
    fits = x.shape is not None and x.shape == node.output.shape and (slope.type.is_static or slope.shape == x.shape)
    return b.onnx("PRelu", x.type, x, slope) if fits else None


@lowers("Select SelectV2", "Where")
def _select(node: Node, b: OnnxBuilder) -> Value:
    condition, *sides = node.inputs
    if node.op == "tf.Select" and condition.static_rank() == 1 and sides[0].static_rank() > 1:
        condition = b.reshape(condition, [-1] + [1] * (sides[0].static_rank() - 1))
    return b.onnx("Where", node.output.type, condition, *sides)


@lowers("Cast", "Cast")
def _cast(node: Node, b: OnnxBuilder) -> Value:
    if not code_of(node.output.dtype):
        raise Decline(f"ONNX has no type {node.output.dtype}")
    return b.onnx("Cast", node.output.type, *node.inputs, to=code_of(node.output.dtype))


def _zero_points(quant: Quant) -> tuple[int, ...]:
    return quant.zero_point if len(quant.zero_point) == len(quant.scale) else (0,) * len(quant.scale)


def _linear(b: OnnxBuilder, op_type: str, x: Value, stored: Type, result: Type) -> Value:
    quant = stored.quant
    assert quant is not None
    shape, axis = ((-1,), quant.axis) if quant.per_channel else ((), None)
    scale = b.const(np.reshape(quant.scale, shape), "float32")
    return b.onnx(op_type, result, x, scale, b.const(np.reshape(_zero_points(quant), shape), stored.dtype), axis=axis)


def _dequantized(b: OnnxBuilder, x: Value, quant: Quant) -> Value:
    real = Type("float32", x.shape)
    if x.const is not None and x.dtype == "int8":
        # ONNX Runtime's kernels for signed weights saturate on processors without VNNI. Those for unsigned ones do not.
        quant = quant._replace(zero_point=tuple(point + 128 for point in _zero_points(quant)))
        x = b.const(x.const.view(np.uint8) ^ 128, Type("uint8", x.shape, quant))
    if not quant.per_channel or b.opset >= _PER_AXIS_OPSET:
        return _linear(b, "DequantizeLinear", x, x.type, real)
    # With one scale only, the weights still stay small in the file. A Mul gives each channel its own.
    along = [-1 if axis == quant.axis % x.static_rank() else 1 for axis in range(x.static_rank())]
    zero_points = np.reshape(_zero_points(quant), along)
    shared = int(zero_points.flat[0])
    steps = _linear(b, "DequantizeLinear", x, x.type._replace(quant=Quant((1.0,), (shared,))), real)
    if (zero_points != shared).any():
        steps = b.op("tf.Sub", steps, (zero_points - shared).astype(np.float32))
    return b.op("tf.Mul", steps, np.reshape(quant.scale, along).astype(np.float32))


@lowers("tfl.QUANTIZE", "QuantizeLinear")
@lowers("tfl.DEQUANTIZE", "DequantizeLinear")
def _quantization(node: Node, b: OnnxBuilder) -> Value:
    (x,), wanted = node.inputs, node.output.type
    if x.type.quant and x.dtype not in FLOATS:
        x = _dequantized(b, x, x.type.quant)
    elif x.dtype != "float32":  # not as a hub op, which would be folded
        x = b.onnx("Cast", Type("float32", x.shape), x, to=code_of("float32"))
    return _linear(b, "QuantizeLinear", x, wanted, wanted) if wanted.quant else b.cast(x, wanted.dtype)


def packed_weights(x: Value) -> Value | None:
    """The constant that `x` is dequantized or widened from."""
    source = x.node.inputs[0] if x.node.op == "tfl.DEQUANTIZE" else None
    return source if source is not None and source.const is not None else None


def unpacked(b: OnnxBuilder, packed: Value, moved: Any, axis: int) -> Value:
    """The floats of weights that were rearranged into `moved`, in which `axis` runs over their scales."""
    quant = packed.type.quant
    weights = b.const(moved, packed.type._replace(quant=quant and quant._replace(axis=axis)))
    b.nodes.append(Node("tfl.DEQUANTIZE", [weights], [Type("float32", weights.shape)]))
    return b.nodes[-1].output
