"""Describing an ONNX op. Its types come from `onnx`, and from its definition where that knows more."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ...errors import Decline
from ...ir import UNKNOWN, Array, Builder, Node, OpSpec, Type, Value
from ...ir.inference import MALFORMED
from ...ir.opspec import Rewrite, parse_operands, register
from ...ops.declare import expand
from .reference import reference_types, reference_values, require_computable

_SHAPE_VECTOR = 64  # integer results up to this size are followed element by element

DEFINED: set[str] = set()


def define(
    op_type: str, operands: str, /, *, own_types: bool = False, converts: bool = False, **defaults: Any
) -> Callable[[Rewrite], Rewrite]:
    """Describe `onnx.<op_type>` by the decorated definition in hub ops.

    An operand that older opsets gave as an attribute has that attribute's name, so `node[name]` finds either.
    `own_types` is for ops whose sizes `onnx` works out differently from the runtimes.
    An op that `converts` to or from quantized values also takes 4-bit types. Runtimes recognise a quantized layer by
    those around it, so they are neither folded nor merged.
    """

    def describe(function: Rewrite) -> Rewrite:
        def definition(node: Node, b: Builder) -> Any:
            require_computable(() if converts else node.inputs)
            return function(node, b)

        def infer(node: Node) -> list[Type]:
            return _infer(node, own_types)

        name = f"onnx.{op_type}"
        register(
            OpSpec(
                name, parse_operands(operands), defaults, infer, _evaluate, definition, known=_known, pure=not converts
            )
        )
        DEFINED.add(name)
        return function

    return describe


def _defined_results(node: Node) -> list[Value]:
    try:
        return expand(node, Builder())
    except (Decline, *MALFORMED):
        return []


def _infer(node: Node, own_types: bool) -> list[Type]:
    types = reference_types(node)
    is_vague = any(type.shape is None for type in types) or any(value.partial for value in node.inputs)
    if own_types or (is_vague and not all(type.is_static for type in types)):
        for position, value in zip(range(len(types)), _defined_results(node)):
            types[position] = value.type.refine(types[position])
    return [UNKNOWN if type.dtype == "unknown" else type for type in types]


def _known(node: Node) -> list[list[int | None] | None]:
    """The elements of results that are sizes, so that shape arithmetic folds while some sizes are unknown."""
    if not node.outputs or node.output.dtype not in ("int32", "int64") or node.output.rank not in (0, 1):
        return []
    if not 0 < (node.output.type.size or 0) <= _SHAPE_VECTOR:
        return []
    return [new.ints() if new.type == old.type else None for old, new in zip(node.outputs, _defined_results(node))]


def _evaluate(node: Node, *arrays: Array | None) -> list[Array]:
    b = Builder(growth=sys.maxsize)
    operands = [
        b.absent() if array is None else b.const(array, value.dtype) for value, array in zip(node.inputs, arrays)
    ]
    try:
        return [value.constant() for value in expand(node.clone(operands), b)]
    except Decline:
        return reference_values(node, arrays)
