"""The hub's one kind of list: TensorFlow's TensorList. A list is a value; every op that changes one returns another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..ir import Array, Node, Shape, Type, Value, dtype_name, numpy_dtype
from .declare import primitive


@dataclass(frozen=True)
class ListValue:
    """A list at run time. An item that was never set is None, and reads as zeros."""

    items: tuple[Array | None, ...]
    dtype: str
    element_shape: Shape | None

    def read(self, indices: Iterable[int], hint: Array | None = None) -> list[Array]:
        items = [self.items[self._checked(index)] for index in indices]
        if all(item is not None for item in items):
            return items  # type: ignore[return-value]
        zeros = np.zeros(self.item_shape(hint), numpy_dtype(self.dtype))
        return [zeros if item is None else item for item in items]

    def stack(self, indices: Iterable[int], hint: Array | None = None) -> Array:
        items = self.read(indices, hint)
        return np.stack(items) if items else np.zeros((0, *self.item_shape(hint)), numpy_dtype(self.dtype))

    def written(self, indices: Iterable[int], values: Iterable[Array], grow: bool = False) -> ListValue:
        items = list(self.items)
        for index, value in zip(indices, values, strict=True):
            if grow and index >= 0:
                items += [None] * (index + 1 - len(items))
            else:
                self._checked(index)
            items[index] = np.asarray(value)
        return replace(self, items=tuple(items))

    def item_shape(self, hint: Array | None) -> tuple[int, ...]:
        known = Type(self.dtype, self.element_shape).refine(Type(self.dtype, _shape_from(hint)))
        known = known.refine(next((Type.of(item) for item in self.items if item is not None), known))
        if not known.is_static:
            raise ValueError("the shape of the list's items is unknown")
        return known.shape  # type: ignore[return-value]

    def _checked(self, index: int) -> int:
        if not 0 <= index < len(self.items):
            raise IndexError(f"item {index} of a list of {len(self.items)}")
        return int(index)


def _shape_from(sizes: Array | None) -> Shape | None:
    return None if sizes is None or sizes.ndim == 0 else tuple(None if size < 0 else int(size) for size in sizes)


def list_length(value: Value) -> int | None:
    return value.shape[0] if value.dtype == "list" and value.shape else None


def item_type(node: Node) -> Type:
    """The type of the items that a node reads from its list."""
    shape = node.operand("element_shape")
    declared = Type(node.get("element_dtype", "unknown"), shape.as_shape() if shape else None)
    element = node.inputs[0].type.element
    return element.refine(declared) if element else declared


def _list(length: int | None, element: Type | None) -> Type:
    return Type("list", (length,), None, element)


def _scalar(value: Value) -> int | None:
    known = value.ints()
    return known[0] if known else None


def _leading(value: Value) -> int | None:
    return value.shape[0] if value.shape else None


def _row(tensor: Value) -> Type:
    return tensor.type.with_shape(None if tensor.shape is None else tensor.shape[1:])


def _joined(items: Value, item: Type) -> Type:
    if items.dtype != "list":
        return item.with_shape(None)  # a list from outside may hold anything
    return items.type.element.widen(item) if items.type.element else item


def _stacked(node: Node, length: int | None) -> Type:
    item = item_type(node)
    return item.with_shape(None if item.shape is None else (length, *item.shape))


def _blank(node: Node, length: int, element_shape: Array) -> ListValue:
    return ListValue((None,) * length, node["element_dtype"], _shape_from(element_shape))


@primitive(
    "tf.TensorListReserve", "element_shape:index num_elements:index", lambda n: _list(_scalar(n.inputs[1]), None)
)
def _reserve(node: Node, element_shape: Array, length: Array) -> ListValue:
    return _blank(node, int(length.reshape(())), element_shape)


@primitive("tf.EmptyTensorList", "element_shape:index max_num_elements:index", lambda node: _list(0, None))
def _empty(node: Node, element_shape: Array, most: Array) -> ListValue:
    return _blank(node, 0, element_shape)


def _infer_from_tensor(node: Node) -> Type:
    return _list(_leading(node.inputs[0]), _row(node.inputs[0]))


@primitive("tf.TensorListFromTensor", "tensor element_shape:index", _infer_from_tensor)
def _from_tensor(node: Node, tensor: Array, element_shape: Array) -> ListValue:
    return ListValue(tuple(np.asarray(row) for row in tensor), dtype_name(tensor), tensor.shape[1:])


@primitive("tf.TensorListGetItem", "input_handle index:index element_shape:index", item_type)
def _get_item(node: Node, items: ListValue, index: Array, element_shape: Array) -> Array:
    return items.read([index.item()], element_shape)[0]


def _infer_set_item(node: Node) -> Type:
    items, index, item = node.inputs
    length, position = list_length(items), _scalar(index)
    if node["resize_if_index_out_of_bounds"]:
        length = None if length is None or position is None else max(length, position + 1)
    return _list(length, _joined(items, item.type))


@primitive(
    "tf.TensorListSetItem", "input_handle index:index item", _infer_set_item, {"resize_if_index_out_of_bounds": False}
)
def _set_item(node: Node, items: ListValue, index: Array, item: Array) -> ListValue:
    return items.written([index.item()], [item], node["resize_if_index_out_of_bounds"])


def _infer_push_back(node: Node) -> Type:
    length = list_length(node.inputs[0])
    return _list(None if length is None else length + 1, _joined(node.inputs[0], node.inputs[1].type))


@primitive("tf.TensorListPushBack", "input_handle tensor", _infer_push_back)
def _push_back(node: Node, items: ListValue, item: Array) -> ListValue:
    return replace(items, items=(*items.items, item))


def _infer_pop_back(node: Node) -> list[Type]:
    length = list_length(node.inputs[0])
    return [_list(length - 1 if length else None, node.inputs[0].type.element), item_type(node)]


@primitive("tf.TensorListPopBack", "input_handle element_shape:index", _infer_pop_back)
def _pop_back(node: Node, items: ListValue, element_shape: Array) -> list[ListValue | Array]:
    return [replace(items, items=items.items[:-1]), *items.read([len(items.items) - 1], element_shape)]


def _infer_stack(node: Node) -> Type:
    return _stacked(node, node["num_elements"] if node["num_elements"] >= 0 else list_length(node.inputs[0]))


@primitive("tf.TensorListStack", "input_handle element_shape:index", _infer_stack, {"num_elements": -1})
def _stack(node: Node, items: ListValue, element_shape: Array) -> Array:
    return items.stack(range(len(items.items)), element_shape)


@primitive(
    "tf.TensorListGather",
    "input_handle indices:index element_shape:index",
    lambda node: _stacked(node, _leading(node.inputs[1])),
)
def _gather(node: Node, items: ListValue, indices: Array, element_shape: Array) -> Array:
    return items.stack(indices.tolist(), element_shape)


@primitive("tf.TensorListLength", "input_handle", lambda node: Type("int32", ()))
def _length(node: Node, items: ListValue) -> Array:
    return np.array(len(items.items), np.int32)


def _infer_element_shape(node: Node) -> Type:
    return Type(node["shape_type"], None)


@primitive("tf.TensorListElementShape", "input_handle", _infer_element_shape, {"shape_type": "int32"})
def _element_shape(node: Node, items: ListValue) -> Array:
    shape = items.element_shape
    return np.array(-1 if shape is None else [-1 if size is None else size for size in shape])


@primitive(
    "tf.TensorListResize", "input_handle size:index", lambda n: _list(_scalar(n.inputs[1]), n.inputs[0].type.element)
)
def _resize(node: Node, items: ListValue, size: Array) -> ListValue:
    return replace(items, items=(*items.items, *[None] * size.item())[: size.item()])


def _reach(indices: Value, least: int | None) -> int | None:
    """The length of a list of at least `least` items once it has been written at `indices`."""
    if least is None or indices.const is None:
        return None
    return max(least, int(indices.const.max(initial=-1)) + 1)


def _infer_scatter(node: Node) -> Type:
    least = _scalar(node.inputs[3]) if len(node.inputs) > 3 else 0
    return _list(_reach(node.inputs[1], least), _row(node.inputs[0]))


@primitive("tf.TensorListScatter", "tensor indices:index element_shape:index", _infer_scatter)
@primitive("tf.TensorListScatterV2", "tensor indices:index element_shape:index num_elements:index", _infer_scatter)
def _scatter(node: Node, tensor: Array, indices: Array, element_shape: Array, length: Array | None = None) -> ListValue:
    blank = ListValue((None,) * (0 if length is None else length.item()), dtype_name(tensor), tensor.shape[1:])
    return blank.written(indices.tolist(), tensor, grow=True)


def _infer_scatter_into(node: Node) -> Type:
    items, tensor, indices = node.inputs
    length = _reach(indices, list_length(items)) if node["grows"] else list_length(items)
    return _list(length, _joined(items, _row(tensor)))


# `grows` is ours: it is false for what was a TensorArray of fixed size, whose length then stays known.
@primitive(
    "tf.TensorListScatterIntoExistingList", "input_handle tensor indices:index", _infer_scatter_into, {"grows": True}
)
def _scatter_into(node: Node, items: ListValue, tensor: Array, indices: Array) -> ListValue:
    return items.written(indices.tolist(), tensor, grow=True)


def _infer_concat(node: Node) -> list[Type]:
    item, length = item_type(node), list_length(node.inputs[0])
    rows = item.shape[0] if item.shape else None
    total = None if rows is None or length is None else rows * length
    return [item.with_shape((total, *item.shape[1:]) if item.shape else None), Type("int64", (length,))]


@primitive("tf.TensorListConcat", "input_handle", _infer_concat)
@primitive("tf.TensorListConcatV2", "input_handle element_shape:index leading_dims:index", _infer_concat)
def _concat(node: Node, items: ListValue, element_shape: Array | None = None, *unused: Array) -> list[Array]:
    parts = items.read(range(len(items.items)), element_shape)
    if not parts:
        trailing = (_shape_from(element_shape) or items.element_shape or (0,))[1:]
        return [np.zeros((0, *trailing), numpy_dtype(items.dtype)), np.zeros(0, np.int64)]
    return [np.concatenate(parts), np.array([len(part) for part in parts], np.int64)]


def _infer_split(node: Node) -> Type:
    tensor, _, lengths = node.inputs
    sizes = set(lengths.ints() or [None])
    rows = sizes.pop() if len(sizes) == 1 else None
    return _list(_leading(lengths), tensor.type.with_shape((rows, *tensor.shape[1:]) if tensor.shape else None))


@primitive("tf.TensorListSplit", "tensor element_shape:index lengths:index", _infer_split)
def _split(node: Node, tensor: Array, element_shape: Array, lengths: Array) -> ListValue:
    parts: Sequence[Array] = np.split(tensor, np.cumsum(lengths)[:-1]) if lengths.size else []
    return ListValue(tuple(parts), dtype_name(tensor), (None, *tensor.shape[1:]))


# Ours too: what unrolling makes of a list in a step that may not run. It never reaches a file.
@primitive(
    "tf.TensorListSelect", "condition:condition then otherwise", lambda n: n.inputs[1].type.widen(n.inputs[2].type)
)
def _select(node: Node, condition: Array, then: ListValue, otherwise: ListValue) -> ListValue:
    return then if condition.item() else otherwise
