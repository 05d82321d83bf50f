"""Checks for LiteRT's GPU accelerator.

It keeps every tensor as batch, height, width and channels. A computed tensor of a lower rank is laid out from the left
(B, BC, BWC), but some ops read their constants and axes from the right (C, WC, HWC). Most of its faults are that clash.
"""

from __future__ import annotations

import math

import numpy as np

from ...ir import CONST, FLOATS, Node, Value
from ...ops.traits import Layer
from .registry import check

_COMMUTING = ("tf.Add", "tf.AddN", "tf.Mul", "tf.Maximum", "tf.Minimum", "tf.Equal", "tf.NotEqual")
_NEVER_NEGATIVE = ("tf.Abs", "tf.Exp", "tf.Relu", "tf.Relu6", "tf.Sigmoid", "tf.Softmax", "tf.Sqrt", "tf.Square")


def is_stored(value: Value) -> bool:
    """Whether the accelerator sees a constant. It widens float16 ones itself."""
    source = value.node.inputs[0] if value.node.op == "tfl.DEQUANTIZE" else value
    return source.node.op == CONST and (source is value or source.dtype == "float16")


def _is_real(value: Value) -> bool:
    return value.dtype in FLOATS or value.is_quantized


def _first_size(value: Value, rank: int) -> int:
    """The size of the first axis, once the value is broadcast to that rank."""
    return value.static_shape()[0] if value.rank == rank > 0 else 1


@check("needs data that is computed, not constant")
def computed_data(node: Node) -> bool:
    if node.op in ("tfl.DEQUANTIZE", "tfl.SELECT", "tfl.SELECT_V2"):
        return False
    if node.op == "tfl.DYNAMIC_UPDATE_SLICE":
        return any(map(is_stored, node.inputs))
    if node.op == "tfl.GATHER" and node.inputs[0].const is None:
        return is_stored(node.inputs[0])
    layer = node.trait(Layer)
    if layer or node.op == "tfl.BATCH_MATMUL":
        return is_stored(node.inputs[layer.data if layer else 0])
    return all(is_stored(value) or value.is_absent for value in node.inputs)


@check("broadcasts these shapes along the wrong axes")
def aligned_operands(node: Node) -> bool:
    rank = node.output.static_rank()
    computed = [value for value in node.inputs if not is_stored(value)]
    constant = next(filter(is_stored, node.inputs), None)
    if constant is None or not computed:
        return any(value.rank != rank and (value.rank == 0 or value.is_quantized) for value in computed)
    if computed[0].rank != rank:
        return True
    if not _is_real(constant):
        return constant.type.size != 1 and constant.rank != rank
    return _first_size(constant, rank) > (_first_size(computed[0], rank) if rank == 4 else 1)


@check("misreads a constant of integers or booleans in this place")
def plain_integer_constant(node: Node) -> bool:
    """It passes one integer as a float, has no single boolean, and takes several always as the second operand."""
    constant = next((value for value in node.inputs if value.const is not None and not _is_real(value)), None)
    if constant is None:
        return False
    if constant.type.size == 1:
        number = constant.constant().item()
        return constant.dtype != "int32" or int(np.float32(number)) != number
    return constant is node.inputs[0] and constant.dtype != "bool" and node.hub_op not in _COMMUTING


@check("needs each choice to be a scalar or to have the result's shape, and a condition of the result's rank")
def whole_choices(node: Node) -> bool:
    condition, *choices = node.inputs
    is_misread = node.op == "tfl.SELECT_V2" and condition.type.size != 1 and condition.rank != node.output.rank
    return is_misread or any(value.shape not in ((), (1,), node.output.shape) for value in choices)


@check("mistakes the first axis at this rank")
def first_axis_as_batch(node: Node) -> bool:
    x = node.inputs[0]
    shape = x.static_shape()
    is_clear = len(shape) == 4 or (len(shape) > 1 and shape[0] == 1)
    if node.op in ("tfl.SOFTMAX", "tfl.ONE_HOT"):
        return len(shape) < 1 + (node.op == "tfl.SOFTMAX")
    if node.op == "tfl.CUMSUM":
        return node.inputs[1].constant().item() < (len(shape) < 4 or shape[0] == 1)
    if node.op == "tfl.DEQUANTIZE":
        return x.const is not None and x.dtype != "float16" and not is_clear
    if node.op == "tfl.DYNAMIC_UPDATE_SLICE":
        return not is_clear
    return len(shape) < 3 or not is_clear or (shape[0] == 1 and bool(node.inputs[1].constant()[0].any()))


@check("takes one scale only for data that is computed")
def one_scale_if_computed(node: Node) -> bool:
    x = node.inputs[0]
    return x.const is None and (x.type.quant is None or x.type.is_per_channel)


@check("takes a bias only if it and the weights are constant")
def constant_bias_and_weights(node: Node) -> bool:
    layer = node.trait(Layer)
    bias = node.operand(layer.bias) if layer and layer.bias else None
    if layer is None or bias is None:
        return False
    return not is_stored(bias) or (node.op == "tfl.FULLY_CONNECTED" and not is_stored(node.inputs[layer.weights]))


@check("gives wrong numbers where it has to flatten its input")
def whole_rows(node: Node) -> bool:
    x, weights = (value.static_shape() for value in node.inputs[:2])
    is_flattened = node.inputs[1].is_quantized and len(x) != node.output.rank
    return len(x) < 2 or x[-1] != weights[-1] or is_flattened


@check("cannot broadcast its batch axes")
def equal_batches(node: Node) -> bool:
    x, y = node.inputs
    if is_stored(y) and y.rank == 2:
        return False
    return len({math.prod(value.static_shape()[:-2]) for value in (x, y, node.output)}) > 1


@check("needs a vector of indices")
def vector_of_indices(node: Node) -> bool:
    return node.inputs[1].rank != 1


@check("gives zeros unless a quantized table has a scale for each row")
def scale_per_row(node: Node) -> bool:
    table = node.inputs[1]
    return table.is_quantized and not table.type.is_per_channel


@check("needs two parts or more")
def several_parts(node: Node) -> bool:
    return len(node.inputs if node.op == "tfl.CONCATENATION" else node.outputs) < 2


@check("needs positive strides, and bounds inside the tensor")
def forward_within_bounds(node: Node) -> bool:
    begin, end, strides = (value.constant() for value in node.inputs[1:])
    return bool((strides < 1).any() or (np.abs([begin, end]) > node.inputs[0].static_shape()).any())


@check("gives wrong numbers for a slope outside 0 to 1")
def slope_up_to_1(node: Node) -> bool:
    return not 0 <= node["alpha"] <= 1


@check("needs a constant with one slope for each channel")
def slope_per_channel(node: Node) -> bool:
    x, slopes = (value.static_shape() for value in node.inputs)
    is_vector = slopes in (x[-1:], (1, 1, *x[-1:]), (1, 1, 1, *x[-1:])) and len(x) >= max(2, len(slopes))
    is_image = len(x) == 4 and x[0] == 1 and slopes in (x, x[1:])
    return not (is_stored(node.inputs[1]) and (is_vector or is_image))


@check("gives wrong numbers for a negative base, and for the constant base 2")
def no_negative_base(node: Node) -> bool:
    base, exponent = node.inputs
    if (powers := exponent.const) is not None:
        return not (np.all(powers % 1) or (powers.size == 1 and powers.item() in (2, 3)))
    return base.const is not None or not _is_never_negative(base)


def _is_never_negative(value: Value, depth: int = 4) -> bool:
    node = value.node
    if value.const is not None:
        return not value.is_quantized and bool(np.all(value.const >= 0))
    if depth and node.hub_op in ("tf.Add", "tf.Mul", "tf.Maximum", "tf.Reshape", "tf.ConcatV2"):
        signs = [_is_never_negative(operand, depth - 1) for operand in node.data_inputs()]
        return any(signs) if node.hub_op == "tf.Maximum" else all(signs)
    return node.hub_op in _NEVER_NEGATIVE


@check("needs a last axis that is a multiple of 4")
def rows_in_fours(node: Node) -> bool:
    return node.inputs[0].static_shape()[-1] % 4 != 0


@check("clamps integers that do not fit, where they should wrap")
def no_wrapping(node: Node) -> bool:
    return node.inputs[0].dtype in ("int32", "int8", "uint8") and node.output.dtype in ("int8", "uint8")


@check("gives wrong numbers along axes of size 1")
def reduces_something(node: Node) -> bool:
    return node.inputs[0].type.size == node.output.type.size


@check("gives wrong positions along a last axis that is no multiple of 4")
def at_least_four_channels(node: Node) -> bool:
    """It takes the zeros that fill up the last four channels for data."""
    shape = node.inputs[0].static_shape()
    return len(shape) > 1 and shape[-1] % 4 > 0 and node.inputs[1].constant().item() in (-1, len(shape) - 1)


@check("does not move a negative start to 0")
def no_negative_start(node: Node) -> bool:
    return not _is_never_negative(node.inputs[2])


@check("is dropped when it changes nothing, and its result is then lost")
def changes_shape(node: Node) -> bool:
    return node.inputs[0].type == node.output.type


@check("gives wrong numbers on a last axis that is longer than 4 and no multiple of it")
def reversed_in_fours(node: Node) -> bool:
    shape = node.inputs[0].static_shape()
    is_last = len(shape) > 1 and len(shape) - 1 in node.inputs[1].constant() % len(shape)
    return is_last and shape[-1] > 4 and shape[-1] % 4 != 0


@check("gives wrong numbers for a 1x1 filter with a depth multiplier")
def no_pointwise_multiplier(node: Node) -> bool:
    x, weights = (value.static_shape() for value in node.inputs[:2])
    return weights[1:3] == (1, 1) and 1 < x[-1] < weights[-1]


@check("cannot pad with a value that float16 does not hold")
def padding_within_float16(node: Node) -> bool:
    filler = node.inputs[2]
    return filler.dtype in FLOATS and not np.all(np.abs(filler.constant()) <= np.finfo(np.float16).max)


@check("takes an empty shape operand for one that is computed", final=True)
def no_empty_shape(node: Node) -> bool:
    return len(node.inputs) > 1 and node.inputs[1].type.size == 0
