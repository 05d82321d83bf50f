"""What the reader leaves for the writer, so that whatever no pass touched is written as it was read."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from onnx import ModelProto, NodeProto, SparseTensorProto, TensorProto

from ...ir import Graph


class NodeOrigin(NamedTuple):
    """The message behind a node or a constant, and the attributes that it was read as."""

    proto: NodeProto | TensorProto | SparseTensorProto
    attrs: dict[str, Any]


class ModelOrigin(NamedTuple):
    proto: ModelProto
    outline: list[Any]
    data_files: tuple[Path, ...]  # where its external data lies


def outline(main: Graph) -> list[Any]:
    """Equal for two graphs if the second is the first, or a copy, that has at most had its types inferred."""
    parts: list[Any] = [[value.type for value in main.inputs]]
    for graph in main.graphs():
        parts.append((list(graph.output_names), [value.name for value in (*graph.inputs, *graph.outputs)]))
        parts += [(node.op, id(node.origin), [value.name for value in node.inputs]) for node in graph.nodes]
        parts.append([id(value.origin) for node in graph.nodes for value in node.outputs])
    return parts
