"""Quantized and half-precision weights that a target cannot run as they are. They stay small where it allows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.dialects.tflite.describe import activate, note_float_arithmetic
from surgery.dialects.tflite.operands import (
    LAYERS,
    dequantized,
    hybrid_weights,
    interned,
    is_hybrid,
    is_quantized,
    is_unpacked,
    optional,
    quantized_as,
    real,
    real_operands,
)  # fmt: skip
from surgery.dialects.tflite.rows import as_rows, with_last_size
from surgery.dialects.tflite.state import STATE_OPERANDS
from surgery.dialects.tflite.table import ACTIVATION
from surgery.ir import Builder, Node, Quant, Type, Value
from surgery.ops.sizes import shape_of_rank
from surgery.rewrite import Legalizer, Phase, RuleBuilder, rule

from .forms import plainest
from .probing import accepts, rebuilt

_WEIGHTED = (*LAYERS, *STATE_OPERANDS, "tfl.BATCH_MATMUL", "tfl.CONV_3D")
_ASYMMETRIC = "asymmetric_quantize_inputs"


def _takes_its_types(b: RuleBuilder, node: Node) -> bool:
    """Whether the target runs a node's kind of weights, whatever it thinks of the node's other features."""
    return accepts(b.target, plainest(node))


def _is_needed(name: str, node: Node, b: RuleBuilder) -> bool:
    return name in b.context.requested or not _takes_its_types(b, node)


def _has_channel_scales(node: Node) -> bool:
    weights = node.inputs[1]
    return weights.const is not None and weights.type.quant is not None and weights.type.quant.per_channel


@rule("dense-to-conv", "tfl.FULLY_CONNECTED", quantized=True, priority=-6)
def dense_to_conv(node: Node, b: RuleBuilder) -> Value | None:
    """Run FULLY_CONNECTED as a 1x1 CONV_2D, which took weights quantized per channel years earlier."""
    if not _has_channel_scales(node) or not _is_needed("dense-to-conv", node, b):
        return None
    x, weights = node.inputs[:2]
    units, depth = weights.static_shape()
    # One image per row, since hybrid kernels choose their input's scale image by image.
    count = shape_of_rank(as_rows(Builder(), x, depth), 2)[0]
    images = b.reshape(x, [count or -1, 1, 1, depth])
    taps = b.const(interned(weights.constant()[:, None, None, :]), weights.type)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1, ACTIVATION: node[ACTIVATION]}
    if "quantized_bias_type" in node.attrs:
        options["quantized_bias_type"] = node["quantized_bias_type"]
    type = node.output.type.with_shape([count, 1, 1, units])
    (result,) = b.emit("tfl.CONV_2D", images, taps, *node.inputs[2:], types=[type], **options)
    if not _takes_its_types(b, result.node):
        return None
    b.note("inexact", "FULLY_CONNECTED now runs in the quantized kernel of CONV_2D, which may round differently")
    if node["keep_num_dims"] and x.rank != 2:
        return with_last_size(b, result, x, units)
    return b.reshape(result, [count or -1, units])


@rule("symmetric-hybrid", *_WEIGHTED, quantized=True, priority=-5)
def symmetric_hybrid(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Have a hybrid kernel quantize its input symmetrically, as the first ones did."""
    if not (is_hybrid(node) and node.attrs.get(_ASYMMETRIC)) or not _is_needed("symmetric-hybrid", node, b):
        return None
    results = rebuilt(b, node, node.inputs, **{_ASYMMETRIC: False})
    b.note("inexact", f"hybrid {node.op[4:]} now quantizes its input symmetrically, so rounding differs")
    return results if _takes_its_types(b, results[0].node) else None


@rule("scale-after-layer", "tfl.FULLY_CONNECTED", "tfl.CONV_2D", quantized=True, priority=-4)
def scale_after_layer(node: Node, b: RuleBuilder) -> Value | None:
    """Give hybrid weights one scale, and multiply each channel of the result by the rest of its own."""
    if not (is_hybrid(node) and _has_channel_scales(node)) or not _is_needed("scale-after-layer", node, b):
        return None
    x, weights = node.inputs[:2]
    scales = np.array(weights.type.quant.scale if weights.type.quant else (), np.float32)
    uniform = b.const(weights.const, weights.type._replace(quant=Quant((float(scales.max()),), (0,))))
    options = {ACTIVATION: "NONE", **({_ASYMMETRIC: False} if node.op == "tfl.FULLY_CONNECTED" else {})}
    (sums,) = rebuilt(b, node, [x, uniform, b.const(np.zeros_like(scales))], **options)
    if not _takes_its_types(b, sums.node):
        return None
    b.note("inexact", f"hybrid {node.op[4:]} now quantizes its input symmetrically, so rounding differs")
    result, bias = b.op("tf.Mul", sums, scales / scales.max()), optional(node, 2)
    return activate(b, b.op("tf.Add", result, bias) if bias else result, node[ACTIVATION])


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
    if b.target.runtime == "tflite-micro" and "dequantize-at-run-time" not in b.context.requested:
        return None
    if b.keeps_packed:
        b.growth = 0  # or the builder would fold the small ones
    floats = [_widened(b, value) if is_quantized(value) else value for value in operands]
    if None in floats:
        return None
    types = [Type("float32", value.shape) for value in node.outputs]
    results = b.emit(node.op, *floats, types=types, **{**node.attrs, **_float_options(node)})
    return results if b.keeps_packed or _takes_its_types(b, results[0].node) else None


@rule("dequantize-at-run-time", *_WEIGHTED, quantized=True, priority=-3)
def dequantize_at_run_time(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Keep hybrid weights 8-bit in the file, behind a DEQUANTIZE, and compute in float."""
    if not is_hybrid(node) or not _is_needed("dequantize-at-run-time", node, b):
        return None
    note_float_arithmetic(b, node)
    return in_float_kernel(b, node, [hybrid_weights(b, value) for value in node.inputs])


def _warn_of_growth(b: RuleBuilder, packed: Value) -> None:
    factor = {"float16": 2, "int16": 2, "int4": 8, "int2": 16}.get(packed.dtype, 4)
    b.note(
        "warning",
        f"{b.target.name} cannot run these {packed.dtype} weights as they are, so they are stored as float32, "
        f"which makes them {factor} times as large",
    )


@rule("layer-in-float", *LAYERS, "tfl.BATCH_MATMUL", quantized=True, priority=8)
def layer_in_float(node: Node, b: RuleBuilder) -> Value | None:
    """Run an integer layer in its float kernel, between DEQUANTIZE and QUANTIZE."""
    weights = node.inputs[1]
    if is_hybrid(node) or not is_quantized(weights) or not is_quantized(node.output) or weights.const is None:
        return None
    note_float_arithmetic(b, node)
    operands = real_operands(b, node)
    results = in_float_kernel(b, node, [operands[0], weights, *operands[2:]])
    if results is None:
        _warn_of_growth(b, weights)
        options = {**node.attrs, **_float_options(node)}
        results = b.emit(node.op, *operands, types=[Type("float32", node.output.shape)], **options)
    return quantized_as(b, results[0], node.output.type)


@rule("dequantize-weights", *_WEIGHTED, quantized=True, priority=-2)
def dequantize_weights(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Store hybrid and float16 weights as float32."""
    hybrid = is_hybrid(node)
    packed = [value for value in node.inputs if is_unpacked(value) or (hybrid and is_quantized(value))]
    if not packed or not _is_needed("dequantize-weights", node, b):
        return None
    if b.keeps_packed and not hybrid and "dequantize-weights" not in b.context.requested:
        return None  # the layer's definition takes weights from a DEQUANTIZE as well as from a constant
    if hybrid:
        note_float_arithmetic(b, node)
    for value in packed:
        _warn_of_growth(b, value.node.inputs[0] if is_unpacked(value) else value)
    operands = [real(b, hybrid_weights(b, value)) if value in packed else value for value in node.inputs]
    return rebuilt(b, node, operands, **_float_options(node))


@rule("dequantize-weights", "tfl.DEQUANTIZE", quantized=True, priority=2)
def fold_dequantize(node: Node, b: RuleBuilder) -> Value | None:
    """Store hybrid and float16 weights as float32."""
    if not is_unpacked(node.output):
        return None
    _warn_of_growth(b, node.inputs[0])
    return real(b, node.output)


@rule("dequantize-weights", "tfl.EMBEDDING_LOOKUP", quantized=True, priority=12)
def dequantize_embedding(node: Node, b: RuleBuilder) -> Value | Sequence[Value] | None:
    """Store hybrid and float16 weights as float32."""
    return dequantize_weights.function(node, b) if is_hybrid(node) else None


@rule("dequantize-weights", "tfl.DEQUANTIZE", quantized=True, phase=Phase.FUSE, priority=45)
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
    return b.op(lookup.op, b.const(dequantized(table.constant(), table.type.quant)), *indices, **lookup.attrs)
