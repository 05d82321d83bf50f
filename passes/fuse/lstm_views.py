"""Builds a tensor from given elements of others, with as few and as plain ops as will do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from surgery.ext import Array, Builder, Value


def assembled(b: Builder, tensors: Sequence[Value], owners: Array, positions: Array) -> Value:
    """The tensor whose every element is the one at `positions`, counted flat, of `tensors[owners]`."""
    if owners.min() == owners.max():
        return picked(b, tensors[owners.flat[0]], positions)
    changes = {
        axis: np.flatnonzero(np.diff(np.moveaxis(owners, axis, 0).reshape(size, -1), axis=0).any(1)) + 1
        for axis, size in enumerate(owners.shape)
    }
    axis = min((axis for axis, cuts in changes.items() if len(cuts)), key=lambda axis: len(changes[axis]))
    parts = zip(np.split(owners, changes[axis], axis), np.split(positions, changes[axis], axis))
    return b.op("tf.ConcatV2", *[assembled(b, tensors, *part) for part in parts], axis)


def picked(b: Builder, x: Value, positions: Array) -> Value:
    """x -> Reshape -> StridedSlice -> ReverseV2 -> Transpose -> Reshape, less what is not needed; else a GatherV2."""
    size, flat = x.type.size or 0, positions.reshape(-1)
    if is_in_order(flat, size):
        return b.reshape(x, positions.shape)
    for shape in (x.static_shape(), *_shapes_by_stride(flat, size)):
        if (view := _view(b, x, shape, flat)) is not None:
            return b.reshape(view, positions.shape)
    return b.reshape(b.op("tf.GatherV2", b.reshape(x, [size]), flat.astype(np.int32), 0), positions.shape)


def is_in_order(positions: Array, size: int) -> bool:
    return np.array_equal(positions.reshape(-1), np.arange(size))


def _shapes_by_stride(flat: Array, size: int) -> Iterator[tuple[int, ...]]:
    """A shape with an axis for each stride at which the positions advance, if there is one."""
    strides = {1, size}
    while len(flat) > 1:
        steps = np.diff(flat)
        strides.add(abs(int(steps[0])) or 1)
        flat = flat[:: int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else len(flat)]
    pairs = list(pairwise(sorted(strides, reverse=True)))
    if all(outer % inner == 0 for outer, inner in pairs):
        yield tuple(outer // inner for outer, inner in pairs)


def _view(b: Builder, x: Value, shape: tuple[int, ...], flat: Array) -> Value | None:
    """The elements as a slice of `x` in that shape, with axes reversed and reordered; None if they are not that."""
    coordinates = np.unravel_index(flat, shape)
    taken = [np.unique(along) for along in coordinates]
    slices = [slice(int(at[0]), int(at[-1]) + 1, int(at[1] - at[0]) if len(at) > 1 else 1) for at in taken]
    backward = [axis for axis, along in enumerate(coordinates) if along[0] != taken[axis][0]]
    # The later a coordinate first changes, the further out its axis is. An axis of size 1 stays where it is.
    moving = [axis for axis, at in enumerate(taken) if len(at) > 1]
    by_pace = iter(sorted(moving, key=lambda axis: -int(np.argmax(coordinates[axis] != coordinates[axis][0]))))
    order = [next(by_pace) if axis in moving else axis for axis in range(len(shape))]
    part = np.arange(np.prod(shape)).reshape(shape)[tuple(slices)]
    if not np.array_equal(np.flip(part, tuple(backward)).transpose(order).reshape(-1), flat):
        return None
    x = b.reshape(x, shape)
    if part.shape != shape:
        x = b.op("tf.StridedSlice", x, *zip(*[(s.start, s.stop, s.step) for s in slices]))
    for axis in backward:
        x = b.op("tf.ReverseV2", x, [axis])
    return b.transpose(x, order)
