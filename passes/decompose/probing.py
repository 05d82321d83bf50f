"""Asks the target about a node that is not in the graph, to choose among repairs before making one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from surgery.ext import Builder, Node, Target, Value

Form = Callable[[Node, Builder], Value | Sequence[Value] | None]


def accepts(target: Target, node: Node) -> bool:
    return target.objection(node) is None


def rebuilt(b: Builder, node: Node, inputs: Sequence[Value], **changed: Any) -> list[Value]:
    """A node's op again, with the same result types, and other operands or options."""
    return b.like(node, node.op, *inputs, **{**node.attrs, **changed})


def with_operand(node: Node, position: int, value: Value) -> list[Value]:
    """A node's operands with one replaced, or added at the end."""
    return [*node.inputs[:position], value, *node.inputs[position + 1 :]]
