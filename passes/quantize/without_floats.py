"""Quantized ops in other integer kernels, for an NPU, which has no floats to fall back on."""

from __future__ import annotations

import math

import numpy as np

from surgery.ext import (
    INPUT,
    Array,
    Context,
    Convolution,
    Model,
    Node,
    Phase,
    Quant,
    Reason,
    Refusal,
    RuleBuilder,
    Sliding,
    Type,
    Value,
    bias_quant,
    graph_pass,
    integers,
    normalize_axes,
    ops_with,
    quantized_as,
    rule,
)

from ..decompose.convolutions import in_phases
from ..decompose.forms import ACTIVATION
from ..decompose.views import around, pad, reshape, shape_of, size_of, strided_slice
from ..order import Fuse, Tier
from ..quantizer.curves import Stretch
from ..quantizer.lookup import look_up, way_to_look_up
from .conversions import is_eight_bit

_LARGEST_STRIDE = 3
_ORDERINGS = {"tf.Greater": True, "tf.GreaterEqual": True, "tf.Less": False, "tf.LessEqual": False}


@graph_pass("quantize", Phase.FUSE, priority=Fuse.SOURCE_SCALES + 1)
def require_integers(model: Model, context: Context) -> None:
    """With --quantize, round a model to 8 or 16 bits, in the forms that the target runs.

    A float model for a target that has no floats is told so once, rather than op by op. By now a source
    that was quantized in ONNX or TensorFlow has its integer kernels.
    """
    x = Node(INPUT, (), [Type("float32", (1, 2))]).output
    if Reason(context.target.objection(Node("tfl.ADD", [x, x], [x.type])) or "").flag != "--quantize":
        return
    computed = [value for node in model.walk() for value in node.outputs if value.const is None]
    if any(map(integers.is_real, computed)) and not any(value.is_quantized for value in computed):
        raise Refusal(
            f"{context.target.name} computes with integers only, and {model.name} is a float model. "
            "Use fix with --quantize int8 and --data."
        )


@rule("exchange-selects", "tf.Select", "tf.SelectV2", quantized=True, priority=Tier.SECOND_CHOICE)
def select_to_extreme(node: Node, b: RuleBuilder) -> Value | None:
    """Take the greater or the lesser of two tensors directly.

    GREATER(x, y) -> SELECT(x, y)   =>   MAXIMUM(x, y)
    """
    test, first, second = node.inputs[0].node, *node.inputs[1:]
    if test.hub_op not in _ORDERINGS or set(test.inputs) != {first, second} or test.output.shape != node.output.shape:
        return None
    if not (first.is_quantized or b.context.options.quantize):
        return None  # they differ on NaN
    op = "MAXIMUM" if _ORDERINGS[test.hub_op] == (test.inputs[0] is first) else "MINIMUM"
    return b.like(node, f"tfl.{op}", first, second)[0]


@rule("merge-axes", "tfl.MEAN", quantized=True, priority=Tier.DETOUR)
def mean_along_width(node: Node, b: RuleBuilder) -> Value | None:
    """Lower an op's rank by merging the axes that it treats alike."""
    shape = shape_of(node.inputs[0])
    axes = normalize_axes(node.inputs[1].constant().reshape(-1).tolist(), len(shape))
    if not node.is_quantized or not axes or axes[-1] - axes[0] >= len(axes):
        return None
    outer, count, inner = around(shape, axes[0], axes[-1])
    image, type = reshape(b, node.inputs[0], (1, outer, count, inner)), node.output.type
    (means,) = b.emit(node.op, image, [2], types=[type.with_shape((1, outer, 1, inner))], keep_dims=True)
    return reshape(b, means, shape_of(node.output))


@rule("stride-by-slicing", *ops_with(Convolution, "tfl"), quantized=True, priority=Tier.DETOUR)
def stride_by_slicing(node: Node, b: RuleBuilder) -> Value | None:
    """Run a convolution with a smaller stride, and keep only some of its rows and columns."""
    x, sliding = node.inputs[0], node.trait(Sliding)
    if sliding is None or all(window.stride <= _LARGEST_STRIDE for window in sliding.windows):
        return None
    margins, cuts, strides, shape = {}, {}, [], list(shape_of(node.output))
    for axis, window in enumerate(sliding.windows, 1):
        stride = max(step for step in range(1, _LARGEST_STRIDE + 1) if window.stride % step == 0)
        margins[axis] = window.pads(size_of(x, axis))
        shape[axis] = window._replace(stride=stride, padding=margins[axis]).positions(size_of(x, axis))
        cuts[axis] = slice(0, shape[axis], window.stride // stride)
        strides.append(stride)
    options = {**node.attrs, "padding": "VALID", "stride_h": strides[0], "stride_w": strides[1]}
    (dense,) = b.emit(
        node.op, pad(b, x, margins), *node.inputs[1:], types=[node.output.type.with_shape(shape)], **options
    )
    return strided_slice(b, dense, cuts)


@rule("transposed-to-convolution", "tfl.TRANSPOSE_CONV", quantized=True, priority=Tier.AFTER_DEFINITION)
def quantized_in_phases(node: Node, b: RuleBuilder) -> Value | None:
    """Run a transposed convolution as a plain one that computes each phase of the stride in channels of its own."""
    sizes, weights, x = node.inputs[:3]
    quant, bias = weights.type.quant, node.operand(3)
    if quant is None or not x.is_quantized:
        return None
    phases, zero = node["stride_h"] * node["stride_w"], quant.zero_point[0]

    def convolve(padded: Value, kernel: Array) -> Value:
        repeated = Quant(quant.scale * phases, quant.zero_point * phases) if quant.per_channel else quant
        taps = b.const(kernel.transpose(3, 0, 1, 2) + zero, Type(weights.dtype, None, repeated))
        offsets = np.tile(bias.constant(), phases) if bias else np.zeros(kernel.shape[3])
        dtype = bias.dtype if bias else integers.BIAS_TYPES.get(x.dtype, "int32")
        height, width = (size_of(padded, axis) - kernel.shape[axis - 1] + 1 for axis in (1, 2))
        type = node.output.type.with_shape([shape_of(x)[0], height, width, kernel.shape[3]])
        options = {"padding": "VALID", "stride_h": 1, "stride_w": 1, ACTIVATION: node[ACTIVATION]}
        operands = padded, taps, b.const(offsets, Type(dtype, None, bias_quant(x, taps)))
        return b.emit("tfl.CONV_2D", *operands, types=[type], **options)[0]

    numbers = b.const(weights.constant().transpose(1, 2, 0, 3).astype(np.int32) - zero)
    attrs = {"strides": (1, node["stride_h"], node["stride_w"], 1), "padding": node["padding"]}
    b.note("inexact", "quantized TRANSPOSE_CONV is now done by CONV_2D, which may round differently")
    return in_phases(Node("tf.Conv2DBackpropInput", [sizes, numbers, x], [node.output.type], attrs), b, convolve)


@rule("look-up-function", "tfl.*", quantized=True, priority=Tier.AFTER_DEFINITION)
def look_up_function(node: Node, b: RuleBuilder) -> Value | None:
    """Compute a function of one quantized tensor from a table, or from straight pieces."""
    is_function = len(node.inputs) == 1 and node.spec is not None and node.spec.elementwise
    x = node.inputs[0] if is_function and node.op != "tfl.CAST" else None
    if x is None or not (x.is_quantized and node.output.is_quantized and x.dtype == node.output.dtype == "int8"):
        return None
    if not way_to_look_up(x, b.target, x.dtype):
        return None
    real = Node(INPUT, (), [Type("float32")]).output
    b.note("inexact", f"quantized {node.op[4:]} is now looked up, so a result may be off by a quantization step")
    function = Stretch(real, [Node(node.op, [real], [real.type], node.attrs)])
    return look_up(b, x, function, node.output.type, b.target)


@rule("normalize-in-16-bits", "tfl.L2_NORMALIZATION", quantized=True, priority=Tier.AFTER_DEFINITION)
def normalize_in_16_bits(node: Node, b: RuleBuilder) -> Value | None:
    """Spell out a quantized L2 normalization, in 16 bits and twice over.

    x -> L2_NORMALIZATION   =>   x -> (MUL -> SUM -> RSQRT -> MUL) -> (MUL -> SUM -> RSQRT -> MUL)

    Nothing says how long the rows are. The first round brings each near length 1, where the second is precise.
    """
    (x,) = node.inputs
    if not is_eight_bit(x) or x.type.quant is None:
        return None
    bounds = np.iinfo(x.dtype)
    reach = float(np.abs(x.type.quant.dequantize(np.array([bounds.min, bounds.max]))).max())
    longest = reach * math.sqrt(size_of(x, -1))
    near = _divided_by_length(b, quantized_as(b, x, _wide(reach)), reach, longest, longest / 32)
    b.note("inexact", "quantized L2_NORMALIZATION is spelt out, which is less exact for a row of almost all zeros")
    return quantized_as(b, _divided_by_length(b, near, 1.25, 1.25, 1 / 16), node.output.type)


def _wide(reach: float) -> Type:
    return Type("int16", None, Quant((float(np.float32(reach / 32767)),), (0,)))


def _divided_by_length(b: RuleBuilder, x: Value, reach: float, longest: float, shortest: float) -> Value:
    shape = shape_of(x)
    column = (*shape[:-1], 1)
    (squares,) = b.emit("tfl.MUL", x, x, types=[_wide(reach**2).with_shape(shape)])
    (total,) = b.emit(
        "tfl.SUM", squares, [len(shape) - 1], types=[_wide(longest**2).with_shape(column)], keep_dims=True
    )
    (factor,) = b.emit("tfl.RSQRT", total, types=[_wide(1 / shortest).with_shape(column)])
    return b.emit("tfl.MUL", x, factor, types=[_wide(1.25).with_shape(shape)])[0]
