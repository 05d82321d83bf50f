"""Each list op, on the forms of its lists. A function takes a builder, the node and its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from surgery.ext import Builder, Decline, Node, Type, Value

from ..control.branches import select
from ..simplify.integers import Element, trace
from . import forms
from .forms import Form, Items
from .tensor_arrays import range_limit

Converter = TypeVar("Converter", bound=Callable[..., Form | Sequence[Form]])
CONVERTERS: dict[str, Callable[..., Form | Sequence[Form]]] = {}


def _converts(*names: str) -> Callable[[Converter], Converter]:
    def register(function: Converter) -> Converter:
        CONVERTERS.update({f"tf.{name}": function for name in names})
        return function

    return register


def _declared(node: Node) -> Type:
    shape = node.operand("element_shape")
    return Type(node.get("element_dtype", "unknown"), shape.as_shape() if shape else None)


def _item_read(node: Node) -> Type:
    return (node.inputs[0].type.element or Type()).refine(_declared(node))


def _is_tracked(form: Form) -> bool:
    return isinstance(form, Items) and form.length is None


def _position(form: Form, index: Value, grows: bool = False) -> int | None:
    """The constant place in a tracked list that `index` names."""
    if not isinstance(form, Items) or form.length is not None or index.const is None:
        return None
    position = index.const.item()
    if position < 0 or (position >= len(form.items) and not grows):
        raise Decline(f"it uses item {position} of a list of {len(form.items)}")
    return int(position)


@_converts("TensorListReserve")
def _reserve(b: Builder, node: Node, shape: Value, length: Value) -> Form:
    return forms.blank(length, _declared(node))


@_converts("EmptyTensorList")
def _empty(b: Builder, node: Node, *unused: Value) -> Form:
    return Items((), _declared(node))


@_converts("TensorListFromTensor")
def _from_tensor(b: Builder, node: Node, tensor: Value, shape: Value) -> Form:
    return tensor


@_converts("TensorListLength")
def _length(b: Builder, node: Node, form: Form) -> Value:
    return forms.length_of(b, form)


@_converts("TensorListElementShape")
def _element_shape(b: Builder, node: Node, form: Form) -> Value:
    shape = form.declared.shape if isinstance(form, Items) else form.shape and form.shape[1:]
    return b.const(-1 if shape is None else [-1 if size is None else size for size in shape], node["shape_type"])


@_converts("TensorListGetItem")
def _get_item(b: Builder, node: Node, form: Form, index: Value, shape: Value) -> Value:
    position = _position(form, index)
    if isinstance(form, Items) and position is not None:
        return form.items[position] or forms.unset_item(b, form, _item_read(node))
    return b.op("tf.GatherV2", forms.dense(b, form, _item_read(node)), b.reshape(index, ()), 0)


@_converts("TensorListSetItem")
def _set_item(b: Builder, node: Node, form: Form, index: Value, item: Value) -> Form:
    grows = node["resize_if_index_out_of_bounds"]
    position = _position(form, index, grows)
    if isinstance(form, Items) and position is not None:
        return forms.with_item(form, position, item)
    row = b.op("tf.ExpandDims", item, 0)
    table = forms.dense(b, form, item.type)
    if table.shape and table.shape[0] == 1 and not grows:
        return row
    table = forms.fitted(b, table, row)
    # A list of open length may be empty, and LiteRT checks that the row fits even if the loop never runs.
    if grows or not table.shape or table.shape[0] is None:
        table = forms.extended(b, table, b.op("tf.Add", index, 1))
    return forms.overwritten(b, table, row, index)


@_converts("TensorListPushBack")
def _push_back(b: Builder, node: Node, form: Form, item: Value) -> Form:
    if isinstance(form, Items) and _is_tracked(form):
        return forms.with_item(form, len(form.items), item)
    row = b.op("tf.ExpandDims", item, 0)
    return b.op("tf.ConcatV2", forms.fitted(b, forms.dense(b, form, item.type), row), row, axis=0)


@_converts("TensorListPopBack")
def _pop_back(b: Builder, node: Node, form: Form, shape: Value) -> list[Form]:
    last = b.op("tf.Sub", forms.length_of(b, form), 1)
    return [_resize(b, node, form, last), _get_item(b, node, form, last, shape)]


@_converts("TensorListResize")
def _resize(b: Builder, node: Node, form: Form, size: Value) -> Form:
    if isinstance(form, Items) and _is_tracked(form) and size.const is not None:
        return replace(form, items=(*form.items, *[None] * size.const.item())[: size.const.item()])
    table = forms.extended(b, forms.dense(b, form, node.inputs[0].type.element), size)
    rank = table.static_rank()
    return b.op("tf.Slice", table, [0] * rank, b.vector([size, *[-1] * (rank - 1)]))


@_converts("TensorListStack")
def _stack(b: Builder, node: Node, form: Form, shape: Value) -> Value:
    return forms.dense(b, form, _item_read(node))


@_converts("TensorListGather")
def _gather(b: Builder, node: Node, form: Form, indices: Value, shape: Value) -> Value:
    if isinstance(form, Items) and _is_tracked(form) and indices.const is not None:
        return forms.dense(b, replace(form, items=tuple(form.items[i] for i in indices.const)), _item_read(node))
    table = forms.dense(b, form, _item_read(node))
    return (
        table
        if table.shape and indices.ints() == [*range(table.shape[0] or 0)] != []
        else b.op("tf.GatherV2", table, indices, 0)
    )


@_converts("TensorListScatter", "TensorListScatterV2")
def _scatter(b: Builder, node: Node, tensor: Value, indices: Value, shape: Value, length: Value | None = None) -> Form:
    least = b.const(0) if length is None else b.op("tf.Maximum", length, 0)
    return _scatter_into(b, node, forms.blank(least, _declared(node)), tensor, indices)


@_converts("TensorListScatterIntoExistingList")
def _scatter_into(b: Builder, node: Node, form: Form, tensor: Value, indices: Value) -> Form:
    grows = node.get("grows", True)
    count = indices.shape[0] if indices.shape else None
    in_order = range_limit(indices) is not None or (count is not None and indices.ints() == [*range(count)])
    if in_order and _is_covered(form, tensor, grows):
        return tensor
    if isinstance(form, Items) and _is_tracked(form) and indices.const is not None:
        for row, position in enumerate(indices.const.tolist()):
            form = forms.with_item(form, position, b.op("tf.GatherV2", tensor, row, 0))
        return form
    row_type = tensor.type.with_shape(tensor.shape and tensor.shape[1:])
    table = forms.fitted(b, forms.dense(b, form, row_type), tensor)
    if grows:
        reach = forms.length_of(b, tensor) if in_order else b.op("tf.Add", b.op("tf.Max", indices, [0]), 1)
        table = forms.extended(b, table, reach)
    if in_order:
        return forms.overwritten(b, table, tensor, 0)
    return b.op("tf.TensorScatterUpdate", table, b.op("tf.ExpandDims", indices, 1), tensor)


def _is_covered(form: Form, tensor: Value, grows: bool) -> bool:
    """Whether writing the rows of `tensor` from the start leaves nothing of the list as it was."""
    if not isinstance(form, Items):
        return False
    if form.length is not None:
        return trace(form.length).canonical() == Element(tensor, 0, is_size=True).canonical()
    rows = tensor.shape[0] if tensor.shape else None
    return len(form.items) == rows or (grows and len(form.items) <= (rows or 0))


@_converts("TensorListConcat", "TensorListConcatV2")
def _concat(b: Builder, node: Node, form: Form, *unused: Value) -> list[Value]:
    item = _item_read(node) if isinstance(form, Items) else form.type.with_shape(form.shape and form.shape[1:])
    if isinstance(form, Items) and _is_tracked(form) and form.items:
        parts = forms.filled(b, form, item)
        lengths = b.vector([forms.length_of(b, part) for part in parts])
        return [parts[0] if len(parts) == 1 else b.op("tf.ConcatV2", *parts, axis=0), b.cast(lengths, "int64")]
    if not item.shape or item.shape[0] is None:
        raise Decline("its items may differ in length, so they do not fit one tensor")
    table = forms.dense(b, form, item)
    trailing = b.op("tf.Slice", b.op("tf.Shape", table), [2], [len(item.shape) - 1])
    lengths = b.op("tf.Fill", b.vector([forms.length_of(b, table)]), b.const(item.shape[0], "int64"))
    return [b.op("tf.Reshape", table, b.op("tf.ConcatV2", b.const([-1]), trailing, axis=0)), lengths]


@_converts("TensorListSplit")
def _split(b: Builder, node: Node, tensor: Value, shape: Value, lengths: Value) -> Form:
    sizes = lengths.constant().tolist()
    parts = b.emit("tf.SplitV", tensor, sizes, 0, num_split=len(sizes))
    return Items(tuple(parts), _declared(node))


@_converts("TensorListSelect")
def _select(b: Builder, node: Node, condition: Value, then: Form, otherwise: Form) -> Form:
    item = node.output.type.element
    if isinstance(then, Items) and isinstance(otherwise, Items) and _is_tracked(then) and _is_tracked(otherwise):
        if len(then.items) != len(otherwise.items):
            raise Decline("the list's length depends on the data, and the target has no loops or branches")
        items = [
            first if first is second
            else select(b, condition, first or b.op("tf.ZerosLike", second), second or b.op("tf.ZerosLike", first))
            for first, second in zip(then.items, otherwise.items)
        ]  # fmt: skip
        return replace(then, items=tuple(items))
    chosen = forms.dense(b, then, item)
    return select(b, condition, chosen, forms.fitted(b, forms.dense(b, otherwise, item), chosen))
