"""What describes an op, and where descriptions are looked up. The ops themselves are in `surgery.ops`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from ..plugins import OP_MODULES
from .types import Type

if TYPE_CHECKING:
    from .builder import Builder
    from .node import Node, Value

Infer = Callable[["Node"], Type | Sequence[Type]]
Kernel = Callable[..., Any]
Known = Callable[["Node"], Sequence[Sequence[int | None] | None]]
Rewrite = Callable[["Node", "Builder"], "Value | Sequence[Value] | None"]


@dataclass(frozen=True)
class Operand:
    name: str
    index: bool = False  # an axis, shape, size or position rather than data; literals become int32
    condition: bool = False  # selects among the data; literals become bool
    variadic: bool = False


@cache
def parse_operands(text: str) -> tuple[Operand, ...]:
    """Read `"*values axis:index"`: `*` marks a run of operands, `:index` and `:condition` those that are not data."""
    operands = []
    for word in text.split():
        name, _, role = word.lstrip("*").partition(":")
        operands.append(Operand(name, role == "index", role == "condition", word.startswith("*")))
    return tuple(operands)


@dataclass
class OpSpec:
    """One op. `kernel(node, *arrays)` returns an array, or a list of them for several results.

    `definition` builds the op from hub ops; it supplies whichever of `infer` and `kernel` is missing.
    `respelling` says that the definition is the same op under its hub name, so passes should see that instead.
    """

    name: str
    operands: tuple[Operand, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    infer: Infer | None = None
    kernel: Kernel | None = None
    definition: Rewrite | None = None
    respelling: Callable[[Node], bool] | bool = False
    moves_data: bool = False  # copies elements without reading them, so quantization passes through
    elementwise: bool = False  # each result element depends on the same position of the broadcast operands
    pure: bool = True  # equal operands give equal results, so it may be folded and merged
    known: Known | None = None  # for an op that reads shapes: each result's elements, None where unknown

    @cached_property
    def required(self) -> int:
        """The number of operands, not counting a run, which may be empty."""
        return sum(not operand.variadic for operand in self.operands)

    @cached_property
    def names(self) -> frozenset[str]:
        """Those of its operands, and of the attributes that have defaults."""
        return frozenset([*self.defaults, *(operand.name for operand in self.operands)])

    def roles(self, count: int) -> list[Operand]:
        """The operand that each of `count` inputs stands for."""
        if count == len(self.operands):
            return list(self.operands)
        roles: list[Operand] = []
        for operand in self.operands:
            roles += [operand] * (count - len(self.operands) + 1 if operand.variadic else 1)
        return (roles + [Operand("")] * count)[:count]


_SPECS: dict[str, OpSpec] = {}
_loaded: set[str] = set()


def register(spec: OpSpec) -> OpSpec:
    if spec.name in _SPECS:
        raise ValueError(f"the op {spec.name} is described twice")
    _SPECS[spec.name] = spec
    return spec


def load_dialect(dialect: str) -> None:
    """Python's import lock makes a second thread wait here until the first has registered every op."""
    if dialect not in _loaded and dialect in OP_MODULES:
        importlib.import_module(OP_MODULES[dialect])
        package, _, module = OP_MODULES[dialect].rpartition(".")
        if hasattr(sys.modules[package], module):  # not so while this call comes from within that import
            _loaded.add(dialect)


def find_spec(op: str) -> OpSpec | None:
    spec = _SPECS.get(op)
    if spec is None and op not in ("const", "input", "none"):
        load_dialect(op.partition(".")[0] if "." in op else "")
        spec = _SPECS.get(op)
    return spec


def specs(dialect: str) -> Iterator[OpSpec]:
    load_dialect(dialect)
    return (spec for name, spec in list(_SPECS.items()) if name.rpartition(".")[0] == dialect)
