"""The two ways to describe an op: with a kernel of its own, or by a definition in other ops."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import Decline
from ..ir import Array, Builder, Graph, Node, Type, Value, as_values, build_graph
from ..ir.opspec import Infer, Kernel, Known, OpSpec, Rewrite, parse_operands, register
from ..ir.traits import give_traits


def primitive(
    name: str,
    operands: str,
    infer: Infer,
    defaults: Mapping[str, Any] | None = None,
    known: Known | None = None,
    traits: Sequence[object] = (),
    **flags: bool,
) -> Callable[[Kernel], Kernel]:
    """Describe an op by the decorated NumPy kernel, `kernel(node, *arrays)`. `infer(node)` gives its results' types.

    `operands` names them, as in "input axis:index". `defaults` are those of its attributes. `flags` are `OpSpec`'s.
    """

    def describe(kernel: Kernel) -> Kernel:
        register(OpSpec(name, parse_operands(operands), defaults or {}, infer, kernel, None, known=known, **flags))
        give_traits(name, *traits)
        return kernel

    return describe


def composite(
    name: str,
    operands: str,
    defaults: Mapping[str, Any] | None = None,
    *,
    infer: Infer | None = None,
    kernel: Kernel | None = None,
    respelling: Callable[[Node], bool] | bool = False,
    known: Known | None = None,
    traits: Sequence[object] = (),
    **flags: bool,
) -> Callable[[Rewrite], Rewrite]:
    """Describe an op by the decorated `definition(node, builder)` in other ops.

    Its types, its values in verification and its repair all follow from that. The arguments are as for `primitive`.
    """

    def describe(definition: Rewrite) -> Rewrite:
        infer_it, run_it = infer or _infer_by_definition, kernel or _run_definition
        roles = parse_operands(operands)
        register(OpSpec(name, roles, defaults or {}, infer_it, run_it, definition, respelling, known=known, **flags))
        give_traits(name, *traits)
        return definition

    return describe


def impure(names: str, operands: str, infer: Infer) -> None:
    """Describe ops that have types but no kernel, since their operands do not decide their results."""
    for name in names.split():
        register(OpSpec(f"tf.{name}", parse_operands(operands), infer=infer, pure=False))


def expand(node: Node, b: Builder) -> list[Value]:
    """Build a composite node's definition."""
    spec = node.spec
    results = spec.definition(node, b) if spec and spec.definition else None
    if results is None:
        raise Decline(f"this form of {node.op} has no definition in other ops")
    return as_values(results)


def definition_graph(
    node: Node, types: Sequence[Type], rewrite: Callable[[Node, Builder], list[Value]] = expand
) -> Graph:
    """What `rewrite` builds for a node, as a graph with one input per operand. Constant operands stay constant."""

    def body(b: Builder, *inputs: Value) -> list[Value]:
        fixed = [value.const is not None or value.is_absent for value in node.inputs]
        operands = [b.copy(old.node, ())[0] if keep else new for old, new, keep in zip(node.inputs, inputs, fixed)]
        return rewrite(node.clone(operands), b)

    return build_graph(types, body)


def _infer_by_definition(node: Node) -> list[Type]:
    return [value.type for value in expand(node, Builder())]


def _run_definition(node: Node, *arrays: Array | None) -> list[Array]:
    b = Builder(growth=sys.maxsize)
    operands = [
        b.absent() if array is None else b.const(array, None if value.dtype == "unknown" else value.type)
        for value, array in zip(node.inputs, arrays)
    ]
    return [value.constant() for value in expand(node.clone(operands), b)]
