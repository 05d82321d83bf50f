"""Ops that join tensors, take them apart, repeat them or reorder them along axes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ..ir import Array, Node, Type, Value
from .declare import primitive
from .sizes import (
    Size,
    exact_quotient,
    flat,
    known_int,
    moved_type,
    normalize_axes,
    normalize_axis,
    product,
    result_count,
    same_shape,
    same_size,
    total,
    unknown_sizes,
    with_new_axis,
    with_size,
)  # fmt: skip


def infer_rearranged(node: Node) -> Type:
    """Inference for an op that moves its first operand's elements within the same shape."""
    return moved_type(node.inputs[0], node.inputs[0].shape)


def _infer_concat(node: Node) -> Type:
    *values, axis_value = node.inputs
    rank, axis = same_size(*[value.rank for value in values]), known_int(axis_value)
    if rank is None or axis is None:
        return moved_type(values, unknown_sizes(rank))
    shapes = [value.shape or (None,) * rank for value in values]
    others = same_shape(*[with_size(shape, axis, None) for shape in shapes]) or ()
    return moved_type(values, with_size(others, axis, total(shape[axis] for shape in shapes)))


@primitive("tf.ConcatV2", "*values axis:index", _infer_concat, moves_data=True)
def _concat(node: Node, *arrays: Array) -> Array:
    return np.concatenate(arrays[:-1], arrays[-1].item())


def _infer_pack(node: Node) -> Type:
    shape = same_shape(*[value.shape for value in node.inputs])
    return moved_type(node.inputs, None if shape is None else with_new_axis(shape, node["axis"], len(node.inputs)))


@primitive("tf.Pack", "*values", _infer_pack, {"axis": 0}, moves_data=True)
def _pack(node: Node, *arrays: Array) -> Array:
    return np.stack(arrays, node["axis"])


def _infer_unpack(node: Node) -> list[Type]:
    (x,) = node.inputs
    if x.shape is None:
        return [moved_type(x, None)] * result_count(node, "num")
    piece = moved_type(x, with_size(x.shape, node["axis"]))
    return [piece] * result_count(node, "num", x.shape[node["axis"]])


@primitive("tf.Unpack", "value", _infer_unpack, {"axis": 0}, moves_data=True)
def _unpack(node: Node, x: Array) -> list[Array]:
    rows = np.moveaxis(x, node["axis"], 0)
    return [rows[row, ...] for row in range(result_count(node, "num", len(rows)))]


def _size_along(x: Value, axis: int | None) -> Size:
    return None if x.shape is None or axis is None else x.shape[normalize_axis(axis, len(x.shape))]


def _pieces(x: Value, axis: int | None, sizes: Sequence[Size]) -> list[Type]:
    if x.shape is None or axis is None:
        return [moved_type(x, unknown_sizes(x.rank))] * len(sizes)
    return [moved_type(x, with_size(x.shape, axis, size)) for size in sizes]


def _infer_split(node: Node) -> list[Type]:
    axis, x, count = known_int(node.inputs[0]), node.inputs[1], result_count(node, "num_split")
    return _pieces(x, axis, [exact_quotient(_size_along(x, axis), count)] * count)


@primitive("tf.Split", "axis:index value", _infer_split, moves_data=True)
def _split(node: Node, axis: Array, x: Array) -> list[Array]:
    return np.split(x, result_count(node, "num_split"), axis.item())


def split_sizes(sizes: Sequence[Size], whole: Size) -> list[Size]:
    """SplitV's sizes, with the one that is -1 or unknown worked out from the others."""
    result = [None if size == -1 else size for size in sizes]
    if whole is not None and result.count(None) == 1:
        result[result.index(None)] = whole - sum(size or 0 for size in result)
    if sizes.count(-1) > 1 or any((size or 0) < 0 for size in result):
        raise ValueError(f"size {whole} cannot be split into {list(sizes)}")
    same_size(whole, total(result))
    return result


def _infer_split_v(node: Node) -> list[Type]:
    x, sizes, axis = node.inputs[0], node.inputs[1].ints(), known_int(node.inputs[2])
    count = result_count(node, "num_split", None if sizes is None else len(sizes))
    return _pieces(x, axis, split_sizes(sizes or [None] * count, _size_along(x, axis)))


@primitive("tf.SplitV", "value size_splits:index axis:index", _infer_split_v, moves_data=True)
def _split_v(node: Node, x: Array, sizes: Array, axis: Array) -> list[Array]:
    ends = accumulate(size or 0 for size in split_sizes(flat(sizes), x.shape[axis.item()]))
    return np.split(x, list(ends)[:-1], axis.item())


def _infer_tile(node: Node) -> Type:
    x, multiples = node.inputs[0], node.inputs[1].ints()
    if x.shape is None or multiples is None:
        return moved_type(x, unknown_sizes(x.rank if multiples is None else len(multiples)))
    if any((count or 0) < 0 for count in multiples):
        raise ValueError(f"the multiples {multiples} must not be negative")
    return moved_type(x, [product(pair) for pair in zip(x.shape, multiples, strict=True)])


@primitive("tf.Tile", "input multiples:index", _infer_tile, moves_data=True)
def _tile(node: Node, x: Array, multiples: Array) -> Array:
    same_size(x.ndim, multiples.size)
    return np.tile(x, flat(multiples))


@primitive("tf.ReverseV2", "tensor axis:index", infer_rearranged, moves_data=True)
def _reverse(node: Node, x: Array, axes: Array) -> Array:
    return np.flip(x, normalize_axes(flat(axes), x.ndim)) if x.ndim else x


@primitive("tf.ReverseSequence", "input seq_lengths:index", infer_rearranged, {"batch_dim": 0}, moves_data=True)
def _reverse_sequence(node: Node, x: Array, lengths: Array) -> Array:
    result = x.copy()
    old, new = (np.moveaxis(array, (node["batch_dim"], node["seq_dim"]), (0, 1)) for array in (x, result))
    for row, length in zip(range(len(old)), flat(lengths), strict=True):
        if not 0 <= length <= old.shape[1]:
            raise ValueError(f"the length {length} is out of range for {old.shape[1]} steps")
        new[row, :length] = old[row, :length][::-1]
    return result


@primitive("tf.Roll", "input shift:index axis:index", infer_rearranged, moves_data=True)
def _roll(node: Node, x: Array, shifts: Array, axes: Array) -> Array:
    return np.roll(x, flat(shifts), flat(axes))
