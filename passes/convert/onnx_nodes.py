"""Building ONNX nodes in a graph that is already legal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from surgery.ext import Context, Decline, Node, RuleBuilder, Type, Value, onnx


def writes_onnx(context: Context) -> bool:
    return isinstance(context.target, onnx.OnnxTarget)


def is_lowered(node: Node) -> bool:
    """Whether an ONNX node is our own doing. Those of the user's file are left as they are."""
    return node.origin is None and onnx.OPSET in node.attrs


def built(b: RuleBuilder, op_type: str, type: Type, /, *operands: Value, **arguments: Any) -> Value:
    """The result of a new node. Each argument becomes an attribute or an operand, as the opset has it."""
    op = f"onnx.{op_type}"
    inputs, attrs = onnx.spelt(b, op, b.target.opset_for(b.context.model) or 0, operands, arguments)
    b.nodes.append(Node(op, inputs, [type], attrs))
    return b.nodes[-1].output


def changed(b: RuleBuilder, node: Node, operands: Sequence[Value], types: Sequence[Type], **arguments: Any) -> Node:
    """A node like another, but for its operands, its results and some arguments."""
    inputs, attrs = onnx.spelt(b, node.op, node[onnx.OPSET], operands, arguments)
    b.nodes.append(Node(node.op, inputs, types, {**node.attrs, **attrs}))
    return b.nodes[-1]


def known(node: Node, name: str) -> Any:
    """An attribute or a constant operand; None if it is left out or computed at run time."""
    try:
        return onnx.argument(node, name)
    except Decline:
        return None


def if_legal(b: RuleBuilder, result: Value) -> Value | None:
    """`result`, if the target takes every node that was built."""
    return None if any(node.inputs and b.target.objection(node) for node in b.nodes) else result
