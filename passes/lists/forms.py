"""The two forms that a list takes while it is made dense, and what can be done to each."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from surgery.ext import Builder, Decline, Reason, Type, Value, numpy_dtype

_LONGEST_TRACKED = 100_000


@dataclass(frozen=True)
class Items:
    """A list whose items are each known as a value, or as never set. It costs no node at all.

    If `length` is given it is computed at run time, and nothing has been set.
    """

    items: tuple[Value | None, ...]
    declared: Type
    length: Value | None = None


# The other form is a tensor with one row per item. Until an item has been written, it has size 1 on each axis whose
# size is only known at run time; a write broadcasts it to the item's shape.
Form = Items | Value


def blank(length: Value, declared: Type) -> Items:
    count = length.const.item() if length.const is not None else None
    if count is not None and count <= _LONGEST_TRACKED:
        return Items((None,) * count, declared)
    return Items((), declared, length)


def zeros(b: Builder, leading: list[int | Value], item: Type) -> Value:
    if item.shape is None:
        raise Decline(Reason.unsized("the rank of the list's items is unknown"))
    sizes = b.vector([*leading, *(1 if size is None else size for size in item.shape)])
    return b.op("tf.Fill", sizes, b.const(np.zeros((), numpy_dtype(item.dtype))))


def unset_item(b: Builder, form: Items, item: Type) -> Value:
    """The zeros that an item reads as if it was never set."""
    item = item.refine(form.declared)
    sibling = next((value for value in form.items if value is not None), None)
    if item.is_static or sibling is None:
        if not item.is_static:
            raise Decline(Reason.unsized("it reads an item that was never set and whose shape is unknown"))
        return zeros(b, [], item)
    return b.op("tf.ZerosLike", sibling)


def filled(b: Builder, form: Items, item: Type) -> list[Value]:
    unset = unset_item(b, form, item) if None in form.items else None
    return [value or unset for value in form.items]  # type: ignore[misc]


def dense(b: Builder, form: Form, item: Type | None) -> Value:
    """A list as one tensor. `item` is what is known of the items that it will hold."""
    if isinstance(form, Value):
        return form
    item = item or form.declared
    if all(value is None for value in form.items):
        return zeros(b, [form.length or len(form.items)], item.refine(form.declared))
    return b.op("tf.Pack", *filled(b, form, item), axis=0)


def length_of(b: Builder, form: Form) -> Value:
    if isinstance(form, Items):
        return b.const(len(form.items)) if form.length is None else b.reshape(form.length, ())
    if form.shape and form.shape[0] is not None:
        return b.const(form.shape[0])
    return b.op("tf.StridedSlice", b.op("tf.Shape", form), [0], [1], [1], shrink_axis_mask=1)


def with_item(form: Items, position: int, value: Value) -> Items:
    items = [*form.items, *[None] * (position + 1 - len(form.items))]
    items[position] = value
    return replace(form, items=tuple(items))


def fitted(b: Builder, table: Value, rows: Value) -> Value:
    """`table`, with rows of the same shape as those of `rows`."""
    if rows.shape is not None and None not in rows.shape[1:] and table.shape and table.shape[1:] == rows.shape[1:]:
        return table
    row_shape = b.op("tf.Slice", b.op("tf.Shape", rows), [1], [rows.static_rank() - 1])
    return b.op("tf.BroadcastTo", table, b.op("tf.ConcatV2", b.vector([length_of(b, table)]), row_shape, axis=0))


def extended(b: Builder, table: Value, length: Value) -> Value:
    """`table`, with rows of zeros added until it has at least `length`."""
    missing = b.op("tf.Maximum", b.op("tf.Sub", b.reshape(length, ()), length_of(b, table)), 0)
    rank = table.static_rank()
    return b.op("tf.Pad", table, b.reshape(b.vector([0, missing, *[0] * (2 * rank - 2)]), [rank, 2]))


def overwritten(b: Builder, table: Value, rows: Value, start: Value | int) -> Value:
    """`table`, with `rows` written from row `start` on."""
    first = b.const(start) if isinstance(start, int) else b.reshape(b.cast(start, "int32"), ())
    corner = b.op("tf.Pack", first, *[0] * (rows.static_rank() - 1), axis=0)
    return b.op("tf.XlaDynamicUpdateSlice", table, rows, corner)
