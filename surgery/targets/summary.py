"""What a target accepts, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .definition import OpLimits
from .op_names import attribute_names, display_name
from .target import Target

_BOUNDS = {
    "min_rank": "rank >= {}",
    "max_rank": "rank <= {}",
    "max_inputs": "inputs <= {}",
    "max_version": "version <= {}",
}


def accepted_ops(target: Target) -> list[tuple[str, str, str]]:
    """One row for each op: its name, the types of its data (empty for any), and its other limits."""
    rows = []
    for op in filter(target.has, target.definition.ops):
        layers = list(target.limits(op))
        types = _common([layer["types"] for layer in layers if "types" in layer])
        rows.append((display_name(op, target.format), " ".join(types), "; ".join(dict.fromkeys(_notes(op, layers)))))
    return sorted(rows)


def _common(lists: Sequence[Sequence[str]]) -> list[str]:
    """The types that every list has. "int8" covers "qint8"."""
    shared = [t for own in lists for t in own if all(t in other or t.removeprefix("q") in other for other in lists)]
    return list(dict.fromkeys(shared))


def _notes(op: str, layers: Sequence[OpLimits]) -> Iterator[str]:
    for key, text in _BOUNDS.items():
        if bounds := [layer[key] for layer in layers if key in layer]:
            yield text.format(max(bounds) if key.startswith("min") else min(bounds))
    if results := _common([layer["result_types"] for layer in layers if "result_types" in layer]):
        yield "result " + " ".join(results)
    known = attribute_names(op)
    for layer in layers:
        yield from (f"operand {at} {' '.join(types)}" for at, types in layer.get("operand_types", {}).items())
        yield from (f"operand {at} constant" for at in layer.get("constant", ()))
        for name, values in layer.get("attributes", {}).items():
            if known is None or name in known:
                yield f"{name} {'|'.join(map(_spelt, values))}"
        yield from layer.get("checks", ())


def _spelt(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
