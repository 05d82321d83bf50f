"""Segments, partitions, sets and sparse or diagonal tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Array, Node, Type
from .declare import composite, primitive
from .elementwise import divide
from .indexing import check_indices, scatter
from .joining import infer_rearranged
from .reductions import highest, lowest
from .segments import sorted_as_unsorted
from .sizes import common_dtype, flat, given_shape, known_int, moved_type, result_count, same_shape, zero_of
from .traits import SizedByData


def _rows_after(node: Node, rows: int | None) -> Type:
    """The type that has `rows` in place of the data's leading axes, which the second operand's shape covers."""
    data, ids = node.inputs[:2]
    return Type(data.dtype, None if data.shape is None or ids.rank is None else (rows, *data.shape[ids.rank :]))


def _infer_segments(node: Node) -> Type:
    if len(node.inputs) == 3:
        return _rows_after(node, known_int(node.inputs[2]))
    ids = node.inputs[1].const
    return _rows_after(node, None if ids is None else int(ids.max(initial=-1)) + 1)


def _combine_segments(combine: np.ufunc, start: Any, data: Array, ids: Array, count: int) -> Array:
    """Rows with a negative id are left out."""
    kept = ids >= 0
    return scatter(
        combine, np.full((count, *data.shape[ids.ndim :]), start, data.dtype), ids[kept][:, None], data[kept]
    )


def _segment_sizes(data: Array, ids: Array) -> Array:
    if (ids[:1] < 0).any() or (np.diff(ids) < 0).any():
        raise ValueError("segment ids must be sorted and not negative")
    return np.bincount(ids).reshape(-1, *[1] * (data.ndim - 1))


def _describe_sorted(name: str, kernel: Callable[[Node, Array, Array], Array]) -> None:
    operands, sized = "data segment_ids:index", SizedByData()
    composite(f"tf.Segment{name}", operands, infer=_infer_segments, kernel=kernel, traits=[sized])(sorted_as_unsorted)


def _describe_segments(name: str, combine: np.ufunc, start: Callable[[np.dtype[Any]], Any]) -> None:
    @primitive(f"tf.UnsortedSegment{name}", "data segment_ids:index num_segments:index", _infer_segments)
    def unsorted(node: Node, data: Array, ids: Array, count: Array) -> Array:
        finite = np.nan_to_num(np.array(start(data.dtype), data.dtype))
        return _combine_segments(combine, finite, data, ids, count.item())

    def in_order(node: Node, data: Array, ids: Array) -> Array:
        sizes = _segment_sizes(data, ids)
        return np.where(
            sizes > 0, _combine_segments(combine, start(data.dtype), data, ids, len(sizes)), combine.identity or 0
        )

    _describe_sorted(name, in_order)


_describe_segments("Sum", np.add, lambda dtype: 0)
_describe_segments("Prod", np.multiply, lambda dtype: 1)
_describe_segments("Max", np.maximum, lowest)
_describe_segments("Min", np.minimum, highest)


def _segment_mean(node: Node, data: Array, ids: Array) -> Array:
    sizes = _segment_sizes(data, ids)
    return divide(_combine_segments(np.add, 0, data, ids, len(sizes)), np.maximum(sizes, 1).astype(data.dtype))


_describe_sorted("Mean", _segment_mean)


def _infer_partition(node: Node) -> list[Type]:
    ids, count = node.inputs[1].const, result_count(node, "num_partitions")
    return [_rows_after(node, None if ids is None else int((ids == part).sum())) for part in range(count)]


@primitive("tf.DynamicPartition", "data partitions:index", _infer_partition)
def _dynamic_partition(node: Node, data: Array, ids: Array) -> list[Array]:
    count = result_count(node, "num_partitions")
    check_indices(ids, count)
    return [data[ids == part] for part in range(count)]


def _stitched_rows(indices: list[Array]) -> int:
    return max(int(positions.max(initial=-1)) for positions in indices) + 1


def _infer_stitch(node: Node) -> Type:
    indices, data = node.inputs[: len(node.inputs) // 2], node.inputs[len(node.inputs) // 2 :]
    row = same_shape(*[x.shape[i.rank :] for i, x in zip(indices, data) if x.shape is not None and i.rank is not None])
    constants = [value.const for value in indices if value.const is not None]
    rows = _stitched_rows(constants) if len(constants) == len(indices) else None
    return moved_type(data, None if row is None else (rows, *row))


@primitive("tf.DynamicStitch", "*indices_and_data", _infer_stitch)
def _dynamic_stitch(node: Node, *arrays: Array) -> Array:
    indices, data = list(arrays[: len(arrays) // 2]), arrays[len(arrays) // 2 :]
    result = np.zeros((_stitched_rows(indices), *data[0].shape[indices[0].ndim :]), data[0].dtype)
    for positions, rows in zip(indices, data):
        check_indices(positions, len(result))
        result[positions] = rows
    return result


def _infer_list_diff(node: Node) -> list[Type]:
    x, y = (value.const for value in node.inputs)
    shape = (None if x is None or y is None else int((~np.isin(x, y)).sum()),)
    return [Type(common_dtype(node.inputs), shape), Type(node["out_idx"], shape)]


@primitive("tf.ListDiff", "x y", _infer_list_diff, {"out_idx": "int32"})
def _list_diff(node: Node, x: Array, y: Array) -> list[Array]:
    positions = np.flatnonzero(~np.isin(x, y))
    return [x[positions], positions]


def _infer_unique(node: Node) -> list[Type]:
    (x,) = node.inputs
    return [moved_type(x, (None,)), Type(node["out_idx"], x.shape or (None,))]


@primitive("tf.Unique", "x", _infer_unique, {"out_idx": "int32"})
def _unique(node: Node, x: Array) -> list[Array]:
    """In the order in which the elements first appear."""
    _, first, inverse = np.unique(x, return_index=True, return_inverse=True)
    return [x[np.sort(first)], np.argsort(np.argsort(first))[inverse]]


def _infer_sparse_to_dense(node: Node) -> Type:
    return moved_type(node.inputs[2:], given_shape(node.inputs[1]))


@primitive(
    "tf.SparseToDense", "sparse_indices:index output_shape:index sparse_values default_value", _infer_sparse_to_dense,
    moves_data=True,
)  # fmt: skip
def _sparse_to_dense(node: Node, indices: Array, shape: Array, values: Array, default: Array) -> Array:
    return scatter(None, np.broadcast_to(default, flat(shape)), indices.reshape(-1, shape.size), values)


def _infer_matrix_diag(node: Node) -> Type:
    (x,) = node.inputs
    return moved_type(x, None if x.shape is None else (*x.shape, x.shape[-1]))


@primitive("tf.MatrixDiag", "diagonal", _infer_matrix_diag, moves_data=True)
def _matrix_diag(node: Node, x: Array) -> Array:
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], np.array(zero_of(node.inputs[0], x), x.dtype))


@primitive("tf.MatrixSetDiag", "input diagonal", infer_rearranged, moves_data=True)
def _matrix_set_diag(node: Node, x: Array, diagonal: Array) -> Array:
    result, positions = x.copy(), np.arange(min(x.shape[-2:]))
    result[..., positions, positions] = diagonal
    return result
