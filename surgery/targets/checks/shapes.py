"""Checks of shapes and axes."""

from __future__ import annotations

import numpy as np

from ...ir import Node, Value
from .registry import check


def _axis_is_last(node: Node, value: Value) -> bool:
    return value.rank is not None and node.attrs.get("axis", 0) in (-1, value.rank - 1)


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


@check("takes parts from the wrong places unless they are equally long")
def equal_parts(node: Node) -> bool:
    return len(set(node.inputs[1].ints() or ())) > 1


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


@check("cannot broadcast to a lower rank")
def no_lower_rank(node: Node) -> bool:
    x, sizes = node.inputs
    return sizes.type.size is not None and sizes.type.size < (x.rank or 0)


@check("needs operands of one shape")
def no_broadcast(node: Node) -> bool:
    return len({value.shape for value in node.inputs if value.shape is not None}) > 1


@check("needs each loop value to keep its size")
def steady_loop_values(node: Node) -> bool:
    return any(before.type.size != after.type.size for before, after in zip(node.inputs, node.outputs))


@check("takes only lengths that are powers of two, the last of them 2 or more")
def power_of_two_lengths(node: Node) -> bool:
    lengths = node.inputs[1].ints() or []
    return any(length and length & (length - 1) for length in lengths) or lengths[-1:] == [1]
