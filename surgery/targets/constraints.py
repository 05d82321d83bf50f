"""Turns one op's limits into tests of a node. Each test gives the end of a sentence about the op, or None."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..formats.tflite.versions import kernel_operand, needed_version, written_version
from ..ir import Node, Value
from .checks import CHECKS, Check
from .definition import OpLimits

_OPAQUE = ("unknown", "none")


def _is_among(value: Value, types: Sequence[str]) -> bool:
    dtype, _, quant, _ = value.type
    return dtype in types or dtype in _OPAQUE or (quant is not None and "q" + dtype in types)


def _type_refusal(value: Value, types: Sequence[str], role: str) -> str:
    given = f"unquantized {value.dtype}" if "q" + value.dtype in types else value.dtype
    taken = ", ".join(name.replace("q", "quantized ") for name in types)
    return f"{role} {taken}, not {given}"


def _data(node: Node) -> Value | None:
    if node.op.startswith("tfl."):
        return kernel_operand(node)
    return next(iter(node.data_inputs() or node.outputs), None)


def _types(types: Sequence[str]) -> Check:
    def test(node: Node) -> str | None:
        data = _data(node)
        return None if data is None or _is_among(data, types) else _type_refusal(data, types, "takes")

    return test


def _result_types(types: Sequence[str]) -> Check:
    def test(node: Node) -> str | None:
        fits = not node.outputs or _is_among(node.output, types)
        return None if fits else _type_refusal(node.output, types, "gives")

    return test


def _operand_types(by_position: Mapping[int, Sequence[str]]) -> Check:
    def test(node: Node) -> str | None:
        for position, types in by_position.items():
            if position < len(node.inputs) and not _is_among(node.inputs[position], types):
                return _type_refusal(node.inputs[position], types, f"takes its {_operand_name(node, position)} as")
        return None

    return test


def _operand_name(node: Node, position: int) -> str:
    role = node.spec.roles(len(node.inputs))[position].name if node.spec else ""
    return role or f"operand {position}"


def _min_rank(least: int) -> Check:
    def test(node: Node) -> str | None:
        data = _data(node)
        if data is None or data.rank is None or data.rank >= least:
            return None
        return f"needs a rank of at least {least}, not {data.rank}"

    return test


def _max_rank(most: int) -> Check:
    def test(node: Node) -> str | None:
        for value in (*node.inputs, *node.outputs):
            if (shape := value.type.shape) and len(shape) > most:
                return f"takes a rank of at most {most}, not {len(shape)}"
        return None

    return test


def _max_version(most: int) -> Check:
    def test(node: Node) -> str | None:
        version = needed_version(node)
        if node.origin is not None:
            version = max(written_version(node), version)  # converters sometimes declare too little
        return f"goes up to version {most}, and this one has version {version}" if version > most else None

    return test


def _max_inputs(most: int) -> Check:
    return lambda node: f"takes at most {most} inputs, not {len(node.inputs)}" if len(node.inputs) > most else None


def _constant(positions: Sequence[int]) -> Check:
    def test(node: Node) -> str | None:
        for position in positions:
            if position < len(node.inputs) and node.inputs[position].node.op not in ("const", "none"):
                return f"needs a constant for its {_operand_name(node, position)}"
        return None

    return test


def _attributes(allowed: Mapping[str, Sequence[Any]]) -> Check:
    def test(node: Node) -> str | None:
        for name, values in allowed.items():
            value = node.attrs.get(name)
            if value is not None and (list(value) if isinstance(value, tuple) else value) not in values:
                return f"does not support {name} = {value}"
        return None

    return test


_TESTS: dict[str, Callable[[Any], Check]] = {
    "types": _types,
    "result_types": _result_types,
    "operand_types": _operand_types,
    "max_rank": _max_rank,
    "min_rank": _min_rank,
    "max_inputs": _max_inputs,
    "constant": _constant,
    "attributes": _attributes,
}


def tests_for(limits: OpLimits) -> Iterator[tuple[str, Check]]:
    """Each test with its cause: a key of the limits, or the name of a check. The version says least, so it is last."""
    yield from ((key, make(limits[key])) for key, make in _TESTS.items() if limits.get(key) not in (None, {}))
    yield from ((name, CHECKS[name]) for name in limits.get("checks", ()))
    if "max_version" in limits:
        yield "max_version", _max_version(limits["max_version"])
