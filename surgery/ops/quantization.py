"""Between floats and plain integers, for the frameworks that give scales as operands and not in a tensor's type.

`scale` and `zero_point` are float32, and broadcast against the data.
"""

from __future__ import annotations

import numpy as np

from ..errors import Decline
from ..ir import Array, Builder, Node, Type, Value, numpy_dtype
from .declare import primitive

_NARROW = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1)}


def integer_range(dtype: str) -> tuple[int, int]:
    if "int" not in dtype:
        raise Decline(f"only quantization to integers can be converted, and this is to {dtype}")
    bounds = np.iinfo(numpy_dtype(dtype))
    return _NARROW.get(dtype, (int(bounds.min), int(bounds.max)))


def quantize(b: Builder, x: Value, scale: Value | float, zero_point: Value | float, dtype: str, halves: str) -> Value:
    """`halves` says where a tie is rounded to: "even", or "away" from zero."""
    return b.op("nn.Quantize", x, *_floats(b, scale, zero_point), dtype=dtype, ends=integer_range(dtype), halves=halves)


def dequantize(b: Builder, x: Value, scale: Value | float, zero_point: Value | float) -> Value:
    integer_range(x.dtype)
    return b.op("nn.Dequantize", x, *_floats(b, scale, zero_point))


def _floats(b: Builder, *numbers: Value | float) -> list[Value]:
    return [
        b.cast(x, "float32") if isinstance(x, Value) and x.const is None else b.const(getattr(x, "const", x), "float32")
        for x in numbers
    ]


@primitive(
    "nn.Quantize", "x scale zero_point", lambda node: Type(node["dtype"], node.inputs[0].shape), elementwise=True
)
def _quantize(node: Node, x: Array, scale: Array, zero_point: Array) -> Array:
    steps = np.asarray(x / scale, np.float64)
    rounded = np.rint(steps) if node["halves"] == "even" else np.trunc(steps + np.copysign(0.5, steps))
    return np.asarray(np.clip(rounded + zero_point, *node["ends"]), numpy_dtype(node["dtype"]))


@primitive("nn.Dequantize", "x scale zero_point", lambda node: Type("float32", node.inputs[0].shape), elementwise=True)
def _dequantize(node: Node, x: Array, scale: Array, zero_point: Array) -> Array:
    return np.asarray((x.astype(np.float32) - zero_point) * scale)
