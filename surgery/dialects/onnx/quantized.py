"""The standard's quantized ops. A layer is its float op between `nn.Dequantize` and `nn.Quantize`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import UNKNOWN, Builder, Node, Value
from ...ops.declare import expand
from ...ops.quantization import dequantize, quantize
from ...ops.sizes import normalize_axis
from .declare import define
from .names import OPSET
from .protos import dtype_of

BLOCKS_IN_FLOAT = "weights with a scale for each block are stored as float32, which makes them far larger"
_FLOAT_OPSET = 13
_EXACT = 2**24  # float32 holds every integer up to this


def in_float(b: Builder, op_type: str, *operands: Value | None, results: int = 1, **attrs: Any) -> list[Value]:
    """The definition of one of the standard's float ops."""
    inputs = [b.absent() if value is None else value for value in operands]
    return expand(Node(f"onnx.{op_type}", inputs, [UNKNOWN] * results, {OPSET: _FLOAT_OPSET, **attrs}), b)


def options(node: Node, *left_out: str) -> dict[str, Any]:
    return {name: value for name, value in node.attrs.items() if name not in (OPSET, *left_out)}


def _spread(b: Builder, numbers: Value, x: Value, axis: int, block: int = 0) -> Value:
    """Scales or zero points, shaped to broadcast against `x`."""
    if numbers.type.size == 1 and numbers.const is not None:
        return b.const(numbers.const.reshape(()), numbers.dtype)
    if numbers.type.size == 1:
        return b.reshape(numbers, [])
    if block:
        axis = normalize_axis(axis, x.static_rank())
        blocks = b.arange(x.static_shape()[axis]) // block
        if numbers.const is None:
            return b.op("tf.GatherV2", numbers, blocks, axis)
        b.reserve(x.static_shape())
        return b.const(np.take(numbers.const, blocks, axis), numbers.dtype)
    if numbers.static_rank() > 1:
        return numbers
    shape = [-1] + [1] * (x.static_rank() - 1 - normalize_axis(axis, x.static_rank()))
    return b.reshape(numbers, shape) if numbers.const is None else b.const(numbers.const.reshape(shape), numbers.dtype)


def real(b: Builder, x: Value, scale: Value | None, zero_point: Value | None, axis: int = -1, block: int = 0) -> Value:
    """What integers stand for. Without a scale, that is their distance from the zero point."""
    given = [_spread(b, own, x, axis, block) if own and not own.is_absent else None for own in (scale, zero_point)]
    return dequantize(b, x, given[0] or 1, given[1] or 0)


def stored(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, dtype: str, axis: int = 1, block: int = 0
) -> Value:
    """The reverse of `real`. The zero point's type comes before `dtype`."""
    zero = _spread(b, zero_point, x, axis, block) if zero_point else 0
    return quantize(b, x, _spread(b, scale, x, axis, block), zero, zero_point.dtype if zero_point else dtype, "even")


_CONVERSION: dict[str, Any] = {"converts": True, "axis": 1, "block_size": 0, "output_dtype": 0}


@define("QuantizeLinear", "x scale zero_point", **_CONVERSION)
@define("com.microsoft.QuantizeLinear", "x scale zero_point", **_CONVERSION)
def _quantize_linear(node: Node, b: Builder) -> Value:
    x, scale = node.inputs[:2]
    dtype = dtype_of(node["output_dtype"]) if node["output_dtype"] else "uint8"
    return stored(b, b.cast(x, "float32"), scale, node.operand(2), dtype, node["axis"], node["block_size"])


@define("DequantizeLinear", "x scale zero_point", **_CONVERSION)
@define("com.microsoft.DequantizeLinear", "x scale zero_point", **_CONVERSION)
def _dequantize_linear(node: Node, b: Builder) -> Value:
    x, scale = node.inputs[:2]
    dtype = dtype_of(node["output_dtype"]) if node["output_dtype"] else scale.dtype
    if dtype not in ("float32", "float16"):
        raise Decline(f"its result has the element type {dtype}, which cannot be converted")
    if node["block_size"] and x.const is not None:
        b.note("warning", BLOCKS_IN_FLOAT)
    return b.cast(real(b, x, scale, node.operand(2), node["axis"], node["block_size"]), dtype)


def dynamically_stored(b: Builder, x: Value) -> list[Value]:
    """`x` in uint8, and the scale and zero point with which that just covers it."""
    axes = list(range(x.static_rank()))
    low, high = b.op("tf.Minimum", b.op("tf.Min", x, axes), 0), b.op("tf.Maximum", b.op("tf.Max", x, axes), 0)
    width = b.op("tf.Sub", high, low)
    scale = b.op("tf.SelectV2", b.op("tf.Greater", width, 0), b.op("tf.RealDiv", width, 255), 1)
    zero_point = quantize(b, b.op("tf.Neg", low), scale, 0, "uint8", "even")
    return [quantize(b, x, scale, zero_point, "uint8", "even"), scale, zero_point]


@define("DynamicQuantizeLinear", "x")
def _dynamic_quantize_linear(node: Node, b: Builder) -> list[Value]:
    return dynamically_stored(b, node.inputs[0])


def real_bias(b: Builder, bias: Value | None, *scales: Value) -> Value | None:
    """An int32 bias counts in the steps of the layer's sums."""
    return bias and real(b, bias, b.op("tf.Mul", *(b.reshape(b.cast(own, "float32"), [-1]) for own in scales)), None)


def in_own_layout(node: Node, b: Builder, x: Value, layer: Callable[[Value], Value]) -> Value:
    """Apply a channels-first layer, where ONNX Runtime's `channels_last` may say that the data is not."""
    if not node.get("channels_last"):
        return layer(x)
    last = x.static_rank() - 1
    return b.transpose(layer(b.transpose(x, [0, last, *range(1, last)])), [0, *range(2, last + 1), 1])


_LAYER = "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point"


@define("QLinearConv", f"{_LAYER} bias")
@define("com.microsoft.QLinearConv", f"{_LAYER} bias")
def _qlinear_conv(node: Node, b: Builder) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = node.inputs[:8]
    operands = real(b, w, w_scale, w_zero, 0), real_bias(b, node.operand("bias"), x_scale, w_scale)
    attrs = options(node, "channels_last")
    y = in_own_layout(node, b, real(b, x, x_scale, x_zero), lambda own: in_float(b, "Conv", own, *operands, **attrs)[0])
    return stored(b, y, y_scale, y_zero, x.dtype)


@define("QLinearMatMul", _LAYER)
def _qlinear_matmul(node: Node, b: Builder) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = node.inputs
    (y,) = in_float(b, "MatMul", real(b, x, x_scale, x_zero, -2), real(b, w, w_scale, w_zero))
    return stored(b, y, y_scale, y_zero, x.dtype, -2)


def _as_sums(node: Node, b: Builder, sums: Value, summed: Sequence[int | None]) -> Value:
    """Whole numbers that were added up in float, over axes of the sizes `summed`."""
    is_only_cast = all(user.op == "onnx.Cast" and "float" in user.output.dtype for user, _ in node.output.uses)
    may_round = None in summed or np.prod([size or 0 for size in summed]) * 255**2 > _EXACT
    if may_round and (node.output.is_output or not is_only_cast):
        b.note("warning", f"{node.op[5:]} '{node.name}' now adds up in float32, which rounds sums beyond {_EXACT:,}")
    return quantize(b, sums, 1, 0, "int32", "even")


@define("ConvInteger", "x w x_zero_point w_zero_point")
def _conv_integer(node: Node, b: Builder) -> Value:
    x, w = node.inputs[:2]
    operands = real(b, x, None, node.operand(2)), real(b, w, None, node.operand(3), 0)
    return _as_sums(node, b, in_float(b, "Conv", *operands, **options(node))[0], w.static_shape()[1:])


@define("MatMulInteger", "x w x_zero_point w_zero_point")
def _matmul_integer(node: Node, b: Builder) -> Value:
    x, w = node.inputs[:2]
    (sums,) = in_float(b, "MatMul", real(b, x, None, node.operand(2), -2), real(b, w, None, node.operand(3)))
    return _as_sums(node, b, sums, (x.shape or [None])[-1:])
