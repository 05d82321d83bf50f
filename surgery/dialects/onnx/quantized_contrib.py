"""The quantized ops that ONNX Runtime's tools write, in its own domain."""

from __future__ import annotations

import numpy as np

from ...errors import Decline
from ...ir import Array, Builder, Node, Value
from .building import plus, refuse_others
from .declare import define
from .names import OPSET
from .quantized import BLOCKS_IN_FLOAT, dynamically_stored, in_float, in_own_layout, options, real, real_bias, stored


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
    return plus(b, in_float(b, "MatMul", x, weights)[0], node.operand("bias"))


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


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """Numbers of so many bits, of which each byte holds the first in its lowest ones."""
    if packed.dtype != np.uint8:
        return packed.reshape(rows, -1)
    return (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).reshape(rows, -1)


@define("com.microsoft.MatMulNBits", "x w scales zero_points groups bias", own_types=True, bits=4, accuracy_level=0)
def _matmul_n_bits(node: Node, b: Builder) -> Value:
    """Each row of the weights is cut into blocks, each with its own scale and zero point."""
    refuse_others(node, "K N bits block_size accuracy_level")
    (x, packed, scales), zero_points, groups = node.inputs[:3], node.operand("zero_points"), node.operand("groups")
    rows, depth, bits = node["N"], node["K"], node["bits"]
    if bits not in (2, 4, 8) or packed.type.size == 0:
        raise Decline("it can be converted only with weights of 2, 4 or 8 bits")
    b.reserve([rows, depth])
    blocks = groups.constant()[:depth] if groups else np.arange(depth) // node["block_size"]
    zeros = _unpacked(zero_points.constant(), rows, bits)[:, blocks] if zero_points else 1 << bits - 1
    steps = _unpacked(packed.constant(), rows, bits)[:, :depth].astype(np.float32) - zeros
    b.note("warning", BLOCKS_IN_FLOAT)
    if node["accuracy_level"] > 1:
        b.note("inexact", "MatMulNBits no longer rounds its input, as its accuracy_level allowed, so rounding differs")
    weights = b.const((steps * scales.constant().reshape(rows, -1)[:, blocks]).T, x.dtype)
    return plus(b, in_float(b, "MatMul", x, weights)[0], node.operand("bias"))
