"""TensorFlow 1's TensorArray ops, in all three generations: a mutable resource, ordered by a dummy `flow` value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir import Array, Node, Type, numpy_dtype
from .kernels import check_size
from .ops import Handler, handles

if TYPE_CHECKING:
    from . import Evaluator

_FLOW = np.zeros((), np.float32)


class _TensorArray:
    def __init__(self, node: Node, size: int) -> None:
        if size < 0:
            raise ValueError(f"its size is {size}")
        self.size = size
        self.grows = bool(node.attrs.get("dynamic_size"))
        self.element = Type(node.attrs.get("dtype", "float32"), _shape(node.attrs.get("element_shape")))
        self.items: dict[int, Array] = {}

    def write(self, indices: Iterable[int], items: Iterable[Any]) -> None:
        for index, item in zip(indices, items, strict=True):
            if index < 0 or (index >= self.size and not self.grows):
                raise IndexError(f"index {index} is outside an array of {self.size}")
            self.size = max(self.size, index + 1)
            self.items[index] = np.asarray(item)

    def blank(self, node: Node) -> Array:
        """What an item that was never written reads as."""
        element = self.element.refine(Type(shape=_shape(node.attrs.get("element_shape"))))
        for item in self.items.values():
            element = element.refine(Type.of(item))
            break
        if not element.is_static:
            raise ValueError("it reads an item that was never written, and whose shape is unknown")
        return np.broadcast_to(np.zeros((), numpy_dtype(element.dtype)), element.shape)  # type: ignore[arg-type]

    def read(self, node: Node, index: int) -> Array:
        if not 0 <= index < self.size:
            raise IndexError(f"index {index} is outside an array of {self.size}")
        return self.items[index] if index in self.items else self.blank(node)

    def stack(self, evaluator: Evaluator, node: Node, indices: range | list[int]) -> Array:
        first = self.read(node, indices[0]) if indices else self.blank(node)
        check_size(node, len(indices) * max(first.nbytes, 1), evaluator.limits)
        if not indices:
            return np.zeros((0, *first.shape), first.dtype)
        return np.stack([self.read(node, index) for index in indices])


def _shape(declared: Any) -> tuple[int | None, ...] | None:
    return None if declared is None else tuple(None if size is None or size < 0 else size for size in declared)


def _array_op(verb: str) -> Callable[[Handler], Handler]:
    return handles(*(f"tf.TensorArray{verb}{generation}" for generation in ("", "V2", "V3")))


@_array_op("")
def _create(evaluator: Evaluator, node: Node, size: Array) -> list[Any]:
    return [_TensorArray(node, size.item()), _FLOW]


@_array_op("Write")
def _write(evaluator: Evaluator, node: Node, array: _TensorArray, index: Array, item: Array, flow: Any) -> list[Any]:
    array.write([index.item()], [item])
    return [_FLOW]


@_array_op("Read")
def _read(evaluator: Evaluator, node: Node, array: _TensorArray, index: Array, flow: Any) -> list[Any]:
    return [array.read(node, index.item())]


@_array_op("Scatter")
def _scatter(evaluator: Evaluator, node: Node, array: _TensorArray, at: Array, items: Array, flow: Any) -> list[Any]:
    array.write(at.tolist(), items)
    return [_FLOW]


@_array_op("Unpack")
def _unpack(evaluator: Evaluator, node: Node, array: _TensorArray, items: Array, flow: Any) -> list[Any]:
    array.write(range(len(items)), items)
    return [_FLOW]


@_array_op("Split")
def _split(evaluator: Evaluator, node: Node, array: _TensorArray, rows: Array, lengths: Array, flow: Any) -> list[Any]:
    if lengths.sum() != len(rows):
        raise ValueError(f"the lengths do not add up to {len(rows)}")
    array.write(range(len(lengths)), np.split(rows, np.cumsum(lengths)[:-1]))
    return [_FLOW]


@_array_op("Gather")
def _gather(evaluator: Evaluator, node: Node, array: _TensorArray, indices: Array, flow: Any) -> list[Any]:
    return [array.stack(evaluator, node, indices.tolist())]


@_array_op("Pack")
def _pack(evaluator: Evaluator, node: Node, array: _TensorArray, flow: Any) -> list[Any]:
    return [array.stack(evaluator, node, range(array.size))]


@_array_op("Concat")
def _concat(evaluator: Evaluator, node: Node, array: _TensorArray, flow: Any) -> list[Any]:
    check_size(node, 8 * array.size, evaluator.limits)
    items = [array.read(node, index) for index in range(array.size)]
    return [np.concatenate(items), np.array([len(item) for item in items], np.int64)]


@_array_op("Size")
def _size(evaluator: Evaluator, node: Node, array: _TensorArray, flow: Any) -> list[Any]:
    return [np.array(array.size, np.int32)]


@_array_op("Close")
def _close(evaluator: Evaluator, node: Node, array: _TensorArray) -> list[Any]:
    return []
