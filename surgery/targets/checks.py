"""The tests that a target file names under `checks`, for what its vocabulary cannot say.

Each takes a node, and gives the end of a sentence that starts with the op's name, or None if all is well.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

import numpy as np

from ..formats.tflite.origins import OPAQUE_TENSOR
from ..formats.tflite.versions import data_operand, is_grouped
from ..ir import Node, Value
from ..ops.windows import same_padding

Check = Callable[[Node], str | None]
Fault = Callable[[Node], object]

CHECKS: dict[str, Check] = {}
FINAL_CHECKS: set[str] = set()


def check(complaint: str, final: bool = False) -> Callable[[Fault], Fault]:
    """Register the decorated function, which says whether a node has the fault that `complaint` describes.

    A `final` check looks at a node's neighbours, so it waits until the graph is finished.
    """

    def register(has_fault: Fault) -> Fault:
        @wraps(has_fault)
        def test(node: Node) -> str | None:
            try:
                return complaint if has_fault(node) else None
            except (IndexError, ValueError):
                return "lacks an operand, or has one of the wrong shape"

        CHECKS[has_fault.__name__] = test
        if final:
            FINAL_CHECKS.add(has_fault.__name__)
        return has_fault

    return register


def _present(node: Node, *positions: int) -> list[Value]:
    return [node.inputs[at] for at in positions if at < len(node.inputs) and not node.inputs[at].is_absent]


def _matrices(node: Node) -> list[Value]:
    """A layer's weights. Biases have rank 1, and states are not constants."""
    if node.op in (
        "tfl.FULLY_CONNECTED",
        "tfl.CONV_2D",
        "tfl.DEPTHWISE_CONV_2D",
        "tfl.BATCH_MATMUL",
        "tfl.TRANSPOSE_CONV",
    ):
        return [node.inputs[1]]
    return [value for value in node.inputs[1:] if value.const is not None and value.const.ndim > 1]


def _is_float(node: Node) -> bool:
    data = data_operand(node)
    return data is not None and data.dtype == "float32"


def _axis_is_last(node: Node, value: Value) -> bool:
    return value.rank is not None and node.attrs.get("axis", 0) in (-1, value.rank - 1)


# Weights and quantization


@check("has no hybrid kernel (float data with 8-bit weights)")
def no_hybrid(node: Node) -> bool:
    return _is_float(node) and any(weights.dtype != "float32" for weights in _matrices(node))


@check("computes wrong numbers from a mix of float and quantized weights")
def uniform_weights(node: Node) -> bool:
    return len({weights.dtype for weights in _matrices(node)}) > 1


@check("does not handle per-channel quantization")
def per_tensor(node: Node) -> bool:
    return any(value.type.is_per_channel for value in (*node.inputs, *node.outputs))


@check("uses one scale for all channels of integer data")
def hybrid_if_per_channel(node: Node) -> object:
    return not _is_float(node) and per_tensor(node)


@check("needs its hybrid weights to be quantized per channel")
def per_channel_if_hybrid(node: Node) -> object:
    weights = node.inputs[1]
    return no_hybrid(node) and not weights.type.is_per_channel and weights.shape is not None and weights.shape[-1] != 1


@check("needs the hybrid weights of its groups to be quantized per channel")
def per_channel_if_grouped_hybrid(node: Node) -> object:
    return no_hybrid(node) and not per_tensor(node) and is_grouped(node)


@check("needs int8 weights with a zero point of 0")
def symmetric_weights(node: Node) -> bool:
    weights = node.inputs[1].type
    return weights.dtype == "int8" and weights.has_zero_point


@check("takes no float16 or float64")
def no_other_floats(node: Node) -> bool:
    return any(value.dtype in ("float16", "float64") for value in node.inputs)


@check("pads with the stored value 0, not with the zero point")
def no_zero_point(node: Node) -> bool:
    return node.output.type.has_zero_point


@check("ignores quantization")
def unquantized(node: Node) -> bool:
    return node.is_quantized


@check("cannot read block-quantized or external weights")
def plain_weights(node: Node) -> bool:
    for value in node.inputs:
        if value.node.op == OPAQUE_TENSOR:
            return node.op.startswith("tfl.") and node.op != "tfl.RESHAPE"
    return False


@check("needs one scale and zero point for its inputs and its result")
def one_scale(node: Node) -> bool:
    result = node.output.type
    return result.quant is not None and any(
        v.dtype == result.dtype and v.type.quant != result.quant for v in node.inputs
    )


@check("needs one scale and zero point for its signed inputs and its result")
def one_signed_scale(node: Node) -> object:
    return node.output.dtype != "uint8" and one_scale(node)


@check("needs one scale for all its inputs")
def one_input_scale(node: Node) -> bool:
    return len({value.type.quant for value in node.inputs}) > 1


@check("needs operands of one type")
def one_type(node: Node) -> bool:
    return len({value.dtype for value in node.inputs}) > 1


@check("needs the input's scale times the filter's to be less than the result's")
def shrinking_scale(node: Node) -> bool:
    scales = [value.type.quant.scale[0] for value in (*node.inputs[:2], node.output) if value.type.quant]
    return len(scales) == 3 and scales[0] * scales[1] >= scales[2]


@check("needs a zero point of 0 for int8")
def symmetric_int8(node: Node) -> bool:
    x = node.inputs[0].type
    return x.dtype == "int8" and x.has_zero_point


@check("converts uint8 to and from int8 only")
def uint8_with_int8_only(node: Node) -> bool:
    dtypes = {node.inputs[0].dtype, node.output.dtype}
    return "uint8" in dtypes and "int8" not in dtypes


@check("has no kernel for this pair of types")
def direct_requantization(node: Node) -> bool:
    source, result = node.inputs[0].dtype, node.output.dtype
    return (result == "int32" and source != "int16") or (result == "uint8" and source in ("int16", "int32"))


@check("cannot widen 8 bits to 16")
def no_8_to_16_bits(node: Node) -> bool:
    return node.inputs[0].dtype in ("int8", "uint8") and node.output.dtype == "int16"


# Layers


@check("needs a bias")
def has_bias(node: Node) -> bool:
    return not _present(node, 2)


@check("cannot read an operand that is left out")
def no_absent_operand(node: Node) -> bool:
    return any(value.is_absent for value in node.inputs)


@check("has no grouped form")
def no_groups(node: Node) -> bool:
    return is_grouped(node)


@check("works out SAME padding from the input's size, which here gives wrong numbers")
def padding_of_input_size(node: Node) -> bool:
    shapes = node.inputs[1].shape, node.inputs[2].shape, node.output.shape
    if node.attrs.get("padding", "SAME") != "SAME" or not all(shape and None not in shape for shape in shapes):
        return False
    windows, before, after = (value.static_shape()[1:3] for value in (node.inputs[1], node.inputs[2], node.output))
    axes = zip(windows, (node["stride_h"], node["stride_w"]), before, after)
    return any(
        same_padding(i, window, step, 1)[0] != same_padding(o, window, step, 1)[0] for window, step, i, o in axes
    )


@check("is folded into the convolution after it, which then loses its own padding")
def not_folded_wrongly(node: Node) -> bool:
    user, margins = node.output.sole_user, node.inputs[1].const
    if user is None or user.op != "tfl.CONV_2D" or margins is None:
        return False
    return user.attrs.get("padding", "SAME") == "SAME" or bool(margins[[0, 3]].any())


@check("has no CIFG, peephole, projection or layer-norm form, and needs all 24 operands")
def plain_lstm(node: Node) -> bool:
    return len(node.inputs) != 24 or node.inputs[1].is_absent or bool(_present(node, 9, 10, 11, 16, 17, 20, 21, 22, 23))


@check("takes at most 20 operands, so no layer norm")
def no_layer_norm(node: Node) -> bool:
    return len(node.inputs) > 20


@check("takes no activation on integers")
def no_integer_activation(node: Node) -> bool:
    return node.output.dtype == "int32" and node.attrs.get("fused_activation_function", "NONE") != "NONE"


@check("averages at most 256 quantized cells")
def small_quantized_window(node: Node) -> bool:
    return node.is_quantized and node.attrs.get("filter_width", 1) * node.attrs.get("filter_height", 1) > 256


@check("needs a result that is as high as it is wide")
def square_result(node: Node) -> bool:
    shape = node.output.shape
    return shape is not None and shape[1] != shape[2]


@check("takes rank 2 or 4 only")
def rank_2_or_4(node: Node) -> bool:
    return node.inputs[0].rank not in (2, 4)


# Shapes and axes


@check("needs one entry for each axis in its begin, end and strides")
def entry_per_axis(node: Node) -> bool:
    x, begin = node.inputs[:2]
    return x.rank is not None and begin.type.size not in (x.rank, None)


@check("cannot take a negative axis")
def positive_axes(node: Node) -> bool:
    operand = {"tfl.SPLIT": 0, "tfl.MEAN": 1}.get(node.op)
    given = () if operand is None else node.inputs[operand].ints() or ()
    return any((axis or 0) < 0 for axis in (*given, node.attrs.get("axis"), *node.attrs.get("squeeze_dims", ())))


@check("cannot take an axis twice")
def distinct_axes(node: Node) -> bool:
    axes = node.inputs[1].ints() or ()
    return len(set(axes)) < len(axes)


@check("cannot take a size of -1")
def spelt_out_sizes(node: Node) -> bool:
    return -1 in (node.inputs[2].ints() or ())


@check("needs its axes to be next to each other")
def adjacent_axes(node: Node) -> bool:
    rank, axes = node.inputs[0].rank, node.inputs[1].const
    return bool(rank) and axes is not None and axes.size > 1 and np.ptp(axes % rank) >= axes.size


@check("takes one axis only")
def one_axis(node: Node) -> bool:
    return node.inputs[1].type.size != 1


@check("broadcasts up to rank 4 only")
def narrow_broadcast(node: Node) -> object:
    return (node.output.rank or 0) > 4 and no_broadcast(node)


@check("pads with the stored value 0 instead of the zero point")
def pads_with_zero_point(node: Node) -> bool:
    return node.inputs[0].type.has_zero_point and any(size != 0 for size in node.inputs[2].ints() or [None])


@check("cannot crop")
def no_crops(node: Node) -> bool:
    return any(size != 0 for size in node.inputs[2].ints() or [None])


@check("needs its squeeze_dims listed")
def listed_squeeze_dims(node: Node) -> bool:
    return not len(node.attrs.get("squeeze_dims", ()))


@check("cannot stack on a new last axis")
def not_onto_last_axis(node: Node) -> bool:
    return _axis_is_last(node, node.output)


@check("cannot unstack the last axis")
def not_from_last_axis(node: Node) -> bool:
    return _axis_is_last(node, node.inputs[0])


@check("takes no empty tensor")
def no_empty_tensor(node: Node) -> bool:
    return any(value.type.size == 0 for value in (node.inputs[0], *node.outputs))


@check("cannot give a result of rank 0")
def no_scalar_result(node: Node) -> bool:
    return node.output.shape == ()


@check("needs indices of rank 1 or more")
def no_scalar_indices(node: Node) -> bool:
    return node.inputs[1].shape == ()


@check("needs operands of one shape")
def no_broadcast(node: Node) -> bool:
    return len({value.shape for value in node.inputs if value.shape is not None}) > 1


@check("needs each loop value to keep its size")
def steady_loop_values(node: Node) -> bool:
    return any(before.type.size != after.type.size for before, after in zip(node.inputs, node.outputs))
