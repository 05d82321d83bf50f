"""What each version of an ONNX op takes, and a node's operands and attributes by their names.

ONNX has moved many settings, such as `axes`, from attributes to operands. An *argument* is either.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...errors import Decline
from ...ir import Builder, Node, Value
from .names import CAPTURES, OPSET, domain_and_type

_UNTYPED = ("none", "unknown", "variant")


class Formal(NamedTuple):
    """An operand or a result. Those that share a type `variable` must have one element type."""

    name: str
    variable: str
    is_optional: bool
    is_variadic: bool
    is_mixed: bool


class Schema(NamedTuple):
    """An op as it has been `since` some opset. `defaults` has every attribute, and `types` every type variable."""

    since: int
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    defaults: Mapping[str, Any]
    types: Mapping[str, frozenset[str]]
    has_function: bool

    def position(self, name: str) -> int | None:
        return next((at for at, formal in enumerate(self.inputs) if formal.name == name), None)

    def takes(self, name: str) -> bool:
        return name in self.defaults or self.position(name) is not None


def _formal(found: Any) -> Formal:
    kind = found.option.name
    return Formal(found.name, found.type_str, kind == "Optional", kind == "Variadic", not found.is_homogeneous)


@cache
def schema_of(op: str, opset: int) -> Schema | None:
    """None if that opset lacks the op, or `onnx` does not know its domain."""
    from .protos import attribute_value, dtype_named
    from .reference import find_schema

    found = find_schema(op, opset)
    if found is None or found.deprecated:
        return None
    inputs, outputs = (tuple(map(_formal, formals)) for formals in (found.inputs, found.outputs))
    allowed: dict[str, Sequence[str]] = {formal.variable: [formal.variable] for formal in (*inputs, *outputs)}
    allowed.update({limit.type_param_str: limit.allowed_type_strs for limit in found.type_constraints})
    types = {variable: frozenset(map(dtype_named, names)) for variable, names in allowed.items()}
    defaults = {
        name: attribute_value(attribute.default_value) if attribute.default_value.name else None
        for name, attribute in found.attributes.items()
    }
    has_function = any(getattr(found, trait) for trait in ("has_function", "has_context_dependent_function"))
    return Schema(found.since_version, inputs, outputs, defaults, types, has_function)


def own_schema(node: Node) -> Schema | None:
    return schema_of(node.op, node.attrs[OPSET]) if OPSET in node.attrs else None


def paired(formals: Sequence[Formal], values: Sequence[Value]) -> list[tuple[Formal, Value]]:
    """Each value with what it stands for."""
    repeated = [formals[-1]] * len(values) if formals and formals[-1].is_variadic else []
    return list(zip([*formals, *repeated], values))


def typed_values(node: Node, schema: Schema, results: bool = True) -> dict[str, list[Value]]:
    """A node's tensors of known type, by their type variable."""
    operands = node.inputs[: len(node.inputs) - node.attrs.get(CAPTURES, 0)]
    found: dict[str, list[Value]] = {}
    for formal, value in [*paired(schema.inputs, operands), *paired(schema.outputs, node.outputs if results else ())]:
        if value.dtype not in _UNTYPED and not formal.is_mixed:
            found.setdefault(formal.variable, []).append(value)
    return found


def argument(node: Node, name: str) -> Any:
    """An attribute, its default or a constant operand, as Python numbers; None if it is left out. May decline."""
    schema = own_schema(node)
    if name in node.attrs or schema is None:
        return node.attrs.get(name)
    position = schema.position(name)
    if position is None:
        return schema.defaults.get(name)
    operand = node.operand(position)
    return None if operand is None else operand.constant().tolist()


def spelt(
    b: Builder, op: str, opset: int, operands: Sequence[Value], arguments: Mapping[str, Any]
) -> tuple[list[Value], dict[str, Any]]:
    """A node's operands and attributes, with each argument where `opset` has it. Declines if it has it nowhere."""
    schema, op_type = schema_of(op, opset), domain_and_type(op)[1]
    if schema is None:
        raise Decline(f"opset {opset} has no {op_type}")
    placed, attrs = dict(enumerate(operands)), dict[str, Any]({OPSET: opset})
    for name, given in arguments.items():
        position = schema.position(name)
        if given is None:
            continue
        if position is not None:
            placed[position] = given if isinstance(given, Value) else _constant(b, schema, position, given, placed)
        elif name in schema.defaults:
            attrs[name] = given.constant().tolist() if isinstance(given, Value) else given
        else:
            raise Decline(f"at opset {opset}, {op_type} has no '{name}'")
    for position, formal in enumerate(schema.inputs[: max(placed, default=0)]):
        if position not in placed or placed[position].is_absent:
            # Resize began with operands that are given empty rather than left out.
            placed[position] = b.absent() if formal.is_optional else b.const(np.zeros(0, np.float32))
    return [placed[position] for position in sorted(placed)], attrs


def _constant(b: Builder, schema: Schema, position: int, numbers: Any, placed: Mapping[int, Value]) -> Value:
    variable = schema.inputs[position].variable
    if position and variable == schema.inputs[0].variable:
        return b.const(numbers, placed[0].dtype)
    return b.const(numbers, "int64" if "int64" in schema.types[variable] else "float32")
