"""Rows that are put into a tensor and taken out again, as an unrolled loop does, go straight to their reader."""

from __future__ import annotations

from surgery.ext import Node, RuleBuilder, Value

from .algebra import simplify

_UPDATE = "tf.XlaDynamicUpdateSlice"


def _written_row(node: Node) -> int | None:
    """The row that a node overwrites, if it is an update of one whole row at a constant position."""
    if node.op != _UPDATE:
        return None
    table, update, start = node.inputs
    if start.const is None or not table.type.is_static or not table.shape:
        return None
    row = int(start.const.flat[0])
    return row if update.shape == (1, *table.shape[1:]) and 0 <= row < table.static_shape()[0] else None


@simplify(_UPDATE, quantized=True)
def join_updates(node: Node, b: RuleBuilder) -> Value | None:
    """A chain of updates at constant rows is one concatenation.

    zeros -> Update(a, row 0) -> Update(b, row 1)   =>   Concat(a, b)
    """
    if _written_row(node) is None or any(_continues(user, slot) for user, slot in node.output.uses):
        return None
    rows: dict[int, Value] = {}
    table = node.output
    while (row := _written_row(table.node)) is not None:
        rows.setdefault(row, table.node.inputs[1])
        table = table.node.inputs[0]
    length, *rest = table.static_shape()
    parts, done = [], 0
    for row in [*sorted(rows), length]:
        if row > done:
            parts.append(b.op("tf.Slice", table, [done] + [0] * len(rest), [row - done, *rest]))
        parts += [rows[row]] if row < length else []
        done = row + 1
    return parts[0] if len(parts) == 1 else b.op("tf.ConcatV2", *parts, axis=0)


def _continues(user: Node, slot: int) -> bool:
    # The user's types may not have been inferred again yet, so only its position is asked for.
    return user.op == _UPDATE and slot == 0 and user.inputs[2].const is not None and _written_row(user) is not None


def _row_of(table: Value, row: int, b: RuleBuilder) -> Value | None:
    """One row of a tensor without its leading axis, if the tensor was put together from rows."""
    while (written := _written_row(table.node)) not in (None, row):
        table = table.node.inputs[0]
    node = table.node
    if node.op == "tf.Pack" and node["axis"] == 0:
        return node.inputs[row]
    if written == row:
        return _without_leading_axis(node.inputs[1], b)
    if node.op == "tf.ConcatV2" and node.get("axis") == 0:
        for part in node.inputs[:-1]:
            if not part.shape or part.shape[0] is None:
                return None
            if row < part.shape[0]:
                return _without_leading_axis(part, b) if part.shape[0] == 1 else None
            row -= part.shape[0]
    return None


def _without_leading_axis(row: Value, b: RuleBuilder) -> Value | None:
    if row.node.op == "tf.ExpandDims" and row.node.inputs[1].ints() == [0]:
        return row.node.inputs[0]
    return b.reshape(row, row.static_shape()[1:]) if row.type.is_static else None


def _read_row(node: Node) -> int | None:
    """The row that a node takes from its operand, dropping the axis, if that is all it does."""
    table = node.inputs[0]
    if not table.shape or table.shape[0] is None or any(value.const is None for value in node.inputs[1:]):
        return None
    if node.op == "tf.GatherV2":
        row = node["indices"] if node.inputs[1].rank == 0 and node["axis"] == 0 and not node["batch_dims"] else -1
    else:
        begin, end, strides = (value.constant().tolist() for value in node.inputs[1:])
        if node["shrink_axis_mask"] != 1 or node["ellipsis_mask"] or node["new_axis_mask"] or set(strides) != {1}:
            return None
        for axis in range(1, len(begin)):
            size = table.shape[axis]
            from_start = node["begin_mask"] >> axis & 1 or begin[axis] == 0
            if not (from_start and (node["end_mask"] >> axis & 1 or (size is not None and end[axis] >= size))):
                return None
        row = begin[0] + (table.shape[0] if begin[0] < 0 else 0)
    return row if 0 <= row < table.shape[0] else None


@simplify("tf.GatherV2", "tf.StridedSlice", quantized=True)
def forward_row(node: Node, b: RuleBuilder) -> Value | None:
    """Pack(a, b, c) -> Gather(1)   =>   b"""
    if node.inputs[0].node.op not in ("tf.Pack", "tf.ConcatV2", _UPDATE):
        return None
    row = _read_row(node)
    return None if row is None else _row_of(node.inputs[0], row, b)


@simplify("tf.Unpack", quantized=True)
def unpack_what_was_packed(node: Node, b: RuleBuilder) -> tuple[Value, ...] | None:
    packed = node.inputs[0].node
    return packed.inputs if packed.op == "tf.Pack" and packed["axis"] == node["axis"] else None
