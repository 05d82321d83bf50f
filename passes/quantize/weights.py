"""Quantized and half-precision weights that a target cannot run as they are. They stay small where it allows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.ext import (
    CONST,
    Builder,
    FusesActivation,
    Legalizer,
    Node,
    Phase,
    Quant,
    Quirk,
    Recurrent,
    Role,
    RuleBuilder,
    Type,
    Value,
    ops_with,
    quantized_as,
    real,
    real_operands,
    rule,
    shape_of_rank,
)

from ..decompose.forms import ACTIVATION, LAYERS, SPARSE, plainest
from ..decompose.probing import accepts, rebuilt
from ..order import Fuse, Tier

_WEIGHTED = (*LAYERS, *ops_with(Recurrent, "tfl"))
_ASYMMETRIC = "asymmetric_quantize_inputs"


def _takes_its_types(b: RuleBuilder, node: Node) -> bool:
    """Whether the target runs a node's kind of weights, whatever it thinks of the node's other features."""
    return accepts(b.target, plainest(node))


def _is_needed(name: str, node: Node, b: RuleBuilder) -> bool:
    return name in b.context.requested or not _takes_its_types(b, node)


def _has_channel_scales(node: Node) -> bool:
    weights = node.inputs[1]
    return weights.const is not None and weights.type.quant is not None and weights.type.quant.per_channel


@rule("scale-after-layer", "tfl.FULLY_CONNECTED", quantized=True, priority=Tier.OTHER_KERNEL)
def scale_after_dense(node: Node, b: RuleBuilder) -> Value | None:
    """Give hybrid weights one scale, and multiply each channel of the result by the rest of its own."""
    return _scaled_afterwards(node, b)


@rule("dense-to-conv", "tfl.FULLY_CONNECTED", quantized=True, priority=Tier.OTHER_KERNEL)
def dense_to_conv(node: Node, b: RuleBuilder) -> Value | None:
    """Run FULLY_CONNECTED as a 1x1 CONV_2D, which took weights quantized per channel years earlier."""
    if not _has_channel_scales(node) or not _is_needed("dense-to-conv", node, b):
        return None
    x, weights = node.inputs[:2]
    units, depth = weights.static_shape()
    # One image per row, since hybrid kernels choose their input's scale image by image.
    count = shape_of_rank(Builder().as_rows(x, depth), 2)[0]
    images = b.reshape(x, [count or -1, 1, 1, depth])
    taps = b.const(weights.constant()[:, None, None, :], weights.type)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1, ACTIVATION: node[ACTIVATION]}
    if "quantized_bias_type" in node.attrs:
        options["quantized_bias_type"] = node["quantized_bias_type"]
    type = node.output.type.with_shape([count, 1, 1, units])
    (result,) = b.emit("tfl.CONV_2D", images, taps, *node.inputs[2:], types=[type], **options)
    if not _takes_its_types(b, result.node):
        return None
    b.note("inexact", "FULLY_CONNECTED now runs in the quantized kernel of CONV_2D, which may round differently")
    if node.is_hybrid and not b.has(node.op):
        b.note("warning", "hybrid FULLY_CONNECTED became CONV_2D, which can be many times slower on a CPU")
    if node["keep_num_dims"] and x.rank != 2:
        return b.from_rows(result, x, units)
    return b.reshape(result, [count or -1, units])


@rule("symmetric-hybrid", *_WEIGHTED, quantized=True, priority=Tier.OTHER_OPERANDS)
def symmetric_hybrid(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Have a hybrid kernel quantize its input symmetrically, as the first ones did."""
    if not (node.is_hybrid and node.attrs.get(_ASYMMETRIC)) or not _is_needed("symmetric-hybrid", node, b):
        return None
    results = rebuilt(b, node, node.inputs, **{_ASYMMETRIC: False})
    b.note("inexact", f"hybrid {node.op[4:]} now quantizes its input symmetrically, so rounding differs")
    return results if _takes_its_types(b, results[0].node) else None


@rule("scale-after-layer", "tfl.FULLY_CONNECTED", "tfl.CONV_2D", quantized=True, priority=Tier.OTHER_RESULTS)
def scale_after_layer(node: Node, b: RuleBuilder) -> Value | None:
    """Give hybrid weights one scale, and multiply each channel of the result by the rest of its own."""
    if node.op != "tfl.FULLY_CONNECTED":
        return _scaled_afterwards(node, b)
    return _scaled_afterwards(node, b, **{_ASYMMETRIC: False})


def _scaled_afterwards(node: Node, b: RuleBuilder, **options: object) -> Value | None:
    """LAYER(weights per channel, bias, RELU)   =>   LAYER(weights with one scale) -> MUL -> ADD(bias) -> RELU"""
    if not (node.is_hybrid and _has_channel_scales(node)) or not _is_needed("scale-after-layer", node, b):
        return None
    x, weights = node.inputs[:2]
    scales = np.array(weights.type.quant.scale if weights.type.quant else (), np.float32)
    uniform = b.const(weights.const, weights.type._replace(quant=Quant((float(scales.max()),), (0,))))
    options[ACTIVATION] = "NONE"
    (sums,) = rebuilt(b, node, [x, uniform, b.const(np.zeros_like(scales))], **options)
    if not _takes_its_types(b, sums.node):
        return None
    how = "scales its channels afterwards" if sums.node.get(_ASYMMETRIC) else "quantizes its input symmetrically"
    b.note("inexact", f"hybrid {node.op[4:]} now {how}, so rounding differs")
    result, bias = b.op("tf.Mul", sums, scales / scales.max()), node.operand(2)
    return FusesActivation.apply(b, b.op("tf.Add", result, bias) if bias else result, node[ACTIVATION])


def _float_options(node: Node) -> dict[str, object]:
    plain = {_ASYMMETRIC: False, "intermediates": (), "quantized_bias_type": "float32"}
    return {name: value for name, value in plain.items() if name in node.attrs}


def _widened(b: RuleBuilder, weights: Value) -> Value | None:
    """Quantized weights as floats that the target computes from them."""
    quant = weights.type.quant
    widening = Node("tfl.DEQUANTIZE", [weights], [Type("float32", weights.shape)])
    if accepts(b.target, widening) and not b.target.avoids(widening):
        return b.op(widening.op, weights)
    if weights.const is None or quant is None or not quant.per_channel or any(quant.zero_point):
        return None
    numbers = _widened(b, b.const(weights.const, weights.type._replace(quant=Quant((1.0,), (0,)))))
    along_axis = [-1 if axis == quant.axis else 1 for axis in range(weights.const.ndim)]
    return numbers and b.op("tf.Mul", numbers, np.array(quant.scale, np.float32).reshape(along_axis))


def in_float_kernel(b: RuleBuilder, node: Node, operands: Sequence[Value]) -> list[Value] | None:
    """A node's op in float, with those of `operands` that are quantized left so in the file. None if that cannot be."""
    # A microcontroller would hold the floats in its arena, and has far less memory than flash.
    if Quirk.SCARCE_RAM in b.target.quirks and "dequantize-at-run-time" not in b.context.requested:
        return None
    if b.keeps_packed:
        b.growth = 0  # or the builder would fold the small ones
    floats = [_widened(b, value) if value.is_quantized else value for value in operands]
    if None in floats:
        return None
    types = [Type("float32", value.shape) for value in node.outputs]
    results = b.emit(node.op, *floats, types=types, **{**node.attrs, **_float_options(node)})
    return results if b.keeps_packed or _takes_its_types(b, results[0].node) else None


@rule("dequantize-at-run-time", *_WEIGHTED, quantized=True, priority=Tier.PACKED_WEIGHTS, role=Role.TRADES_MEMORY)
def dequantize_at_run_time(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Keep hybrid weights 8-bit in the file, behind a DEQUANTIZE, and compute in float."""
    if not node.is_hybrid or not _is_needed("dequantize-at-run-time", node, b):
        return None
    return in_float_kernel(b, node, real_operands(b, node, dequantize=False))


def _is_unpacked(value: Value) -> bool:
    """Whether a value is a constant that the runtime dequantizes or widens."""
    return value.node.op == "tfl.DEQUANTIZE" and value.node.inputs[0].node.op in (CONST, *SPARSE)


def _warn_of_growth(b: RuleBuilder, packed: Value) -> None:
    factor = {"float16": 2, "int16": 2, "int4": 8, "int2": 16}.get(packed.dtype, 4)
    b.note(
        "warning",
        f"{b.target.name} cannot run these {packed.dtype} weights as they are, so they are stored as float32, "
        f"which makes them {factor} times as large",
    )


@rule("layer-in-float", *LAYERS, quantized=True, priority=Tier.COSTLIEST)
def layer_in_float(node: Node, b: RuleBuilder) -> Value | None:
    """Run an integer layer in its float kernel, between DEQUANTIZE and QUANTIZE."""
    weights = node.inputs[1]
    if node.is_hybrid or not weights.is_quantized or not node.output.is_quantized or weights.const is None:
        return None
    operands = real_operands(b, node)
    results = in_float_kernel(b, node, [operands[0], weights, *operands[2:]])
    if results is None:
        _warn_of_growth(b, weights)
        options = {**node.attrs, **_float_options(node)}
        results = b.emit(node.op, *operands, types=[Type("float32", node.output.shape)], **options)
    return quantized_as(b, results[0], node.output.type)


@rule("dequantize-weights", *_WEIGHTED, quantized=True, priority=Tier.FLOAT_WEIGHTS)
def dequantize_weights(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Store hybrid and float16 weights as float32."""
    hybrid = node.is_hybrid
    packed = [value for value in node.inputs if _is_unpacked(value) or (hybrid and value.is_quantized)]
    if not packed or not _is_needed("dequantize-weights", node, b):
        return None
    if b.keeps_packed and not hybrid and "dequantize-weights" not in b.context.requested:
        return None  # the layer's definition takes weights from a DEQUANTIZE as well as from a constant
    for value in packed:
        _warn_of_growth(b, value.node.inputs[0] if _is_unpacked(value) else value)
    as_read = real_operands(b, node, dequantize=False) if hybrid else node.inputs
    operands = [real(b, new) if old in packed else old for old, new in zip(node.inputs, as_read)]
    return rebuilt(b, node, operands, **_float_options(node))


@rule("dequantize-weights", "tfl.*", quantized=True, priority=Tier.OTHER_KERNEL - 1)
def dequantize_blocks(node: Node, b: RuleBuilder) -> Value | list[Value] | None:
    """Store hybrid and float16 weights as float32."""
    packed = [value for value in node.inputs if "real" in value.node.attrs]
    if not packed or node.output.dtype != "float32":
        return None
    for value in packed:
        b.reserve(value.static_shape())
        _warn_of_growth(b, value)
    operands = [b.const(value.node["real"]()) if value in packed else value for value in node.inputs]
    if node.op == "tfl.DEQUANTIZE":
        return operands[0]
    b.note("inexact", f"{node.op[4:]} now computes in float from its dequantized weights, so rounding differs")
    return rebuilt(b, node, operands, **_float_options(node))


@rule("dequantize-weights", "tfl.DEQUANTIZE", quantized=True, priority=Tier.THIRD_CHOICE)
def fold_dequantize(node: Node, b: RuleBuilder) -> Value | None:
    """Store hybrid and float16 weights as float32."""
    if not _is_unpacked(node.output):
        return None
    _warn_of_growth(b, node.inputs[0])
    return real(b, node.output)


@rule("dequantize-weights", "tfl.EMBEDDING_LOOKUP", quantized=True, priority=Tier.AFTER_DEFINITION)
def dequantize_embedding(node: Node, b: RuleBuilder) -> Value | Sequence[Value] | None:
    """Store hybrid and float16 weights as float32."""
    return dequantize_weights.function(node, b) if node.is_hybrid else None


@rule("dequantize-weights", "tfl.DEQUANTIZE", quantized=True, phase=Phase.FUSE, priority=Fuse.TABLES)
def dequantize_table(node: Node, b: RuleBuilder) -> Value | None:
    """Store hybrid and float16 weights as float32."""
    lookup = node.inputs[0].node
    if lookup.op != "tf.GatherV2" or lookup.inputs[0].const is None or lookup.output.sole_user is not node:
        return None
    legalizer = Legalizer(b.context)
    if legalizer.can_run(node) and legalizer.can_run(lookup):
        return None
    table, *indices = lookup.inputs
    _warn_of_growth(b, table)
    return b.op(lookup.op, real(b, table), *indices, **lookup.attrs)
