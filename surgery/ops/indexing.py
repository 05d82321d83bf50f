"""Ops that read or write the positions that a tensor of indices names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import Array, Node, Type
from .declare import primitive
from .joining import infer_rearranged
from .sizes import (
    common_dtype,
    flat,
    given_shape,
    index_into,
    known_int,
    moved_type,
    normalize_axis,
    same_shape,
    unknown_sizes,
    with_new_axis,
    zero_of,
)  # fmt: skip


def check_indices(indices: Array, sizes: int | Sequence[int]) -> None:
    """TensorFlow does not count indices from the end, as NumPy would."""
    wrong = (indices < 0) | (indices >= np.asarray(sizes))
    if wrong.any():
        raise ValueError(f"index {indices[wrong].flat[0]} is out of range for size {sizes}")


def _batch_dims(node: Node, rank: int) -> int:
    count = node["batch_dims"]
    return count + rank if count < 0 else count


def _infer_gather(node: Node) -> Type:
    x, indices, axis = node.inputs[0], node.inputs[1].shape, known_int(node.inputs[2])
    if x.shape is None or indices is None:
        return moved_type(x, None)
    batch = _batch_dims(node, len(indices))
    if axis is None:
        return moved_type(x, unknown_sizes(len(x.shape) + len(indices) - 1 - batch))
    axis = normalize_axis(axis, len(x.shape))
    if not 0 <= batch <= axis:
        raise ValueError(f"batch_dims {batch} does not fit axis {axis}")
    shared = same_shape(x.shape[:batch], indices[:batch]) or ()
    return moved_type(x, shared + x.shape[batch:axis] + indices[batch:] + x.shape[axis + 1 :])


@primitive("tf.GatherV2", "params indices:index axis:index", _infer_gather, {"batch_dims": 0}, moves_data=True)
def _gather(node: Node, x: Array, indices: Array, axis_array: Array) -> Array:
    axis, batch = normalize_axis(axis_array.item(), x.ndim), _batch_dims(node, indices.ndim)
    check_indices(indices, x.shape[axis])
    if not batch:
        return index_into(x, [*[slice(None)] * axis, indices])
    rows, inner = math.prod(x.shape[:batch]), math.prod(x.shape[axis + 1 :])
    table = x.reshape(rows, math.prod(x.shape[batch:axis]), x.shape[axis], inner)
    picked = table[np.arange(rows)[:, None], :, indices.reshape(rows, math.prod(indices.shape[batch:]))]
    return picked.swapaxes(1, 2).reshape(x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :])


def _coordinates(indices: Array, shape: Sequence[int]) -> tuple[Any, ...]:
    """A NumPy index for the positions whose coordinates lie along the last axis of `indices`."""
    check_indices(indices, shape[: indices.shape[-1]])
    return (*np.moveaxis(indices, -1, 0), ...)


def _infer_gather_nd(node: Node) -> Type:
    x, indices = node.inputs[0], node.inputs[1].shape
    if x.shape is None or indices is None or indices[-1] is None:
        return moved_type(x, None)
    if indices[-1] > len(x.shape):
        raise ValueError("the indices have more coordinates than the operand has axes")
    return moved_type(x, indices[:-1] + x.shape[indices[-1] :])


@primitive("tf.GatherNd", "params indices:index", _infer_gather_nd, moves_data=True)
def _gather_nd(node: Node, x: Array, indices: Array) -> Array:
    if indices.shape[-1] == 0:
        return np.broadcast_to(x, indices.shape[:-1] + x.shape)
    return x[_coordinates(indices, x.shape)]


def scatter(combine: np.ufunc | None, x: Array, indices: Array, updates: Array) -> Array:
    """A copy of `x` with `updates` combined into it at `indices`, or in place of what was there."""
    result = x.copy()
    coordinates = _coordinates(indices, x.shape)
    if combine is None:
        result[coordinates] = updates
    else:
        combine.at(result, coordinates, updates)
    return result


def _infer_scatter_nd(node: Node) -> Type:
    return Type(node.inputs[1].dtype, given_shape(node.inputs[2]))


@primitive("tf.ScatterNd", "indices:index updates shape:index", _infer_scatter_nd)
def _scatter_nd(node: Node, indices: Array, updates: Array, shape: Array) -> Array:
    return scatter(np.add, np.zeros(flat(shape), updates.dtype), indices, updates)


def _describe_tensor_scatter(name: str, combine: np.ufunc | None) -> None:
    def infer(node: Node) -> Type:
        data, shape = node.data_inputs(), node.inputs[0].shape
        return moved_type(data, shape) if combine is None else Type(common_dtype(data), shape)

    @primitive(f"tf.TensorScatter{name}", "tensor indices:index updates", infer, moves_data=combine is None)
    def kernel(node: Node, x: Array, indices: Array, updates: Array) -> Array:
        return scatter(combine, x, indices, updates)


_describe_tensor_scatter("Update", None)
_describe_tensor_scatter("Add", np.add)
_describe_tensor_scatter("Sub", np.subtract)
_describe_tensor_scatter("Max", np.maximum)
_describe_tensor_scatter("Min", np.minimum)


def _infer_one_hot(node: Node) -> Type:
    shape, depth = node.inputs[0].shape, known_int(node.inputs[1])
    return moved_type(node.inputs[2:], None if shape is None else with_new_axis(shape, node["axis"], depth))


@primitive("tf.OneHot", "indices:index depth:index on_value off_value", _infer_one_hot, {"axis": -1}, moves_data=True)
def _one_hot(node: Node, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    hot = indices[..., None] == np.arange(depth.item())
    return np.where(np.moveaxis(hot, -1, node["axis"]), on.reshape(()), off.reshape(()))


def _infer_where(node: Node) -> Type:
    (x,) = node.inputs
    return Type("int64", (None if x.const is None else int(np.count_nonzero(x.const)), x.rank))


@primitive("tf.Where", "condition:condition", _infer_where)
def _where(node: Node, condition: Array) -> Array:
    return np.argwhere(condition)


@primitive("tf.MatrixBandPart", "input num_lower:index num_upper:index", infer_rearranged, moves_data=True)
def _matrix_band_part(node: Node, x: Array, lower: Array, upper: Array) -> Array:
    below = np.arange(x.shape[-2])[:, None] - np.arange(x.shape[-1])
    band = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    return np.where(band, x, np.array(zero_of(node.inputs[0], x), x.dtype))
