"""What the reader leaves for the writer, so that whatever no pass touched is written as it was read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...ir import Array, Graph, Type
from .schema import Table

# Ops that stand for a tensor rather than for an operator.
VARIABLE_TENSOR = "tfl.VARIABLE_TENSOR"
SPARSE_CONSTANT = "tfl.SPARSE_CONSTANT"
# Block-quantized or external weights, or a custom op's scratch space. The first have a function "real" of their values.
OPAQUE_TENSOR = "tfl.OPAQUE_TENSOR"
TENSOR_OPS = frozenset({VARIABLE_TENSOR, SPARSE_CONSTANT, OPAQUE_TENSOR})

# Options that name subgraphs. In a node those are `graphs`, in the order of the options.
SUBGRAPH_LISTS = ("called_computations", "branch_subgraph_indices")


def names_subgraphs(option: str) -> bool:
    return option.endswith(("subgraph_index", "subgraph")) or option in SUBGRAPH_LISTS


def port_labels(graph: Graph) -> dict[str, list[str]]:
    return {"inputs": [value.label for value in graph.inputs], "outputs": list(graph.output_names)}


@dataclass(eq=False, slots=True)
class StoredTensor:
    """`name` is unique in its subgraph, which the name in `table` need not be. `array` is what `data` was read as.

    `companions` are the tensors that hold its quantization, by the field that refers to each.
    """

    subgraph: int
    index: int
    table: Table
    name: str
    type: Type
    data: memoryview | None
    array: Array | None = None
    companions: dict[str, StoredTensor] | None = None


class StoredOperator(NamedTuple):
    """`needed_version` is what the node needed as it was read; `declared_version` is what the file says."""

    op: str
    table: Table
    attrs: dict[str, Any]
    dtypes: tuple[str, ...]
    declared_version: int
    needed_version: int
    intermediates: tuple[StoredTensor, ...]


class StoredSubgraph(NamedTuple):
    """`renamed` holds the file's name for each tensor that the reader had to call something else.

    `labels` holds what the reader called its "inputs" and its "outputs".
    """

    position: int
    table: Table
    renamed: dict[str, str]
    labels: dict[str, list[str]]


@dataclass
class StoredModel:
    """`marks_rank` says that an empty shape without `has_rank` is an unknown rank; older files never set it.

    `unknown` names the tables in which the file uses something newer than the schema.
    """

    table: Table = field(default_factory=dict)
    buffers: list[memoryview | None] = field(default_factory=list)
    file: memoryview = field(default_factory=lambda: memoryview(b""))
    marks_rank: bool = True
    unknown: frozenset[str] = frozenset()

    @property
    def has_outside_buffers(self) -> bool:
        """Whether weights follow the flatbuffer, as in a file of over 2 GB, instead of lying in it."""
        return any(buffer.get("offset", 0) > 1 for buffer in self.table.get("buffers", ()))
