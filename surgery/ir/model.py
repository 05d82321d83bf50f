"""A whole model: its graphs, and what a file holds around them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from .graph import Graph, OpChoice
from .node import Node
from .types import Array, Type

DIALECTS = {"tflite": "tfl", "pb": "tf", "onnx": "onnx"}


@dataclass(frozen=True)
class Signature:
    """A named entry point into `Model.graphs[graph]`. `inputs` and `outputs` map its keys to tensor names."""

    key: str
    graph: int
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


class Variable(NamedTuple):
    """State that lasts between runs. `initial` is None when the file does not hold its value."""

    type: Type
    initial: Array | None


@dataclass
class Model:
    """`format` is that of the file it was read from: "tflite", "pb", "onnx", or the name of another reader.

    `graphs` are the entry points, the main one first. `functions` are graphs that nodes call by name; they are shared
    between copies of the model, so copy one before changing it. `origin` belongs to the reader, for its writer.
    """

    format: str
    graphs: list[Graph]
    signatures: list[Signature] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: Mapping[str, Graph] = field(default_factory=dict)
    name: str = "model"
    container: str = ""  # such as "TF2 SavedModel", for people
    producer: str = ""
    file_size: int = 0
    origin: Any = None
    found_checkpoint: str = ""  # the name of a checkpoint that was read although nobody named it
    is_repaired: bool = False  # the passes have been over it, so a writer need not keep the faults of its file
    path: Path | None = field(default=None, compare=False)  # the file, if a runtime could open it as it is
    opset: int | None = None  # for a format that numbers its op sets: the one that the model is to be written with
    file_version: int | None = None  # likewise, the version of the file format

    @property
    def dialect(self) -> str:
        """The prefix of the ops that it was read into, whose conventions hold for it. "hub" has only our own."""
        return DIALECTS.get(self.format, "hub")

    @property
    def graph(self) -> Graph:
        return self.graphs[0]

    def all_graphs(self) -> Iterator[Graph]:
        """The entry points and every graph nested in them."""
        for graph in self.graphs:
            yield from graph.graphs()

    def walk(self) -> Iterator[Node]:
        return chain.from_iterable(graph.walk() for graph in self.graphs)

    def find(self, *ops: OpChoice) -> list[Node]:
        """The nodes of some ops, nested ones included."""
        return [node for graph in self.all_graphs() for node in graph.find(*ops)]

    def copy(self) -> Model:
        graphs = [graph.copy() for graph in self.graphs]
        return replace(self, graphs=graphs, signatures=list(self.signatures), variables=dict(self.variables))
