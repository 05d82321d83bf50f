"""Traits: facts that an op declares about itself, so that no pass keeps a list of op names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .opspec import load_dialect

Trait = TypeVar("Trait")


class ByNode(NamedTuple):
    """A trait of class `kind` that depends on a node's attributes. `find(node)` gives it, or None."""

    kind: type
    find: Callable[[Any], object]


class SameAs(NamedTuple):
    """The op does the job of the hub op `op`, and on other element types perhaps of `also`.

    `is_written`: the hub op is written as this one for a target that has it. `is_older`: it predates the hub op.
    """

    op: str
    also: str = ""
    is_written: bool = True
    is_older: bool = False


_TRAITS: dict[str, dict[type, Any]] = {}
_SPELLINGS: dict[str, list[str]] = {}


def give_traits(op: str, *traits: object) -> None:
    for trait in traits:
        _TRAITS.setdefault(op, {})[trait.kind if isinstance(trait, ByNode) else type(trait)] = trait
        if isinstance(trait, SameAs) and trait.is_written:
            for hub in filter(None, (trait.op, trait.also)):
                _SPELLINGS.setdefault(hub, []).append(op)


def find_trait(op: str, kind: type[Trait], node: object = None) -> Trait | None:
    load_dialect(op.rpartition(".")[0])
    trait = _TRAITS.get(op, {}).get(kind)
    return trait.find(node) if isinstance(trait, ByNode) else trait  # type: ignore[return-value]


def ops_with(kind: type, dialect: str) -> list[str]:
    """The ops of one prefix, such as "tfl", that have a trait."""
    load_dialect(dialect)
    return [op for op, traits in list(_TRAITS.items()) if kind in traits and op.startswith(f"{dialect}.")]


def spellings_of(hub_op: str, dialect: str) -> list[str]:
    """The ops of one prefix that a hub op may be written as."""
    load_dialect(dialect)
    return [op for op in _SPELLINGS.get(hub_op, ()) if op.startswith(f"{dialect}.")]
