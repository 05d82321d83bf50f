"""Slice and StridedSlice, and the one reading of StridedSlice's masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir import Array, Node, Type
from ..ir.traits import ByNode
from .declare import primitive
from .sizes import Size, flat, index_into, moved_type, same_size
from .traits import Slicing

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")

# One entry of a NumPy index: a run of an axis, one position that drops the axis, or None for a new axis.
Subscript = slice | int | None


def strided_index(node: Node) -> list[Subscript]:
    """A StridedSlice as a NumPy index that names every axis. Declines unless the rank and the bounds are known."""
    x, *bounds = node.inputs
    return _subscripts(node, x.static_rank(), *[flat(value.constant()) for value in bounds])


def _position(index: int, size: int) -> int:
    if not -size <= index < size:
        raise ValueError(f"index {index} is out of range for size {size}")
    return index % size


def _subscripts(node: Node, rank: int, begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any]) -> list[Any]:
    from_start, to_end, ellipsis, new_axis, shrink = (node[mask] for mask in MASKS)
    index: list[Any] = []
    gaps = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipsis & bit:
            gaps.append(len(index))
        elif new_axis & bit:
            index.append(None)
        elif shrink & bit:
            index.append(start)
        else:
            index.append(slice(None if from_start & bit else start, None if to_end & bit else stop, step))
    unnamed = rank - len(index) + index.count(None)
    if unnamed < 0 or len(gaps) > 1:
        raise ValueError(f"the slice does not fit rank {rank}")
    gap = gaps[0] if gaps else len(index)
    return index[:gap] + [slice(None, None, 1)] * unnamed + index[gap:]


def _infer_strided_slice(node: Node) -> Type:
    x, bounds = node.inputs[0], [value.ints() for value in node.inputs[1:]]
    count = same_size(*[len(ints) for ints in bounds if ints is not None])
    if x.shape is None or count is None:
        return moved_type(x, None)
    marked = [[... if bound is None else bound for bound in ints or [None] * count] for ints in bounds]
    sizes = iter(x.shape)
    shape: list[Size] = []
    for subscript in _subscripts(node, len(x.shape), *marked):
        size = 1 if subscript is None else next(sizes)
        if subscript is None:
            shape.append(1)
        elif isinstance(subscript, slice):
            unknown = size is None or ... in (subscript.start, subscript.stop, subscript.step)
            shape.append(None if unknown else len(range(size or 0)[subscript]))
        elif subscript is not ... and size is not None:
            _position(subscript, size)
    return moved_type(x, shape)


@primitive(
    "tf.StridedSlice", "input begin:index end:index strides:index", _infer_strided_slice, dict.fromkeys(MASKS, 0),
    traits=[ByNode(Slicing, lambda node: Slicing(strided_index(node)))], moves_data=True,
)  # fmt: skip
def _strided_slice(node: Node, x: Array, *bounds: Array) -> Array:
    return index_into(x, _subscripts(node, x.ndim, *map(flat, bounds)))


def _slice_size(size: Size, start: Size, length: Size) -> Size:
    if length == -1:
        length = None if size is None or start is None else size - start
    if min(start or 0, length or 0) < 0 or (size is not None and (start or 0) + (length or 0) > size):
        raise ValueError(f"a slice of {length} from {start} does not fit size {size}")
    return length


def _infer_slice(node: Node) -> Type:
    x = node.inputs[0]
    columns = [x.shape, node.inputs[1].ints(), node.inputs[2].ints()]
    rank = same_size(*[len(column) for column in columns if column is not None])
    if rank is None:
        return moved_type(x, None)
    return moved_type(x, list(map(_slice_size, *[column or [None] * rank for column in columns])))


@primitive("tf.Slice", "input begin:index size:index", _infer_slice, moves_data=True)
def _slice(node: Node, x: Array, begin: Array, size: Array) -> Array:
    runs = zip(x.shape, flat(begin), flat(size), strict=True)
    return index_into(
        x, [slice(start, start + (_slice_size(whole, start, count) or 0)) for whole, start, count in runs]
    )


def _infer_dynamic_update_slice(node: Node) -> Type:
    x, update, _ = node.inputs
    same_size(x.rank, update.rank)
    return moved_type([x, update], x.shape)


@primitive("tf.XlaDynamicUpdateSlice", "input update indices:index", _infer_dynamic_update_slice, moves_data=True)
def _dynamic_update_slice(node: Node, x: Array, update: Array, indices: Array) -> Array:
    """A start is moved as far as it takes for the update to fit."""
    runs = zip(flat(indices), x.shape, update.shape, strict=True)
    starts = [max(0, min(start, whole - length)) for start, whole, length in runs]
    result = x.copy()
    result[tuple(slice(start, start + length) for start, length in zip(starts, update.shape))] = update
    return result
