"""Other forms for those that OpenCV's ONNX importer misreads, such as a vector, which it holds as a column."""

from __future__ import annotations

from surgery.ext import INPUT, Node, RuleBuilder, Type, Value, onnx, rule

from ..convert.onnx_layouts import ELEMENTWISE
from ..convert.onnx_nodes import built, writes_onnx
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


@rule("as-matrix-or-image", "onnx.Gather", priority=Tier.PREPARATION)
def gather_from_three_axes(node: Node, b: RuleBuilder) -> Value | None:
    x, indices = node.inputs
    if x.rank != 2 or not writes_onnx(b.context):
        return None
    taller, shape = b.reshape(x, (1, *x.static_shape())), (1, *node.output.static_shape())
    picked = built(b, "Gather", Type(x.dtype, shape), taller, indices, axis=node["axis"] % 2 + 1)
    return b.reshape(picked, node.output.static_shape())


@rule("decompose", "onnx.Add", priority=Tier.OTHER_OPERANDS)
def subtract_the_opposite(node: Node, b: RuleBuilder) -> Value | None:
    x, bias = sorted(node.inputs, key=lambda value: value.const is not None)
    is_bias = x.node.op == "onnx.MatMul" and bias.const is not None and x.dtype == "float32"
    return b.op("tf.Sub", x, b.op("tf.Neg", bias)) if is_bias else None


@rule("decompose", "onnx.Concat", priority=Tier.OTHER_OPERANDS)
def join_copies(node: Node, b: RuleBuilder) -> Value | None:
    """The larger of a tensor and itself is a copy that no importer drops."""
    if not writes_onnx(b.context) or not any(x.node.op == INPUT for x in node.inputs):
        return None
    twin = node.clone([built(b, "Max", x.type, x, x) if x.node.op == INPUT else x for x in node.inputs])
    b.nodes.append(twin)
    return None if b.target.objection(twin) else twin.output
