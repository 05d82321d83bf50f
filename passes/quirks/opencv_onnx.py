"""OpenCV's ONNX importer holds a vector as a column, and so misreads any op that lines one up with other data."""

from __future__ import annotations

from surgery.ext import Node, RuleBuilder, Value, onnx, rule

from ..convert.onnx_layouts import ELEMENTWISE
from ..order import Tier

_ALONG_AN_AXIS = ("onnx.ArgMax", "onnx.ArgMin", "onnx.Concat", "onnx.LogSoftmax", "onnx.Softmax", "onnx.Split")


@rule("as-matrix-or-image", *sorted(ELEMENTWISE), "onnx.Mean", "onnx.Sum", *_ALONG_AN_AXIS, priority=Tier.PREPARATION)
def with_leading_axes(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give every operand the result's rank, or two axes if that is more."""
    rank, data = max(node.output.static_rank(), 2), node.inputs[: 1 if node.op == "onnx.Split" else None]
    added = rank - node.output.static_rank()

    def raised(value: Value) -> tuple[int, ...]:
        return (1,) * (added if node.op in _ALONG_AN_AXIS else rank - value.static_rank()) + value.static_shape()

    twin = node.clone(
        [b.reshape(x, raised(x)) if x in data and (x.rank or x.const is None) else x for x in node.inputs]
    )
    if node.op in _ALONG_AN_AXIS:
        twin.attrs["axis"] = onnx.argument(node, "axis") % node.inputs[0].static_rank() + added
    for value in twin.outputs:
        value.type, value.name, value.origin, value.partial = value.type.with_shape(raised(value)), "", None, None
    if b.target.objection(twin):
        return None
    b.nodes.append(twin)
    return [b.reshape(new, old.static_shape()) for new, old in zip(twin.outputs, node.outputs)]
