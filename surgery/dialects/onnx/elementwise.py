"""Arithmetic, functions and logic."""

from __future__ import annotations

import math
from functools import reduce

from onnx import TensorProto

from ...errors import Decline
from ...ir import FLOATS, Builder, Node, Value, numpy_dtype
from .building import as_scalar, clamped, given, optional, scaled
from .declare import define
from .names import OPSET
from .protos import COMPUTABLE, dtype_of

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sign Sin Sinh Sqrt Tan"
)
_UNARY = {**{name: name for name in _SAME_NAME.split()}, "IsNaN": "IsNan", "Not": "LogicalNot", "BitwiseNot": "Invert"}
_BINARY = {
    "Add": "Add", "Sub": "Sub", "Mul": "Mul", "Equal": "Equal", "Less": "Less", "LessOrEqual": "LessEqual",
    "Greater": "Greater", "GreaterOrEqual": "GreaterEqual", "And": "LogicalAnd", "Or": "LogicalOr", "Xor": "NotEqual",
    "BitwiseAnd": "BitwiseAnd", "BitwiseOr": "BitwiseOr", "BitwiseXor": "BitwiseXor",
}  # fmt: skip
_VARIADIC = {"Sum": "Add", "Max": "Maximum", "Min": "Minimum"}


def _pair(node: Node, b: Builder) -> tuple[Value, Value]:
    """Both operands. Before opset 7, `axis` said where the second one lines up with the first."""
    x, y = node.inputs
    if "axis" in node.attrs and node.get("broadcast") and y.rank != 0:
        trailing = x.static_rank() - node["axis"] % x.static_rank() - y.static_rank()
        y = b.reshape(y, [*y.static_shape(), *[1] * trailing])
    return x, y


def _combined(node: Node, b: Builder, op: str) -> Value:
    return reduce(lambda x, y: b.op(op, x, y), node.inputs)


def _rename(op_type: str, operands: str, op: str) -> None:
    @define(op_type, operands)
    def definition(node: Node, b: Builder) -> Value:
        if operands == "*x":
            return _combined(node, b, f"tf.{op}")
        return b.op(f"tf.{op}", *(node.inputs if operands == "x" else _pair(node, b)))


for _operands, _table in (("x", _UNARY), ("x y", _BINARY), ("*x", _VARIADIC)):
    for _op_type, _op in _table.items():
        _rename(_op_type, _operands, _op)


@define("Expm1", "x")
def _expm1(node: Node, b: Builder) -> Value:
    """Where the 1 no longer counts, Exp alone gives the infinity at which TFLite's arithmetic would stop short."""
    (x,) = node.inputs
    return b.op("tf.SelectV2", b.op("tf.Greater", x, 40), b.op("tf.Exp", x), b.op("tf.Expm1", x))


@define("Log1p", "x")
def _log1p(node: Node, b: Builder) -> Value:
    """As with Expm1, the infinities at both ends come from Log alone."""
    (x,) = node.inputs
    is_extreme = b.op("tf.LogicalOr", b.op("tf.Equal", x, -1), b.op("tf.Equal", x, math.inf))
    return b.op("tf.SelectV2", is_extreme, b.op("tf.Log", b.op("tf.Relu", x)), b.op("tf.Log1p", x))


@define("BitShift", "x y")
def _bit_shift(node: Node, b: Builder) -> Value:
    """Unlike the hub's, a shift by the whole width or more, or by less than nothing, moves every bit out."""
    (x, y), is_left = node.inputs, node["direction"] == "LEFT"
    width = 8 * numpy_dtype(x.dtype).itemsize
    shifted = b.op("tf.LeftShift" if is_left else "tf.RightShift", x, clamped(b, y, 0, width - 1))
    left_over = b.const(0, x.dtype) if is_left or x.dtype[0] == "u" else b.op("tf.RightShift", x, width - 1)
    is_within = b.op("tf.Equal", b.cast(y, "int64"), b.cast(clamped(b, y, 0, width - 1), "int64"))
    return b.op("tf.SelectV2", is_within, shifted, left_over)


@define("BitCast", "x")
def _bit_cast(node: Node, b: Builder) -> Value:
    (x,), dtype = node.inputs, dtype_of(node["to"])
    return b.cast(x, dtype) if x.dtype == "bool" else b.op("tf.Bitcast", x, type=dtype)


@define("Mean", "*x")
def _mean(node: Node, b: Builder) -> Value:
    return scaled(b, _combined(node, b, "tf.Add"), 1 / len(node.inputs))


@define("Div", "x y")
def _div(node: Node, b: Builder) -> Value:
    return b.op("tf.RealDiv" if node.inputs[0].dtype in FLOATS else "tf.TruncateDiv", *_pair(node, b))


@define("Mod", "x y", fmod=0)
def _mod(node: Node, b: Builder) -> Value:
    return b.op("tf.Mod" if node["fmod"] else "tf.FloorMod", *node.inputs)


@define("Pow", "x y")
def _pow(node: Node, b: Builder) -> Value:
    x, exponent = _pair(node, b)
    if exponent.const is not None and exponent.const.ndim <= (x.rank or 0) and exponent.const.ravel().tolist() == [2]:
        return b.op("tf.Mul", x, x)
    if x.dtype not in FLOATS and exponent.dtype in FLOATS:
        return b.cast(b.op("tf.Pow", b.cast(x, "float64"), b.cast(exponent, "float64")), x.dtype)
    return b.op("tf.Pow", x, b.cast(exponent, x.dtype))


@define("IsInf", "x", detect_negative=1, detect_positive=1)
def _is_inf(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    if node["detect_negative"] and node["detect_positive"]:
        return b.op("tf.IsInf", x)
    sought = -math.inf if node["detect_negative"] else math.inf if node["detect_positive"] else math.nan
    return b.op("tf.Equal", x, sought)


@define("Where", "condition:condition x y")
def _where(node: Node, b: Builder) -> Value:
    return b.op("tf.SelectV2", *node.inputs)


@define("Clip", "x min max")
def _clip(node: Node, b: Builder) -> Value:
    x = node.inputs[0]
    low, high = (given(node, b, name, x.dtype) for name in ("min", "max"))
    bounds = [None if bound is None or bound.const is None else bound.const.item() for bound in (low, high)]
    if x.dtype in FLOATS and bounds == [0, 6]:
        return b.op("tf.Relu6", x)
    for op, bound in (("tf.Maximum", low), ("tf.Minimum", high)):
        x = x if bound is None else b.op(op, x, as_scalar(b, bound))
    return x


def _cast(b: Builder, x: Value, dtype: str) -> Value:
    if dtype not in COMPUTABLE:
        raise Decline(f"a cast to {dtype} cannot be converted")
    return b.cast(x, dtype)


@define("Cast", "x")
def _cast_to(node: Node, b: Builder) -> Value:
    code = node["to"] if node[OPSET] >= 6 else TensorProto.DataType.Value(node["to"])
    return _cast(b, node.inputs[0], dtype_of(code))


@define("CastLike", "x like")
def _cast_like(node: Node, b: Builder) -> Value:
    return _cast(b, node.inputs[0], node.inputs[1].dtype)


@define("Identity", "x")
@define("OptionalGetElement", "x")
def _identity(node: Node, b: Builder) -> Value:
    return node.inputs[0]


@define("Dropout", "x ratio training_mode:condition")
def _dropout(node: Node, b: Builder) -> list[Value]:
    x = node.inputs[0]
    if optional(node, "training_mode") and optional(node, "ratio", 0.5):
        raise Decline("it is in training mode, in which it is random; export the model for inference")
    if len(node.outputs) == 1:
        return [x]
    return [x, b.op("tf.Fill", b.op("tf.Shape", x), b.const(1, "bool" if node[OPSET] >= 10 else x.dtype))]
