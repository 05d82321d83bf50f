"""What each TensorFlow op takes and gives, from signatures.tsv, which tools/generate_signatures.py writes.

A row holds an op's name, inputs, outputs and traits, then one attribute a column:

    Split   split_dim:int32 value:T   output:num_split*T      num_split:int   T:type

An argument's type is a dtype or an attribute, after the attribute that counts it, if any. An attribute may end in
`=` and its default as JSON; `?` before its name says that old releases do not know it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...limits import Limits
from .attributes import decode_value
from .dtypes import dtype_of

TABLE = Path(__file__).with_name("signatures.tsv")
_MOST_RESULTS = 1 << 16


class Argument(NamedTuple):
    name: str
    type: str  # a dtype, or the attribute that holds one or a list of them
    counter: str = ""  # the attribute that says how many tensors it stands for


class OpSignature(NamedTuple):
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    kinds: Mapping[str, str]  # of each attribute, such as "list(int)"
    defaults: Mapping[str, Any]
    recent: frozenset[str] = frozenset()  # attributes that an old runtime refuses even at their default
    stateful: bool = False
    removed_in: int | None = None  # the first GraphDef version that may not use the op

    def dtypes(self, argument: Argument, attrs: Mapping[str, Any]) -> list[str]:
        """The dtype of each tensor that an argument stands for. Raises ValueError for senseless attributes."""
        kind = self.kinds.get(argument.type)
        dtype = attrs.get(argument.type, "unknown") if kind else argument.type
        dtypes = dtype if kind == "list(type)" else [dtype]
        if not isinstance(dtypes, list) or not all(isinstance(item, str) for item in dtypes):
            raise ValueError(f"its attribute '{argument.type}' is missing or not a {kind}")
        count = attrs.get(argument.counter) if argument.counter else 1
        if not isinstance(count, int) or not 0 <= count <= _MOST_RESULTS:
            raise ValueError(f"its attribute '{argument.counter}' is missing or not a count")
        return dtypes * count

    def result_dtypes(self, attrs: Mapping[str, Any]) -> list[str]:
        return [dtype for argument in self.outputs for dtype in self.dtypes(argument, attrs)]

    def is_run(self, argument: Argument) -> bool:
        """Whether an argument stands for any number of tensors."""
        return bool(argument.counter) or self.kinds.get(argument.type) == "list(type)"


def from_op_def(op: Any) -> OpSignature:
    """The signature that an OpDef message describes."""

    def arguments(described: Any) -> tuple[Argument, ...]:
        return tuple(
            Argument(item.name, item.type_attr or item.type_list_attr or dtype_of(item.type), item.number_attr)
            for item in described
        )

    plain = [
        attr
        for attr in op.attr
        if attr.HasField("default_value") and attr.type not in ("tensor", "list(tensor)", "func")
    ]
    return OpSignature(
        arguments(op.input_arg),
        arguments(op.output_arg),
        {attr.name: attr.type for attr in op.attr},
        {attr.name: decode_value(attr.default_value, Limits()) for attr in plain},
        stateful=op.is_stateful,
        removed_in=op.deprecation.version if op.HasField("deprecation") else None,
    )


@cache
def _rows() -> dict[str, str]:
    return dict(line.split("\t", 1) for line in TABLE.read_text("utf-8").splitlines() if not line.startswith("#"))


@cache
def op_signature(op: str) -> OpSignature | None:
    """The signature of an op, named without `tf.`; None if TensorFlow has no such op."""
    if op not in _rows():
        return None
    inputs, outputs, traits, *attributes = _rows()[op].split("\t")
    kinds, defaults, recent = {}, {}, set()
    for attribute in attributes:
        declaration, _, default = attribute.partition("=")
        name, kind = declaration.lstrip("?").split(":")
        kinds[name] = kind
        if default:
            defaults[name] = json.loads(default)
            if kind == "shape" and defaults[name] is not None:
                defaults[name] = tuple(defaults[name])
        if attribute.startswith("?"):
            recent.add(name)
    removed_in = next((int(word[1:]) for word in traits.split() if word.startswith("<")), None)
    return OpSignature(
        _arguments(inputs), _arguments(outputs), kinds, defaults, frozenset(recent), "stateful" in traits, removed_in
    )


def _arguments(column: str) -> tuple[Argument, ...]:
    pairs = (word.split(":") for word in column.split())
    return tuple(Argument(name, type.rpartition("*")[2], type.rpartition("*")[0]) for name, type in pairs)


def is_stateful(op: str) -> bool:
    """Whether TensorFlow marks an op, named without `tf.`, as one that may not be folded or merged."""
    signature = op_signature(op)
    return signature is not None and signature.stateful
