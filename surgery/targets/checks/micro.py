"""Checks of what a release of TFLite Micro, or a chip's kernels for it, refuse or get wrong."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ...formats.tflite.versions import is_grouped
from ...ir import Node, Value
from ...ops.traits import FusesActivation, Layer
from .registry import check


def _bias(node: Node) -> Value | None:
    layer = node.trait(Layer)
    return node.operand(layer.bias) if layer and layer.bias else None


@check("cannot hold strings")
def no_strings(node: Node) -> bool:
    return any(value.dtype == "string" for value in (*node.inputs, *node.outputs))


@check("puts its results in other rows than LiteRT if a detection has several classes")
def one_class_a_detection(node: Node) -> bool:
    from ...dialects.tflite.custom import options_of

    with suppress(ValueError):  # damaged options are named elsewhere
        options = options_of(node)
        return options.get("max_classes_per_detection", 1) != 1 and not options.get("use_regular_nms")
    return False


@check("takes no 4-bit weights")
def whole_byte_weights(node: Node) -> bool:
    return any(value.dtype in ("int4", "int2") for value in node.inputs)


@check("reads the bias of int16 data as int64")
def int64_bias_for_int16(node: Node) -> bool:
    bias = _bias(node)
    return node.output.dtype == "int16" and bias is not None and bias.dtype != "int64"


@check("needs a bias for int16 data")
def bias_for_int16(node: Node) -> bool:
    return node.output.dtype == "int16" and _bias(node) is None


@check("takes per-channel weights only as int8, with int8 data (ESP-NN gives wrong numbers, CMSIS-NN refuses)")
def per_channel_int8_only(node: Node) -> bool:
    x, weights = node.inputs[:2]
    return weights.type.is_per_channel and x.dtype != "float32" and (x.dtype, weights.dtype) != ("int8", "int8")


@check("needs a result of rank 2 to 4 (CMSIS-NN)")
def result_of_rank_2_to_4(node: Node) -> bool:
    return node.output.rank not in (None, 2, 3, 4)


@check("has no grouped form for integers (ESP-NN aborts)")
def no_integer_groups(node: Node) -> bool:
    return node.output.is_quantized and is_grouped(node)


@check("takes int8 up to rank 4 (CMSIS-NN gives wrong numbers)")
def int8_up_to_rank_4(node: Node) -> bool:
    return node.output.dtype == "int8" and (node.output.rank or 0) > 4


@check("sizes its scratch by the second axis, and overruns it if the last is longer (ESP-NN)")
def rows_within_second_axis(node: Node) -> bool:
    x = node.inputs[0]
    if (x.dtype, node.output.dtype) != ("int8", "int8") or not x.type.is_static:
        return False
    shape = x.static_shape()
    return len(shape) < 2 or shape[1] < shape[-1]


@check("computes only the first image of a quantized batch (CMSIS-NN)")
def one_integer_image(node: Node) -> bool:
    shape = node.output.shape
    return node.output.is_quantized and shape is not None and shape[0] != 1


@check("skips its fused activation on quantized data")
def float_activation_only(node: Node) -> bool:
    return node.output.is_quantized and node.attrs.get(FusesActivation.OPTION, "NONE") != "NONE"


@check("makes int32 from int8 and int16 only")
def int32_from_narrow_integers(node: Node) -> bool:
    return node.output.dtype == "int32" and node.inputs[0].dtype not in ("int8", "int16")


@check("reduces at most two axes")
def at_most_two_axes(node: Node) -> bool:
    return (node.inputs[1].type.size or 0) > 2


@check("ignores half_pixel_centers, which here picks other pixels")
def same_without_half_pixels(node: Node) -> bool:
    if not (node.attrs.get("half_pixel_centers") and node.inputs[0].type.is_static and node.output.type.is_static):
        return False
    for before, after in zip(node.inputs[0].static_shape()[1:3], node.output.static_shape()[1:3]):
        places, step = np.arange(after, dtype=np.float32), np.float32(before / after)
        if (np.floor(places * step) != np.floor((places + np.float32(0.5)) * step)).any():
            return True
    return False


@check("fails to load when every tensor has one element")
def several_elements(node: Node) -> bool:
    return node.output.type.size == 1


@check("needs a result")
def has_results(node: Node) -> bool:
    return not node.outputs


@check("gives its hidden state's zero point the wrong sign")
def centered_hidden_state(node: Node) -> bool:
    return node.output.type.has_zero_point


@check("lets a value that its subgraph does not read overwrite others", final=True)
def reads_every_input(node: Node) -> bool:
    return any(not value.is_used for graph in node.graphs for value in graph.inputs)
