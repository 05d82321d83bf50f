"""Checks of convolutions, pools and recurrent layers."""

from __future__ import annotations

from ...formats.tflite.versions import is_grouped
from ...ir import Node
from ...ops.traits import Layer
from ...ops.windows import same_padding
from .registry import check


@check("needs a bias")
def has_bias(node: Node) -> bool:
    return not node.operand(2)


@check("needs one element of its bias for each channel")
def bias_per_channel(node: Node) -> bool:
    layer, shape = node.trait(Layer), node.output.shape
    bias = node.operand(layer.bias) if layer and layer.bias else None
    return bool(bias and shape and bias.type.size == 1 and shape[-1] not in (1, None))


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
    return (
        len(node.inputs) != 24
        or node.inputs[1].is_absent
        or any(map(node.operand, (9, 10, 11, 16, 17, 20, 21, 22, 23)))
    )


@check("takes at most 20 operands, so no layer norm")
def no_layer_norm(node: Node) -> bool:
    return len(node.inputs) > 20


@check("reads and writes past its state when it merges the results of a batch-major batch")
def merged_if_time_major(node: Node) -> bool:
    return bool(node.get("merge_outputs")) and not node["time_major"] and (node.inputs[0].shape or [None])[0] != 1


@check("ignores the backward direction's own input unless it is time-major")
def second_input_if_time_major(node: Node) -> bool:
    return not node["time_major"] and bool(node.operand(9)) and not node.operand(10)


@check("gives its backward result the wrong shape if it is time-major")
def apart_if_batch_major(node: Node) -> bool:
    return node["time_major"] and not node.get("merge_outputs")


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
