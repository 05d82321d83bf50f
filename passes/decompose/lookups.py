"""A lookup in constant keys, by the cheapest search that the target can express."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from surgery.ext import (
    INTEGERS,
    Array,
    Decline,
    Effect,
    Node,
    Phase,
    RuleBuilder,
    Term,
    Type,
    Value,
    evaluate,
    product,
    rule,
)

from ..order import Tier
from .element_types import EXACT_IN_FLOAT
from .views import gather, reshape, shape_of

_NAME, _OP = "freeze-tables", "nn.Lookup"
_SPARSEST = 8  # keys that span more than this many times their number are searched for, not used as positions
_FEW_KEYS = 32
_HALF = 1 << 16


@rule(_NAME, _OP, phase=Phase.SIMPLIFY)
def look_up_before_widening(node: Node, b: RuleBuilder) -> Value | None:
    """Turn a lookup table that is only read into constants and a search.

    TensorFlow's tables mostly want int64, which small targets lack, so a cast to it is dropped.
    """
    wanted, keys, rows = node.inputs
    narrow = wanted.node.inputs[0] if wanted.node.op == "tf.Cast" else wanted
    if wanted.dtype != "int64" or narrow.dtype not in INTEGERS or not np.can_cast(narrow.dtype, "int32"):
        return None
    fits = keys.constant() == keys.constant().astype(np.int32)
    if not fits.any():
        return None
    kept = keys.constant()[fits].astype(np.int32), rows.constant()[np.append(fits, True)]
    return b.op(_OP, b.cast(narrow, "int32"), *kept)


@rule(_NAME, "tf.Cast", "tf.GatherV2", phase=Phase.SIMPLIFY)
def look_up_the_result(node: Node, b: RuleBuilder) -> Value | None:
    """Lookup -> int64 -> Gather of an embedding   =>   Lookup of the embedding's rows"""
    found, *others = node.inputs[1::-1] if node.op == "tf.GatherV2" else node.inputs
    if found.node.op != _OP or found.sole_user is not node or found.node.inputs[2].rank != 1:
        return None
    wanted, keys, rows = found.node.inputs
    for table in others:  # the new rows take its place, and must not outweigh it
        if table.const is None or table.sole_user is not node or node.get("axis") != 0 or node["batch_dims"]:
            return None
        if len(rows.constant()) > len(table.const) + 1:
            return None
    results = evaluate(node, [rows.const if value is found else value.const for value in node.inputs])
    return b.op(_OP, wanted, keys, b.const(results[0], node.output.dtype)) if results else None


@rule(_NAME, _OP)
def look_up_by_position(node: Node, b: RuleBuilder) -> Value | None:
    wanted, keys, rows = node.inputs[0], node.inputs[1].constant(), node.inputs[2].constant()
    if wanted.dtype == "string":
        return None
    low, high, count = int(keys[0]) - 1, int(keys[-1]) + 1, len(keys)
    if high - low > _SPARSEST * count + 2 or _are_large(keys):  # a target may clip in float
        return None
    places = b.full([high - low + 1], count, "int32")
    places[keys - low] = np.arange(count)
    inside = (Term(b, wanted).clip(low, high).cast("int32") - low).value
    if rows[0:1].nbytes * len(places) <= rows.nbytes + places.nbytes:
        return gather(b, b.const(rows[places]), 0, inside)
    return gather(b, node.inputs[2], 0, gather(b, b.const(places), 0, inside))


@rule(_NAME, _OP)
def look_up_in_hash_table(node: Node, b: RuleBuilder) -> Value | None:
    """TFLite's own table takes strings to numbers. It is filled in the first run, and ignores any later import."""
    wanted, keys, rows = node.inputs
    count = len(keys.constant())
    if wanted.dtype != "string" or count <= _FEW_KEYS or not b.has("tfl.HASHTABLE_FIND"):
        return None
    number = zlib.crc32(repr(keys.constant().tolist()).encode()) >> 1
    options: dict[str, Any] = {"table_id": number, "key_dtype": "string", "value_dtype": "int64"}
    (table,) = b.emit("tfl.HASHTABLE", types=[Type("resource", (1,))], **options)
    b.emit("tfl.HASHTABLE_IMPORT", table, keys, b.arange(count, "int64"), types=[], effect=Effect.WRITES)
    return gather(b, rows, 0, b.op("tfl.HASHTABLE_FIND", table, wanted, b.const([count], "int64"), effect=Effect.READS))


@rule(_NAME, _OP)
def look_up_by_builtin(node: Node, b: RuleBuilder) -> Value | None:
    """The only way for early NNAPI. The builtin gives zeros for a missing key, so the default is added to those."""
    wanted, keys, rows = node.inputs[0], node.inputs[1], node.inputs[2].constant()
    if wanted.dtype != "int32" or rows.dtype != np.float32 or not b.has("tfl.HASHTABLE_LOOKUP"):
        return None
    if not np.isfinite(rows[-1]).all():
        raise Decline("its default is not finite")
    listed, matrix = reshape(b, wanted, [product(shape_of(wanted))]), rows.reshape(len(rows), -1)
    if listed is not wanted and _are_large(keys.constant()):
        _require_integers(b, "tfl.RESHAPE", wanted, b.const([-1]))
    found = Term(b, b.op("tfl.HASHTABLE_LOOKUP", listed, keys, matrix[:-1]))
    if matrix[-1].any():
        hits = Term(b, b.op("tfl.HASHTABLE_LOOKUP", listed, keys, np.ones((len(rows) - 1, 1), np.float32)))
        found += hits * -matrix[-1] + matrix[-1]
    return reshape(b, found.value, shape_of(node.output))


@rule(_NAME, _OP, priority=Tier.SECOND_CHOICE)
def look_up_by_halving(node: Node, b: RuleBuilder) -> Value | None:
    """A binary search for the last key that is not greater. Its first step leaves a power of two to choose from."""
    wanted, keys, rows = node.inputs
    count = len(keys.constant())
    if wanted.dtype == "string" or count <= _FEW_KEYS:
        return None
    compare = _comparing(b, wanted, keys.constant())

    def holds(op: str, at: Term) -> Term:
        return compare(op, lambda column: gather(b, b.const(column), 0, at.cast("int32").value), False)

    steps = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    first = count - steps[0]
    at = holds("GreaterEqual", Term(b, b.const(float(first)))) * first
    for step in steps[1:]:
        at += holds("GreaterEqual", at + step) * step
    return gather(b, rows, 0, (holds("Equal", at) * (at - count) + count).cast("int32").value)


@rule(_NAME, _OP, priority=Tier.THIRD_CHOICE)
def look_up_by_comparing(node: Node, b: RuleBuilder) -> Value:
    wanted, keys, rows = node.inputs[0], node.inputs[1].constant(), node.inputs[2].constant()
    hits = _comparing(b, wanted, keys)("Equal", b.const, True)
    from_end = b.op("tf.Max", (hits * (len(keys) - b.arange(len(keys)))).value, [-1])
    return gather(b, b.const(rows[::-1]), 0, b.cast(from_end, "int32"))


def _comparing(b: RuleBuilder, wanted: Value, keys: Array) -> Callable[[str, Callable[[Array], Value], bool], Term]:
    """A function that gives float ones where an op holds between `wanted` and the keys that `pick` takes of a column.

    Small targets do most things only in float, which holds 24 bits. So large int32 keys are compared in two halves.
    """
    own, has_halves = Term(b, wanted), wanted.dtype == "int32" and _are_large(keys)
    if has_halves:
        for op in ("tfl.MUL", "tfl.ADD"):
            _require_integers(b, op, wanted, b.const(1))
        whole = (own.cast("float32") * (1 / _HALF)).op("Minimum", _HALF // 2 - 1).cast("int32")
        high, own = whole.cast("float32"), own + whole * -_HALF
        high_keys, keys = (keys // _HALF).astype(np.float32), keys % _HALF
    if wanted.dtype == "int32":
        own, keys = own.cast("float32"), keys.astype(np.float32)

    def compare(op: str, pick: Callable[[Array], Value], with_each: bool) -> Term:
        def shaped(term: Term) -> Term:
            return Term(b, b.op("tf.ExpandDims", term.value, -1)) if with_each else term

        left = shaped(own) + (shaped(high) - pick(high_keys)) * _HALF if has_halves else shaped(own)
        return left.op(op, pick(keys)).cast("float32")

    return compare


def _are_large(keys: Array) -> bool:
    return max(-int(keys[0]), int(keys[-1])) >= EXACT_IN_FLOAT - 1


def _require_integers(b: RuleBuilder, op: str, x: Value, other: Value) -> None:
    if b.target.dialect == "tfl" and b.target.objection(Node(op, [x, other], [x.type])):
        raise Decline(f"its keys need more than 24 bits, and {b.target.name} has no {op[4:]} of int32")
