"""The quantized ops that ONNX Runtime's tools write, in its own domain."""

from __future__ import annotations

from ...ir import Builder, Node, Value
from .declare import define
from .names import OPSET
from .quantized import dynamically_stored, in_float, in_own_layout, options, real, real_bias, stored


def _real_operands(node: Node, b: Builder, start: int, count: int) -> list[Value]:
    """Each is followed by its scale and its zero point."""
    positions = range(start, start + 3 * count, 3)
    return [real(b, node.inputs[at], node.operand(at + 1), node.operand(at + 2)) for at in positions]


def _result(node: Node, b: Builder, y: Value, scale_at: int, like: Value) -> Value:
    return stored(b, y, node.inputs[scale_at], node.operand(scale_at + 1), like.dtype)


def _define_unary(op_type: str) -> None:
    @define(f"com.microsoft.QLinear{op_type}", "x x_scale x_zero_point y_scale y_zero_point")
    def definition(node: Node, b: Builder) -> Value:
        attrs = options(node, "channels_last", "opset")
        if "opset" in node.attrs:
            attrs |= {OPSET: node["opset"], "axis": node.get("axis", -1)}
        (x,) = _real_operands(node, b, 0, 1)
        y = in_own_layout(node, b, x, lambda own: in_float(b, op_type, own, **attrs)[0])
        return _result(node, b, y, 3, node.inputs[0])


def _define_binary(op_type: str) -> None:
    @define(f"com.microsoft.QLinear{op_type}", "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point")
    def definition(node: Node, b: Builder) -> Value:
        return _result(node, b, in_float(b, op_type, *_real_operands(node, b, 0, 2))[0], 6, node.inputs[0])


for _op_type in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax"):
    _define_unary(_op_type)
for _op_type in ("Add", "Mul"):
    _define_binary(_op_type)


@define("com.microsoft.QLinearWhere", "condition *operands")
def _where(node: Node, b: Builder) -> Value:
    return _result(node, b, in_float(b, "Where", node.inputs[0], *_real_operands(node, b, 1, 2))[0], 7, node.inputs[1])


@define("com.microsoft.QLinearConcat", "y_scale y_zero_point *operands")
def _concat(node: Node, b: Builder) -> Value:
    parts = _real_operands(node, b, 2, len(node.inputs) // 3)
    return _result(node, b, in_float(b, "Concat", *parts, **options(node))[0], 0, node.inputs[2])


@define(
    "com.microsoft.QGemm",
    "x x_scale x_zero_point w w_scale w_zero_point bias y_scale y_zero_point",
    alpha=1.0,
    transB=0,
)
def _gemm(node: Node, b: Builder) -> Value:
    """`alpha` scales the bias too. Without a scale for it, the result is float."""
    x, x_scale, x_zero, w, w_scale, w_zero = node.inputs[:6]
    operands = real(b, x, x_scale, x_zero), real(b, w, w_scale, w_zero, 0 if node["transB"] else 1)
    bias = real_bias(b, node.operand("bias"), x_scale, w_scale)
    (y,) = in_float(b, "Gemm", *operands, bias, **options(node), beta=node["alpha"])
    return _result(node, b, y, 7, x) if node.operand("y_scale") else y


def _product(node: Node, b: Builder, x: Value) -> Value:
    weights = real(b, node.inputs[1], node.operand("w_scale"), node.operand("w_zero_point"))
    (y,), bias = in_float(b, "MatMul", x, weights), node.operand("bias")
    return b.op("tf.Add", y, bias) if bias else y


@define("com.microsoft.DynamicQuantizeMatMul", "x w w_scale w_zero_point bias")
def _dynamic_matmul(node: Node, b: Builder) -> Value:
    x, scale, zero_point = dynamically_stored(b, node.inputs[0])
    return _product(node, b, real(b, x, scale, zero_point))


@define("com.microsoft.MatMulIntegerToFloat", "x w x_scale w_scale x_zero_point w_zero_point bias")
def _matmul_to_float(node: Node, b: Builder) -> Value:
    return _product(node, b, real(b, node.inputs[0], node.operand("x_scale"), node.operand("x_zero_point"), -2))


@define("com.microsoft.DynamicQuantizeLSTM", "x w r bias lengths h c peepholes w_scale w_zero r_scale r_zero")
def _dynamic_lstm(node: Node, b: Builder) -> list[Value]:
    """Its weights are [directions, depth, gates], with a scale for each direction, or for each gate's unit too."""

    def weights(name: str, scale_at: int) -> Value:
        stored, numbers = node.operand(name), node.inputs[scale_at : scale_at + 2]
        assert stored is not None
        scale, zero_point = (b.reshape(own, [stored.static_shape()[0], 1, -1]) for own in numbers)
        floats = real(b, stored, scale, zero_point)
        return b.transpose((b.fold(floats.node, b.limits.folded_bytes) or [floats])[0], [0, 2, 1])

    b.note("inexact", "DynamicQuantizeLSTM now computes in float from its dequantized weights, so rounding differs")
    operands = node.inputs[0], weights("w", 8), weights("r", 10), *map(node.operand, range(3, 8))
    return in_float(b, "LSTM", *operands, results=len(node.outputs), **options(node))
