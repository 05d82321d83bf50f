"""The table of lowerings, and the builder that they get."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....ir import Builder, Node, Type, Value
from ..schemas import schema_of, spelt


class OnnxBuilder(Builder):
    """Adds to what `outer` has built."""

    def __init__(self, outer: Builder, opset: int) -> None:
        super().__init__(outer.growth)
        self.nodes, self.opset = outer.nodes, opset

    def offers(self, op_type: str, argument: str = "") -> bool:
        """Whether the opset has an op, and if one is named, that operand or attribute of it."""
        schema = schema_of(f"onnx.{op_type}", self.opset)
        return schema is not None and (not argument or schema.takes(argument))

    def node(self, op_type: str, operands: Sequence[Value], types: Sequence[Type], **arguments: Any) -> Node:
        """An ONNX node with results of these `types`. Each argument becomes an attribute or an operand, by its name."""
        inputs, attrs = spelt(self, f"onnx.{op_type}", self.opset, operands, arguments)
        return self._stage(Node(f"onnx.{op_type}", inputs, types, attrs))

    def onnx(self, op_type: str, type: Type, /, *operands: Value, **arguments: Any) -> Value:
        """The result of an ONNX node that has just one."""
        return self.node(op_type, operands, [type], **arguments).output

    def wide(self, x: Value) -> Value:
        """Sizes or positions as int64, in which ONNX wants them."""
        return self.cast(x, "int64")


Lowering = Callable[[Node, OnnxBuilder], Value | Sequence[Value] | None]
LOWERINGS: dict[str, Lowering] = {}
_COUNTERPARTS: dict[str, str] = {}


def lowers(ops: str, to: str = "") -> Callable[[Lowering], Lowering]:
    """Enter a lowering of some hub ops. `to` is the ONNX op that does their job, if there is one such op."""

    def enter(lowering: Lowering) -> Lowering:
        for op in (name if "." in name or name.islower() else f"tf.{name}" for name in ops.split()):
            LOWERINGS[op], _COUNTERPARTS[op] = lowering, to and f"onnx.{to}"
        return lowering

    return enter


def lowered_to(op: str) -> str | None:
    """The ONNX op that does a hub op's job, if there is one."""
    return _COUNTERPARTS.get(op) or None
