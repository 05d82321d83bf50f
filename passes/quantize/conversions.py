"""QUANTIZE and DEQUANTIZE in forms that a target lacks, and the chains of them that other repairs leave."""

from __future__ import annotations

from surgery.ext import Decline, Node, Phase, RuleBuilder, Type, Value, expand, quantized_as, real, rule

from ..decompose.probing import accepts
from ..order import Tier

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


@rule("convert-in-steps", *_CONVERSIONS, quantized=True, priority=Tier.FOURTH_CHOICE)
def convert_by_other_sign(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Quantize or dequantize by way of a type that the target has a kernel for."""
    (x,) = node.inputs
    eight_bit = node.output if node.op == "tfl.QUANTIZE" else x
    if not is_eight_bit(eight_bit) or x.const is not None or not b.target.has("tfl.QUANTIZE"):
        return None
    between = quantized_as(b, x, other_sign(eight_bit.type))
    results = b.like(node, node.op, between)
    return results if accepts(b.target, between.node) and accepts(b.target, results[0].node) else None


@rule("convert-in-steps", "tfl.QUANTIZE", quantized=True, priority=Tier.FIFTH_CHOICE)
def requantize_by_float(node: Node, b: RuleBuilder) -> Value | None:
    """Quantize or dequantize by way of a type that the target has a kernel for."""
    (x,) = node.inputs
    if not x.is_quantized:
        return None
    return x if x.type == node.output.type else quantized_as(b, real(b, x), node.output.type)


def _is_lossless(conversion: Node) -> bool:
    (x,) = conversion.inputs
    if conversion.op == "tfl.DEQUANTIZE":
        return is_eight_bit(x)
    return (
        conversion.op == "tfl.QUANTIZE"
        and is_eight_bit(x)
        and other_sign(x.type).is_stored_like(conversion.output.type)
    )


def _merge(node: Node, b: RuleBuilder) -> Value | None:
    first = node.inputs[0].node
    if first.op not in _CONVERSIONS:
        return None
    (x,) = first.inputs
    if _is_lossless(first) and x.type.is_stored_like(node.output.type):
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


@rule("move-in-float", "tf.*", quantized=True, priority=Tier.AFTER_DEFINITION)
def move_in_float(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Dequantize around an op that only moves or picks elements, which changes no value."""
    spec, data = node.spec, node.data_inputs()
    if spec is None or not (spec.moves_data or node.op in _PICKING) or not any(x.is_quantized for x in data):
        return None
    if not all(x.is_quantized for x in data):
        raise Decline("only some of its operands are quantized")
    results = b.copy(node, [real(b, value) if value in data else value for value in node.inputs])
    return [quantized_as(b, new, old.type) for new, old in zip(results, node.outputs)]


@rule("expand-fake-quant", "tf.FakeQuantWithMinMax*")
def expand_fake_quant(node: Node, b: RuleBuilder) -> list[Value]:
    """Clip and round in float, as the FakeQuant ops of quantization-aware training do."""
    return expand(node, b)
