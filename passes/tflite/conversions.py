"""QUANTIZE and DEQUANTIZE in forms that a target lacks, and the chains of them that other repairs leave."""

from __future__ import annotations

import numpy as np

from surgery.dialects.tflite.operands import is_quantized, quantized_as, real, stored_alike
from surgery.errors import Decline
from surgery.ir import Node, Type, Value
from surgery.ops.signals import nudged_range
from surgery.rewrite import Phase, RuleBuilder, rule

from .probing import accepts

EIGHT_BIT = ("int8", "uint8")
_PICKING = ("tf.ArgMax", "tf.ArgMin", "tf.TopKV2", "tf.Shape", "tf.Maximum", "tf.Minimum", "tf.Max", "tf.Min")
_CONVERSIONS = ("tfl.QUANTIZE", "tfl.DEQUANTIZE")


def other_sign(type: Type) -> Type:
    """The int8 type for the values of a uint8 one, or the reverse."""
    assert type.quant is not None
    dtype, shift = ("int8", -128) if type.dtype == "uint8" else ("uint8", 128)
    return Type(dtype, type.shape, type.quant._replace(zero_point=tuple(z + shift for z in type.quant.zero_point)))


def is_eight_bit(value: Value) -> bool:
    return value.dtype in EIGHT_BIT and value.type.quant is not None


@rule("convert-in-steps", *_CONVERSIONS, quantized=True, priority=3)
def convert_by_other_sign(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Quantize or dequantize by way of a type that the target has a kernel for."""
    (x,) = node.inputs
    eight_bit = node.output if node.op == "tfl.QUANTIZE" else x
    if not is_eight_bit(eight_bit) or x.const is not None or not b.target.has("tfl.QUANTIZE"):
        return None
    between = quantized_as(b, x, other_sign(eight_bit.type))
    results = b.like(node, node.op, between)
    return results if accepts(b.target, between.node) and accepts(b.target, results[0].node) else None


@rule("convert-in-steps", "tfl.QUANTIZE", quantized=True, priority=4)
def requantize_by_float(node: Node, b: RuleBuilder) -> Value | None:
    """Quantize or dequantize by way of a type that the target has a kernel for."""
    (x,) = node.inputs
    if not is_quantized(x):
        return None
    return x if x.type == node.output.type else quantized_as(b, real(b, x), node.output.type)


def _is_lossless(conversion: Node) -> bool:
    (x,) = conversion.inputs
    if conversion.op == "tfl.DEQUANTIZE":
        return is_eight_bit(x)
    return (
        conversion.op == "tfl.QUANTIZE" and is_eight_bit(x) and stored_alike(other_sign(x.type), conversion.output.type)
    )


def _merge(node: Node, b: RuleBuilder) -> Value | None:
    first = node.inputs[0].node
    if first.op not in _CONVERSIONS:
        return None
    (x,) = first.inputs
    if _is_lossless(first) and stored_alike(x.type, node.output.type):
        return x
    # A requantization rounds in fixed point, so it cannot stand for a trip through float.
    if first.op != "tfl.QUANTIZE" or not (_is_lossless(first) or (node.op == first.op and _is_lossless(node))):
        return None
    (merged,) = b.like(node, node.op, x)
    return merged if accepts(b.target, merged.node) else None


@rule("merge-conversions", *_CONVERSIONS, quantized=True, phase=Phase.SIMPLIFY)
def merge_conversions(node: Node, b: RuleBuilder) -> Value | None:
    """Drop a DEQUANTIZE, or a change between int8 and uint8, that the next conversion undoes."""
    return _merge(node, b)


@rule("merge-conversions", *_CONVERSIONS, quantized=True, phase=Phase.FINISH)
def merge_left_conversions(node: Node, b: RuleBuilder) -> Value | None:
    """Drop a DEQUANTIZE, or a change between int8 and uint8, that the next conversion undoes."""
    return _merge(node, b)


@rule("move-in-float", "tf.*", quantized=True, priority=15)
def move_in_float(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Dequantize around an op that only moves or picks elements, which changes no value."""
    spec, data = node.spec, node.data_inputs()
    if spec is None or not (spec.moves_data or node.op in _PICKING) or not any(map(is_quantized, data)):
        return None
    if not all(map(is_quantized, data)):
        raise Decline("only some of its operands are quantized")
    results = b.copy(node, [real(b, value) if value in data else value for value in node.inputs])
    return [quantized_as(b, new, old.type) for new, old in zip(results, node.outputs)]


@rule("expand-fake-quant", "tf.FakeQuantWithMinMax*")
def expand_fake_quant(node: Node, b: RuleBuilder) -> Value:
    """Clip and round in float, as the FakeQuant ops of quantization-aware training do."""
    x, *bounds = node.inputs
    least, most = [bound.constant() for bound in bounds] or (node["min"], node["max"])
    if np.any(np.equal(least, most)):
        raise Decline("its range is empty, as it is before training")
    low, high, step = map(np.asarray, nudged_range(node, least, most))
    clipped = b.op("tf.Minimum", b.op("tf.Maximum", x, low), high)
    steps = b.op("tf.Mul", b.op("tf.Sub", clipped, low), np.asarray(1 / step))
    return b.op("tf.Add", b.op("tf.Mul", b.op("tf.Floor", b.op("tf.Add", steps, 0.5)), step), low)
