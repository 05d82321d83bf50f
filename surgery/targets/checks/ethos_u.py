"""What Vela leaves on the CPU of an Ethos-U system, or fails to compile."""

from __future__ import annotations

import math

from ...errors import Reason
from ...ir import FLOATS, INPUT, Node
from ...ops.traits import Layer
from ...ops.windows import same_padding
from .registry import check

_CONVERSIONS = ("tfl.QUANTIZE", "tfl.DEQUANTIZE")
_ON_INT32 = ("ADD", "SUB", "MUL", "SUM", "TRANSPOSE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "ARG_MAX")


@check(Reason("needs integers, since the NPU has no floats; use --quantize int8 with --data", "--quantize"))
def integers_only(node: Node) -> bool:
    return node.op not in _CONVERSIONS and any(value.dtype in FLOATS for value in (*node.inputs, *node.outputs))


@check("runs on the CPU, so it may only convert a float input or output", final=True)
def floats_at_ports(node: Node) -> bool:
    if node.op == "tfl.DEQUANTIZE":
        return not node.output.is_output
    return node.inputs[0].dtype in FLOATS and node.inputs[0].node.op != INPUT


@check("takes quantized 8-bit or 16-bit data only")
def narrow_integers(node: Node) -> bool:
    allowed = (*FLOATS, "int8", "uint8", "int16", *(["int32"] if node.op[4:] in _ON_INT32 else []))
    return any(value.dtype not in allowed for value in node.data_inputs()[:1])


@check("needs constant 8-bit weights and a constant bias")
def constant_8_bit_weights(node: Node) -> bool:
    layer = node.trait(Layer)
    assert layer is not None and layer.bias is not None
    weights, bias = node.inputs[layer.weights], node.operand(layer.bias)
    is_product = node.op == "tfl.FULLY_CONNECTED" and node.inputs[0].dtype == "int8"
    is_fit = weights.dtype in (*FLOATS, "int8", "uint8") and (weights.const is not None or is_product)
    return not is_fit or (bias is not None and bias.const is None)


def _strides(node: Node) -> tuple[int, int]:
    return node["stride_h"], node["stride_w"]


def _window(node: Node) -> tuple[int, int]:
    return node["filter_height"], node["filter_width"]


@check("takes strides of at most 3")
def strides_up_to_3(node: Node) -> bool:
    return max(_strides(node)) > 3


@check("takes strides of 1x1 or 2x2, or 2 along a signal of one dimension")
def stride_1_or_2(node: Node) -> bool:
    strides, taps, sizes = _strides(node), node.inputs[1].static_shape()[1:3], node.inputs[2].static_shape()[1:3]
    if node["padding"] == "SAME":
        wanted = [size * stride for size, stride in zip(sizes, strides)]
    else:
        wanted = [(size - 1) * stride + window for size, stride, window in zip(sizes, strides, taps)]
    is_signal = sorted(strides) == [1, 2] and taps[strides.index(1)] == sizes[strides.index(1)] == 1
    return not (strides in ((1, 1), (2, 2)) or is_signal) or wanted != list(node.output.static_shape()[1:3])


def _is_padded(node: Node) -> bool:
    axes = zip(node.inputs[0].static_shape()[1:3], _window(node), _strides(node))
    return node["padding"] == "SAME" and any(any(same_padding(*axis)) for axis in axes)


@check("takes a window of at most 256 rows and 65,536 cells; 8x8 for an average with SAME padding")
def npu_pool_window(node: Node) -> bool:
    if node.op == "tfl.AVERAGE_POOL_2D" and node["padding"] == "SAME":
        return max(_window(node)) > 8
    return _window(node)[0] > 256 or math.prod(_window(node)) > 65536


@check("takes a stride above 3 only without padding")
def unpadded_past_stride_3(node: Node) -> bool:
    return max(_strides(node)) > 3 and _is_padded(node)


@check("needs a batch of 1 and axes shorter than 4,096, and reduces channels only if one of three axes has size 1")
def npu_mean_axes(node: Node) -> bool:
    shape = node.inputs[0].static_shape()
    axes = {axis % len(shape) for axis in node.inputs[1].constant().reshape(-1).tolist()} if shape else set()
    over_depth = len(shape) - 1 in axes and 1 not in (1, 1, *shape)[-3:]
    count = math.prod(shape[axis] for axis in axes)
    is_long = any(shape[axis] >= 4096 for axis in axes) or count > (65536 if node.output.dtype == "int16" else 1 << 23)
    return math.prod(shape[:-3]) > 1 or over_depth or is_long


def _factors(node: Node) -> set[float]:
    """By how much each spatial axis grows, leaving out one that has size 1 before and after."""
    before, after, ends = node.inputs[0].static_shape()[1:3], node.output.static_shape()[1:3], node["align_corners"]
    if before in ((1, 1), after):
        return set()
    return {(new - ends) / (old - ends) if old > ends else 0 for old, new in zip(before, after) if (old, new) != (1, 1)}


@check("enlarges both axes by 2, 4 or 8; by 2 only if it is bilinear with half-pixel centres")
def factor_2_4_or_8(node: Node) -> bool:
    allowed = {2} if node.op == "tfl.RESIZE_BILINEAR" and node["half_pixel_centers"] else {2, 4, 8}
    return len(_factors(node)) > 1 or not _factors(node) <= allowed


@check("enlarges by a power of two only")
def power_of_two_factor(node: Node) -> bool:
    return any(factor < 1 or not math.log2(factor).is_integer() for factor in _factors(node))


@check("works along the last axis only, which may be at most 127 long")
def short_last_axis(node: Node) -> bool:
    shape = node.inputs[0].static_shape()
    return node.inputs[1].constant().item() not in (-1, len(shape) - 1) or shape[-1] > 127


@check("takes fewer than 65,536 rows")
def under_65536_rows(node: Node) -> bool:
    return math.prod(node.inputs[0].static_shape()[-3:-1]) >= 65536


@check("gathers along the first axis after its batch axes only")
def axis_after_batch(node: Node) -> bool:
    return bool(node["axis"] % node.inputs[0].static_rank() != node["batch_dims"])


@check("takes positive strides, above 1 only along the height and width")
def spatial_strides(node: Node) -> bool:
    strides, rank = node.inputs[3].constant().tolist(), node.inputs[0].static_rank()
    if node["ellipsis_mask"] or node["new_axis_mask"] or len(strides) != rank:
        return True
    return min(strides) < 1 or any(stride > 1 and rank - axis not in (2, 3) for axis, stride in enumerate(strides))
