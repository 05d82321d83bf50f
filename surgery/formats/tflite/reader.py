"""Reads a .tflite file: its buffers and signatures, and which subgraph calls which."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...errors import LimitError, ModelError
from ...ir import Graph, Model, Signature
from ...limits import Limits
from .decoder import Decoder
from .origins import StoredModel
from .schema import Table
from .subgraph_reader import SubgraphReader, item, printable

IDENTIFIER = b"TFL3"


def read(data: memoryview, *, name: str, folder: Path | None, limits: Limits) -> Model:
    """The model in `data`. Its weights are views of `data`; external weights are not opened, so `folder` is unused."""
    if data[4:8] != IDENTIFIER:
        raise ModelError(f"{name} is truncated, or is not a .tflite file")
    try:
        model = _Reader(data, limits).model()
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from error
    model.name = name
    return model


class _Reader:
    def __init__(self, data: memoryview, limits: Limits) -> None:
        self._decoder = Decoder(data)
        self._limits = limits
        table = self._decoder.root("Model")
        self._subgraphs: list[Table] = table.get("subgraphs", [])
        buffers = [self._buffer(buffer) for buffer in table.get("buffers", ())] or [None]
        marks_rank = any(tensor.get("has_rank") for graph in self._subgraphs for tensor in graph.get("tensors", ()))
        self._stored = StoredModel(table, buffers, data, marks_rank, frozenset(self._decoder.unknown))
        self._readers: dict[int, SubgraphReader] = {}
        self._path: list[int] = []
        self._called: set[int] = set()
        self._repeated_nodes = 0

    def model(self) -> Model:
        table = self._stored.table
        if not self._subgraphs:
            raise ModelError("the file holds no subgraph")
        for index in (
            *(entry.get("buffer", 0) for entry in table.get("metadata", ())),
            *table.get("metadata_buffer", ()),
        ):
            item(self._stored.buffers, index, "the metadata", "buffer")
        definitions = table.get("signature_defs", ())
        named = sorted({0, *(definition.get("subgraph_index", 0) for definition in definitions)})
        entries = {index: self._subgraph(index, "a signature") for index in named}
        spare = {i: self._subgraph(i, "") for i in range(len(self._subgraphs)) if i not in self._readers}
        entries.update({index: graph for index, graph in spare.items() if index not in self._called})
        return Model(
            "tflite",
            list(entries.values()),
            [self._signature(definition, named) for definition in definitions],
            container="TFLite flatbuffer",
            producer=printable(table.get("description", "")),
            file_size=len(self._stored.file),
            origin=self._stored,
        )

    def _buffer(self, table: Table) -> memoryview | None:
        outside = table.get("offset", 0) > 1
        return (self._decoder.span(table["offset"], table.get("size", 0)) if outside else table.get("data")) or None

    def _nested(self, index: int, caller: str) -> Graph:
        self._called.add(index)
        return self._subgraph(index, caller)

    def _subgraph(self, index: int, caller: str) -> Graph:
        table = item(self._subgraphs, index, caller, "subgraph")
        if index in self._path:
            raise ModelError(f"subgraph {index} calls itself, through {caller}")
        if len(self._path) > self._limits.nesting_depth:
            raise LimitError(f"the subgraphs nest too deeply; {self._limits.describe('nesting_depth')}")
        if index in self._readers:
            self._repeated_nodes += 1 + len(table.get("operators", ())) + len(table.get("tensors", ()))
            if self._repeated_nodes > self._limits.unrolled_nodes:
                limit = self._limits.describe("unrolled_nodes")
                raise LimitError(f"the subgraphs that are called more than once come to too many nodes; {limit}")
        self._path.append(index)
        reader = self._readers[index] = SubgraphReader(self._stored, index, self._nested)
        graph = reader.graph()
        self._path.pop()
        return graph

    def _signature(self, table: Table, entries: Sequence[int]) -> Signature:
        key, index = printable(table.get("signature_key", "")), table.get("subgraph_index", 0)
        tensors = self._readers[index].tensors
        inputs, outputs = (
            {
                printable(port.get("name", "")): item(tensors, port.get("tensor_index", 0), f"'{key}'", "tensor").name
                for port in table.get(side, ())
            }
            for side in ("inputs", "outputs")
        )
        return Signature(key, entries.index(index), inputs, outputs)
