"""Defines the builtins that are one hub op: the rows of the table, and those whose operands differ a little."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import INTEGERS, Builder, Node, Type, Value, find_spec
from ...ir.traits import SameAs, give_traits
from ...ops.declare import composite
from .describe import computes, moves
from .operands import hybrid_weights, real
from .table import ACTIVATION, COUNTERPARTS, FUSES, HUB_OPS, RESULT_COUNTS, RESULT_TYPES, Counterpart, Kind


def _hub_attrs(row: Counterpart, node: Node) -> dict[str, Any]:
    attrs = {row.renamed.get(option, option): node[option] for option in row.options if option != ACTIVATION}
    if row.hub in RESULT_COUNTS:
        option, attribute = RESULT_COUNTS[row.hub]
        attrs[attribute] = len(node.outputs) or node.get(option)
    if row.hub in RESULT_TYPES and node.outputs:
        attrs[RESULT_TYPES[row.hub]] = node.outputs[-1].dtype
    elif row.hub == "tf.Cast":
        attrs["DstT"] = node["out_data_type"]
    return attrs


def _hub_operands(node: Node, b: Builder) -> list[Any]:
    operands: list[Any] = list(node.inputs)
    if node.op == "tfl.RESHAPE":
        return [operands[0], _new_shape(node)]
    if node.op == "tfl.STRIDED_SLICE" and node.attrs.get("offset"):
        operands[2] = b.op("tf.Add", operands[1], operands[2])
    return operands


def _new_shape(node: Node) -> Any:
    """The second operand counts only if it is a vector. Early converters wrote a scalar's shape as [0]."""
    operand = node.operand(1)
    if operand is not None and operand.rank in (1, None):
        return operand
    sizes = node.attrs.get("new_shape")
    sizes = node.output.static_shape() if sizes is None else tuple(sizes)
    return np.array(() if sizes == (0,) else sizes, np.int32)


def _hub_op(row: Counterpart, node: Node) -> str:
    if node.op == "tfl.DIV" and node.inputs[0].dtype in INTEGERS:
        return "tf.TruncateDiv"
    if node.op in ("tfl.PAD", "tfl.PADV2"):
        return "tf.Pad" if len(node.inputs) == 2 else "tf.PadV2"
    return row.hub


def _is_plain(node: Node) -> bool:
    return not node.is_quantized and node.attrs.get(ACTIVATION, "NONE") == "NONE"


def _reads_stored_values(node: Node) -> bool:
    """Whether the hub op, which knows no result's parameters, gives just the results that the file declares."""
    kept = node.inputs[0].type.quant if node.op in ("tfl.TOPK_V2", "tfl.UNIQUE") else None
    return not node.outputs or node.output.type.quant == kept


def _describe(row: Counterpart) -> None:
    def definition(node: Node, b: Builder) -> list[Value]:
        if node.op == "tfl.BROADCAST_TO" and node.inputs[1].shape == (0,):
            return [node.inputs[0]]  # a converter wrote this for a shape that it could not fold; LiteRT refuses it
        return b.emit(_hub_op(row, node), *_hub_operands(node, b), **_hub_attrs(row, node))

    def inferred(node: Node) -> list[Type]:
        types = [value.type for value in definition(node, Builder())]
        return [type._replace(quant=old.type.quant) for type, old in zip(types, node.outputs)] or types

    if row.kind is Kind.MOVES:
        moves(row.builtin, row.operands, row.options, rescales=row.builtin == "tfl.PACK")(definition)
    elif row.kind is Kind.INSPECTS:
        hub = find_spec(row.hub)
        flags: dict[str, Any] = {"known": hub.known, "elementwise": hub.elementwise} if hub else {}
        composite(row.builtin, row.operands, row.options, infer=inferred, respelling=_reads_stored_values, **flags)(
            definition
        )
    else:
        elementwise = row.kind is Kind.ELEMENTWISE
        computes(row.builtin, row.operands, row.options, respelling=_is_plain, elementwise=elementwise)(definition)


for _row in COUNTERPARTS:
    # Without a description of the hub op, a node is better off with the types that its file declares.
    if find_spec(_row.hub):
        _describe(_row)
for _builtin, _hub in HUB_OPS.items():
    give_traits(_builtin, SameAs(_hub, also="tf.TruncateDiv" if _hub == "tf.RealDiv" else ""))


@moves("tfl.CONCATENATION", "*values", {"axis": 0, **FUSES}, rescales=True)
def _concatenation(node: Node, b: Builder) -> Value:
    return b.op("tf.ConcatV2", *node.inputs, node["axis"])


@moves("tfl.GATHER", "input indices:index", {"axis": 0, "batch_dims": 0})
def _gather(node: Node, b: Builder) -> Value:
    return b.op("tf.GatherV2", *node.inputs, node["axis"], batch_dims=node["batch_dims"])


def _infer_embedding_lookup(node: Node) -> Type:
    rows, table = node.inputs
    shape = None if rows.shape is None or table.shape is None else rows.shape + table.shape[1:]
    return (node.output if node.outputs else table).type.with_shape(shape)


@composite("tfl.EMBEDDING_LOOKUP", "indices:index table", infer=_infer_embedding_lookup)
def _embedding_lookup(node: Node, b: Builder) -> Value:
    rows, table = node.inputs
    if node.is_hybrid:
        table = hybrid_weights(b, table)
    elif node.outputs and table.type.quant != node.output.type.quant:
        raise Decline("its table and its result are quantized differently")
    if table.type.quant and table.type.quant.per_channel:
        table = real(b, table)
    found = b.op("tf.GatherV2", table, rows, 0)
    return real(b, found) if node.is_hybrid else found


@computes("tfl.SOFTMAX", "x", {"beta": 1.0}, respelling=lambda node: _is_plain(node) and node["beta"] == 1)
def _softmax(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.op("tf.Softmax", x if node["beta"] == 1 else b.op("tf.Mul", x, node["beta"]))
