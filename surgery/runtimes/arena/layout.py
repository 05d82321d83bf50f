"""A .tflite file as TFLite Micro's allocator sees it: numbered tensors, and operators in their stored order.

The plan depends on those numbers and on operators that only the writer adds, so a `Model` would not do.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...formats.tflite.decoder import Decoder
from ...formats.tflite.schema import Table, builtin_names, defaults, options_table
from ...ir import numpy_dtype

_CALLED = {
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "CALL_ONCE": ("init_subgraph_index",),
}
_ITEM_SIZES = {"resource": 4, "variant": 0, "string": 1, "bfloat16": 2, "float8_e4m3fn": 1, "float8_e5m2": 1}
_OFFLINE_PLAN, _OFFLINE_HEADER = "OfflineMemoryAllocation", 3


@dataclass(eq=False, slots=True)
class Tensor:
    """`scales` counts its quantization's scales. `offset` is its place in the arena, if the file prescribes one."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    scales: int
    is_constant: bool
    is_variable: bool
    offset: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item_size(self) -> int:
        return _ITEM_SIZES[self.dtype] if self.dtype in _ITEM_SIZES else numpy_dtype(self.dtype).itemsize

    @property
    def bytes(self) -> int:
        return self.size * self.item_size


class Operator(NamedTuple):
    """`name` is a builtin's, or a custom op's. An operand that is left out is missing from `inputs`."""

    name: str
    inputs: dict[int, Tensor]
    outputs: list[Tensor]
    options: dict[str, Any]
    calls: list[int]


class Subgraph(NamedTuple):
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


def read_subgraphs(contents: bytes) -> list[Subgraph]:
    """The subgraphs of a file that the reader accepts."""
    root = Decoder(memoryview(contents)).root("Model")
    buffers = [buffer.get("data") for buffer in root.get("buffers", ())] or [None]
    names = [_operator_name(code) for code in root.get("operator_codes", ())]
    subgraphs = [_subgraph(table, buffers, names) for table in root["subgraphs"]]
    for entry in root.get("metadata", ()):
        if entry.get("name") == _OFFLINE_PLAN and (plan := buffers[entry.get("buffer", 0)]):
            offsets = np.frombuffer(plan, "<i4", len(plan) // 4)[_OFFLINE_HEADER:].tolist()
            for tensor, offset in zip([tensor for subgraph in subgraphs for tensor in subgraph.tensors], offsets):
                tensor.offset = offset if offset >= 0 else None
    return subgraphs


def _operator_name(code: Table) -> str:
    number = max(code.get("builtin_code", 0), code.get("deprecated_builtin_code", 0))
    builtin = builtin_names()[number] if 0 <= number < len(builtin_names()) else f"BUILTIN_{number}"
    return str(code.get("custom_code", builtin)) if builtin == "CUSTOM" else builtin


def _subgraph(table: Table, buffers: list[memoryview | None], names: list[str]) -> Subgraph:
    tensors = [
        Tensor(
            tensor.get("name", ""),
            tensor.get("type", "float32"),
            tuple(tensor.get("shape", ())),
            len(tensor.get("quantization", {}).get("scale", ())),
            bool(buffers[tensor.get("buffer", 0)]),
            bool(tensor.get("is_variable")),
        )
        for tensor in table.get("tensors", ())
    ]

    def listed(owner: Table, side: str) -> list[Tensor]:
        return [tensors[index] for index in owner.get(side, ()) if index >= 0]

    def operator(stored: Table) -> Operator:
        name = names[stored.get("opcode_index", 0)]
        kind, given = options_table(name), stored.get("builtin_options", ("", {}))[1]
        options = {**defaults(kind), **given} if kind else {}
        inputs = {slot: tensors[index] for slot, index in enumerate(stored.get("inputs", ())) if index >= 0}
        return Operator(name, inputs, listed(stored, "outputs"), options, [options[k] for k in _CALLED.get(name, ())])

    operators = [operator(stored) for stored in table.get("operators", ())]
    return Subgraph(tensors, listed(table, "inputs"), listed(table, "outputs"), operators)


def aligned(count: int, unit: int = 16) -> int:
    """The next multiple of `unit`. Micro starts every buffer at a multiple of 16."""
    return -(-count // unit) * unit
