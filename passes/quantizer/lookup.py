"""Any function of one quantized tensor, in ops that a target has: as a table, or else as straight pieces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from surgery.ext import (
    INPUT,
    Array,
    Builder,
    Node,
    Quant,
    Target,
    Type,
    Value,
    bias_quant,
    integers,
    primitive,
)

from ..decompose.probing import accepts

CURVE = "quantizer.Curve"
Function = Callable[[Array], Array]

_MOST_PIECES, _MOST_POINTS = 32, 1024
_POINTWISE: dict[str, Any] = {"padding": "VALID", "stride_h": 1, "stride_w": 1}


@primitive(CURVE, "x", lambda node: node.inputs[0].type, elementwise=True, pure=False)
def _curve(node: Node, x: Array) -> Array:
    """Stands for `function` between the passes of the quantizer, and is never written."""
    return np.asarray(node["function"](x))


def integer_form(node: Node, target: Target, dtype: str) -> Node | None:
    return integers.runnable_form(node, dtype, lambda form: accepts(target, form))


def way_to_look_up(x: Value, target: Target, dtype: str) -> Literal["table", "pieces"] | None:
    """How the target could compute any function of `x`, once that is quantized."""
    type = Type(dtype, x.shape, Quant((1.0,), (0,)))
    if dtype == "int8" and _table(Builder(), Node(INPUT, (), [type]).output, np.zeros(256), type, target):
        return "table"
    return "pieces" if x.shape is not None and x.shape.count(None) <= 1 and target.has("tfl.CONV_2D") else None


def look_up(b: Builder, x: Value, function: Function, result: Type, target: Target) -> Value:
    """Build `function` of a quantized `x`."""
    assert x.type.quant is not None and result.quant is not None
    bounds = np.iinfo(x.dtype)
    points = np.round(np.linspace(bounds.min, bounds.max, min(256**bounds.dtype.itemsize, _MOST_POINTS)))
    values = function(x.type.quant.dequantize(points))
    known = ~np.isnan(values)  # outside its domain, a function keeps the value at the edge
    limit = float(np.finfo(np.float16).max) * 4 * result.quant.scale[0]
    values = np.interp(points, points[known], np.clip(values[known], -limit, limit)) if known.any() else points * 0
    stored = result.quant.quantize(values, result.dtype)
    table = _table(b, x, stored, result, target) if x.dtype == "int8" else None
    return table or _pieces(b, x, points, stored.astype(np.float64), result)


def _table(b: Builder, x: Value, entries: Array, result: Type, target: Target) -> Value | None:
    """x -> CAST -> ADD(128) -> GATHER, where x counts as its stored values."""
    (numbers,) = b.emit("tfl.CAST", x, types=[Type("int32", x.shape)])
    positions = b.op("tfl.ADD", numbers, np.full((1,) * min(x.rank or 0, 1), 128, np.int32))
    (found,) = b.emit("tfl.GATHER", b.const(entries, result), positions, types=[result], axis=0)
    return found if all(accepts(target, value.node) for value in (numbers, positions, found)) else None


def _pieces(b: Builder, x: Value, points: Array, stored: Array, result: Type) -> Value:
    """One convolution makes a ramp for each piece, which saturates at its end. A second adds up their rises.

    x -> CONV_2D(RELU) -> CONV_2D
    """
    assert x.type.quant is not None and result.quant is not None and x.shape is not None
    bounds, bias_type = np.iinfo(x.dtype), integers.BIAS_TYPES[x.dtype]
    knots = _knots(points, stored)
    starts, lengths, count = points[knots[:-1]], np.diff(points[knots]), len(knots) - 1
    columns = next((size for size in reversed(x.shape) if size and size > 1), 1)
    rows = x.type.size and x.type.size // columns
    image = b.reshape(x, [1, rows or -1, columns, 1])

    def convolve(data: Value, weights: Array, scales: Array, bias: Array, type: Type, **options: Any) -> Value:
        quant = Quant(tuple(np.float32(scales).tolist()), (0,) * len(scales))  # type: ignore[arg-type]
        taps = b.const(weights, Type("int8", None, quant))
        offsets = b.const(np.round(bias), Type(bias_type, None, bias_quant(data, taps)))
        type = type.with_shape([1, rows, columns, len(scales)])
        return b.emit("tfl.CONV_2D", data, taps, offsets, types=[type], **_POINTWISE, **options)[0]

    top = bounds.max - (bounds.min if x.dtype == "int8" else 0)
    between = Type(x.dtype, None, Quant((float(np.float32(1 / top)),), (bounds.max - top,)))
    slopes, offsets = 1 / (lengths * x.type.quant.scale[0] * 127), (x.type.quant.zero_point[0] - starts) * 127
    ramps = convolve(image, np.full((count, 1, 1, 1), 127), slopes, offsets, between, fused_activation_function="RELU")
    # The heights are rounded rather than the rises, so that errors do not add up along the curve.
    heights = stored[knots] - result.quant.zero_point[0]
    unit = max(float(np.abs(np.diff(heights)).max()) / 126, 1.0)
    rises = np.diff(np.round((heights - heights[0]) / unit)).reshape(1, 1, 1, count)
    sums = convolve(ramps, rises, np.array([unit * result.quant.scale[0]]), heights[:1] / unit * top, result)
    return b.reshape(sums, [size or -1 for size in x.shape])


def _knots(points: Array, values: Array) -> list[int]:
    """The positions at which straight pieces meet: the worst piece is split until all are close, or enough."""
    knots = [0, len(points) - 1]
    while len(knots) <= _MOST_PIECES:
        errors = np.abs(np.interp(points, points[knots], values[knots]) - values)
        if errors.max() < 1:
            break
        knots = sorted([*knots, int(errors.argmax())])
    return knots
