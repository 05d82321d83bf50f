"""Arithmetic, functions and logic, one element at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..ir import FLOATS, INTEGERS, Array, Builder, Node, Type, Value, numpy_dtype
from ..ir.opspec import Infer
from .declare import composite, primitive
from .sizes import broadcast_shapes, common_dtype, first_operand_type, moved_type, same_shape

Function = Callable[..., Any]


def _broadcast(node: Node) -> tuple[int | None, ...] | None:
    return broadcast_shapes(*[value.type.shape for value in node.inputs])


def infer_arithmetic(node: Node) -> Type:
    return Type(common_dtype(node.inputs), _broadcast(node))


def _infer_predicate(node: Node) -> Type:
    common_dtype(node.inputs)
    return Type("bool", _broadcast(node))


def _infer_choice(node: Node) -> Type:
    return moved_type(node.data_inputs(), _broadcast(node))


def _describe(operands: str, infer: Infer, **functions: Function) -> None:
    for name, function in functions.items():
        primitive(f"tf.{name}", operands, infer, elementwise=True)(_as_kernel(function))


def _as_kernel(function: Function) -> Function:
    return lambda node, *arrays: function(*arrays)


def _by_math(function: Callable[[float], float]) -> Function:
    """NumPy lacks these functions."""
    return lambda x: np.fromiter(map(function, x.reshape(-1).tolist()), np.float64, x.size).reshape(x.shape)


def _dividing(function: Function) -> Function:
    def checked(x: Array, y: Array) -> Array:
        if y.dtype.kind in "iu" and x.size and not y.all():
            raise ValueError("integer division by zero")
        return function(x, y)

    return checked


@_dividing
def divide(x: Array, y: Array) -> Array:
    """Division as in C: integers are rounded towards zero."""
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


_describe(
    "x", infer_arithmetic,
    Abs=np.abs, Neg=np.negative, Sign=np.sign, Ceil=np.ceil, Floor=np.floor, Round=np.round, Square=np.square,
    Sqrt=np.sqrt, Rsqrt=lambda x: 1 / np.sqrt(x), Reciprocal=lambda x: 1 / x,
    Exp=np.exp, Expm1=np.expm1, Log=np.log, Log1p=np.log1p, Erf=_by_math(math.erf), Erfc=_by_math(math.erfc),
    Sin=np.sin, Cos=np.cos, Tan=np.tan, Asin=np.arcsin, Acos=np.arccos, Atan=np.arctan,
    Sinh=np.sinh, Cosh=np.cosh, Tanh=np.tanh, Asinh=np.arcsinh, Acosh=np.arccosh, Atanh=np.arctanh,
    Sigmoid=sigmoid, Invert=np.invert,
)  # fmt: skip
_describe(
    "x y", infer_arithmetic,
    Add=np.add, Sub=np.subtract, Mul=np.multiply, Pow=np.power, SquaredDifference=lambda x, y: np.square(x - y),
    RealDiv=divide, TruncateDiv=lambda x, y: np.trunc(x / y) if x.dtype.kind == "f" else divide(x, y),
    FloorDiv=_dividing(lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y),
    FloorMod=_dividing(np.mod), Mod=_dividing(np.fmod),
    BitwiseAnd=np.bitwise_and, BitwiseOr=np.bitwise_or, BitwiseXor=np.bitwise_xor,
    LeftShift=lambda x, y: x << np.clip(y, 0, 8 * x.itemsize - 1),
    RightShift=lambda x, y: x >> np.clip(y, 0, 8 * x.itemsize - 1),
)  # fmt: skip
_describe("y x", infer_arithmetic, Atan2=np.arctan2)
_describe("x y", _infer_choice, Maximum=np.maximum, Minimum=np.minimum)
_describe("x", _infer_predicate, IsFinite=np.isfinite, IsInf=np.isinf, IsNan=np.isnan, LogicalNot=np.logical_not)
_describe(
    "x y", _infer_predicate,
    Equal=np.equal, NotEqual=np.not_equal, Less=np.less, LessEqual=np.less_equal, Greater=np.greater,
    GreaterEqual=np.greater_equal, LogicalAnd=np.logical_and, LogicalOr=np.logical_or,
)  # fmt: skip


@primitive("tf.SelectV2", "condition:condition t e", _infer_choice, moves_data=True, elementwise=True)
def _select_v2(node: Node, condition: Array, then: Array, otherwise: Array) -> Array:
    return np.where(condition, then, otherwise)


def _infer_select(node: Node) -> Type:
    condition, then, otherwise = node.inputs
    whole = condition.shape if (condition.rank or 0) > 1 else None
    return moved_type([then, otherwise], same_shape(then.shape, otherwise.shape, whole))


@primitive("tf.Select", "condition:condition t e", _infer_select, moves_data=True)
def _select(node: Node, condition: Array, then: Array, otherwise: Array) -> Array:
    """Unlike SelectV2, a vector of conditions picks whole rows."""
    return np.where(condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim)), then, otherwise)


@primitive("tf.Cast", "x", lambda node: Type(node["DstT"], node.inputs[0].shape), {"Truncate": False}, elementwise=True)
def _cast(node: Node, x: Array) -> Array:
    dtype = node["DstT"]
    if x.dtype.kind == "c" and (dtype in FLOATS or dtype in INTEGERS):
        x = x.real
    if dtype != "bfloat16":
        return x.astype(numpy_dtype(dtype), copy=False)
    bits = x.astype(np.float32).view(np.uint32)
    if not node["Truncate"]:
        bits = bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)  # to nearest, ties to even
    return np.where(np.isnan(x), np.float32("nan"), np.asarray(bits & np.uint32(0xFFFF0000)).view(np.float32))


def _infer_add_n(node: Node) -> Type:
    return Type(common_dtype(node.inputs), same_shape(*[value.shape for value in node.inputs]))


@composite("tf.AddN", "*inputs", infer=_infer_add_n, kernel=lambda node, *xs: reduce(np.add, xs), elementwise=True)
def _add_n(node: Node, b: Builder) -> Value:
    return reduce(lambda x, y: b.op("tf.Add", x, y), node.inputs)


def _bias_shape(rank: int) -> list[int]:
    return [-1] + [1] * (rank - 2)


def _run_bias_add(node: Node, x: Array, bias: Array) -> Array:
    return x + (bias.reshape(_bias_shape(x.ndim)) if node["data_format"].startswith("NC") else bias)


def _infer_bias_add(node: Node) -> Type:
    x, bias = node.inputs
    if not x.shape or bias.rank != 1:
        return Type(common_dtype(node.inputs), x.shape)
    trailing = len(x.shape) - 2 if node["data_format"].startswith("NC") else 0
    return Type(common_dtype(node.inputs), broadcast_shapes(x.shape, (*(bias.shape or ()), *[1] * trailing)))


@composite("tf.BiasAdd", "value bias", {"data_format": "NHWC"}, infer=_infer_bias_add, kernel=_run_bias_add)
def _bias_add(node: Node, b: Builder) -> Value:
    x, bias = node.inputs
    if node["data_format"].startswith("NC") and x.static_rank() > 2:
        bias = b.reshape(bias, _bias_shape(x.static_rank()))
    return b.op("tf.Add", x, bias)


@composite(
    "tf.ClipByValue", "t clip_value_min clip_value_max", infer=_infer_choice, elementwise=True,
    kernel=lambda node, x, low, high: np.maximum(np.minimum(x, high), low),
)  # fmt: skip
def _clip_by_value(node: Node, b: Builder) -> Value:
    x, low, high = node.inputs
    return b.op("tf.Maximum", b.op("tf.Minimum", x, high), low)


def _describe_guarded(name: str, guard: int, function: Function, build: Callable[..., Value]) -> None:
    """An op that gives zero wherever operand number `guard` is zero, even if the arithmetic gives NaN there."""

    def kernel(node: Node, *arrays: Array) -> Array:
        return np.where(arrays[guard] == 0, 0, function(*arrays))

    @composite(f"tf.{name}", "x y", infer=infer_arithmetic, kernel=kernel, elementwise=True)
    def definition(node: Node, b: Builder) -> Value:
        result, tested = build(b, *node.inputs), node.inputs[guard]
        if tested.const is not None and tested.const.all():
            return result
        return b.op("tf.SelectV2", b.op("tf.Equal", tested, 0), 0, result)


_describe_guarded("DivNoNan", 1, np.divide, lambda b, x, y: b.op("tf.RealDiv", x, y))
_describe_guarded("MulNoNan", 1, np.multiply, lambda b, x, y: b.op("tf.Mul", x, y))
_describe_guarded("Xdivy", 0, np.divide, lambda b, x, y: b.op("tf.RealDiv", x, y))
_describe_guarded("Xlogy", 0, lambda x, y: x * np.log(y), lambda b, x, y: b.op("tf.Mul", x, b.op("tf.Log", y)))
_describe_guarded("Xlog1py", 0, lambda x, y: x * np.log1p(y), lambda b, x, y: b.op("tf.Mul", x, b.op("tf.Log1p", y)))


@primitive("tf.Identity", "input", first_operand_type, moves_data=True, elementwise=True)
def _identity(node: Node, x: Any) -> Any:
    # In a list, so that a run-time value that is itself a sequence is not taken for several results.
    return [x]


@composite(
    "tf.IdentityN", "*input", infer=lambda node: [value.type for value in node.inputs], respelling=True,
    kernel=lambda node, *xs: list(xs), moves_data=True,
)  # fmt: skip
def _identity_n(node: Node, b: Builder) -> list[Value]:
    return [b.op("tf.Identity", value) for value in node.inputs]
