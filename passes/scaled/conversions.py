"""`nn.Quantize` and `nn.Dequantize`: brought together in pairs, and spelt out where no kernel takes them in."""

from __future__ import annotations

import numpy as np

from surgery.ext import INTEGERS, Builder, Decline, Node, Phase, RuleBuilder, Value, expand, rule

from ..order import Simplify
from .grids import SLACK, WORTHWHILE

NAME = "keep-quantization"
QUANTIZE, DEQUANTIZE = "nn.Quantize", "nn.Dequantize"
# Each element of their results is an element of their data, and would be after any rising function too.
_PICKING = """ConcatV2 DepthToSpace ExpandDims GatherV2 Identity Max Maximum MaxPool Min Minimum MirrorPad Pack PadV2
Reshape ResizeNearestNeighbor ReverseV2 SelectV2 Slice SpaceToDepth Split SplitV Squeeze StridedSlice Tile Transpose
Unpack"""
PICKING = tuple(f"tf.{name}" for name in _PICKING.split())
_ONNX_OPS = tuple(
    f"onnx.{domain}{name}"
    for domain in ("", "com.microsoft.")
    for name in ("ConvInteger", "Dequantize*", "DynamicQuantize*", "MatMulInteger*", "QGemm", "QLinear*", "Quantize*")
)
_WIDE = 2**16


@rule(NAME, "tf.Quantize*", "tf.Dequantize", "tf.Requantiz*", phase=Phase.SIMPLIFY, priority=Simplify.CONVERSION)
def raise_tensorflow(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Keep the scales and 8-bit weights of a quantized ONNX or TensorFlow model, in integer kernels where it can."""
    if b.target.has(node.op):
        return None
    if node.op == "tf.Dequantize" and _has_weights_that_miss_zero(node) and not b.context.options.quantize:
        advice = "; --quantize weights rounds them anew" * (b.target.dialect == "tfl")
        b.note(
            "warning",
            "8-bit weights whose steps miss zero (the mode MIN_COMBINED) are stored as float32, "
            f"which makes them 4 times as large{advice}",
        )
    return expand(node, b)


def _has_weights_that_miss_zero(dequantize: Node) -> bool:
    """A zero point is a whole number, so no quantized type can hold them."""
    stored, low, high = (value.const for value in dequantize.inputs)
    if stored is None or low is None or high is None or stored.size < WORTHWHILE or stored.itemsize > 1:
        return False
    steps_below = low / (high - low) * 255
    return dequantize["mode"] == "MIN_COMBINED" and bool((np.abs(steps_below - np.rint(steps_below)) > SLACK).any())


@rule(NAME, *_ONNX_OPS, phase=Phase.SIMPLIFY, priority=Simplify.CONVERSION)
def raise_onnx(node: Node, b: RuleBuilder) -> list[Value] | None:
    """For an ONNX target that cannot quantize. Legalization goes op by op, and would keep the integers between."""
    return None if b.target.has("onnx.QuantizeLinear") or b.target.has(node.op) else expand(node, b)


def is_lookup(node: Node) -> bool:
    return node.op == "tf.GatherV2" and node.inputs[0].const is not None


def picked_in_float(b: Builder, x: Value, scale: Value, zero_point: Value) -> Value | None:
    """Dequantize before the ops that pick elements, and so next to the op that quantized them.

    Quantize -> MaxPool -> Reshape -> Dequantize   =>   Quantize -> Dequantize -> MaxPool -> Reshape
    """
    node = x.node
    if node.op not in (*PICKING, "tf.Pad") or is_lookup(node) or scale.rank or zero_point.rank:
        return None
    if scale.const is None or not scale.const > 0:
        return None

    def real(value: Value) -> Value:
        return picked_in_float(b, value, scale, zero_point) or b.op(DEQUANTIZE, value, scale, zero_point)

    data = node.data_inputs()
    operands = [real(value) if value in data else value for value in node.inputs]
    if node.op == "tf.Pad":
        return b.op("tf.PadV2", *operands, real(b.const(0, x.dtype)))
    return b.emit(node.op, *operands, **node.attrs)[x.index]


def _is_same(first: Value, second: Value) -> bool:
    is_one_number = first.shape == second.shape == () and first.const is not None
    return first is second or (is_one_number and bool(first.const == second.const))


def is_undone(node: Node) -> bool:
    """Whether a Dequantize reads a Quantize that has the same scale and zero point."""
    first = node.inputs[0].node
    return first.op == QUANTIZE and all(map(_is_same, node.inputs[1:], first.inputs[1:]))


@rule(NAME, DEQUANTIZE, phase=Phase.SIMPLIFY)
def dequantize_early(node: Node, b: RuleBuilder) -> Value | list[Value] | None:
    """Weights become floats, so that every repair can rearrange them. Their integers are found again at the end."""
    x, scale, zero_point = node.inputs
    if all(value.const is not None for value in node.inputs):
        b.reserve(x.static_shape())
        return b.fold(node, b.limits.folded_bytes)
    if x.node.op != QUANTIZE or x.dtype in INTEGERS:
        return picked_in_float(b, x, scale, zero_point)
    # What is left has one of TensorFlow's own types.
    source, own_scale, own_zero = x.node.inputs
    if is_undone(node):
        return source if x.node["ends"][1] > _WIDE else None  # the range of its 32-bit sums loses nothing
    if not _is_same(scale, own_scale) or own_zero.const is None or zero_point.const is None:
        return None
    # Its kernels may disagree on a zero point, which amounts to a shift.
    shifted = b.op("tf.Add", source, b.op("tf.Mul", b.op("tf.Sub", own_zero, zero_point), scale))
    return b.op(DEQUANTIZE, b.op(QUANTIZE, shifted, scale, zero_point, **x.node.attrs), scale, zero_point)


def _steps(b: Builder, quantize: Node) -> Value:
    """The result of a Quantize, as floats."""
    x, scale, zero_point = quantize.inputs
    x, (low, high) = b.op("tf.RealDiv", x, scale), quantize["ends"]
    if quantize["halves"] == "even":
        x = b.op("tf.Round", x)
    else:
        x = b.op("tf.Mul", b.op("tf.Sign", x), b.op("tf.Floor", b.op("tf.Add", b.op("tf.Abs", x), 0.5)))
    high = min(high, 2**31 - 128)  # the last that float32 holds
    return b.op("tf.Minimum", b.op("tf.Maximum", b.op("tf.Add", x, zero_point), low), high)


@rule(NAME, "tf.Cast", phase=Phase.SIMPLIFY)
def skip_integers(node: Node, b: RuleBuilder) -> Value | None:
    (x,) = node.inputs
    return _steps(b, x.node) if x.node.op == QUANTIZE and node.output.dtype == "float32" else None


@rule(NAME, QUANTIZE, DEQUANTIZE)
def in_arithmetic(node: Node, b: RuleBuilder) -> Value:
    x, scale, zero_point = node.inputs
    if node.op == DEQUANTIZE and x.node.op == QUANTIZE:
        return b.op("tf.Mul", b.op("tf.Sub", _steps(b, x.node), zero_point), scale)
    dtype = node.output.dtype if node.op == QUANTIZE else x.dtype
    if dtype not in INTEGERS:
        raise Decline(f"its {dtype} values are used as they are, and only those that get dequantized can be converted")
    if node.op == QUANTIZE:
        return b.cast(_steps(b, node), dtype)
    return b.op("tf.Mul", b.op("tf.Sub", b.cast(x, "float32"), zero_point), scale)
