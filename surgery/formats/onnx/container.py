"""From a file's bytes to a `ModelProto`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto

from ...errors import ModelError
from .. import wire


def parse(data: memoryview) -> ModelProto:
    proto = ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError as error:
        if _ends_early(data):
            raise ModelError(f"the ONNX file is truncated after {len(data):,} bytes; copy it again") from error
        raise ModelError(f"the ONNX file is damaged: {error}") from error
    return proto


def _ends_early(data: memoryview) -> bool:
    try:
        list(wire.fields(data))
    except wire.WireError as error:
        return isinstance(error, wire.Truncated)
    return False


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """The nodes of the main graph, of the functions, and of every graph nested in either."""
    pending = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while pending:
        node = pending.pop()
        yield node
        pending += [inner for graph in subgraphs(node) for inner in graph.node]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def check_names(model: ModelProto) -> None:
    """Protobuf hands out text that is not UTF-8 as bytes."""
    nodes = list(all_nodes(model))
    graphs = [model.graph, *(graph for node in nodes for graph in subgraphs(node))]
    named: list[Any] = [
        *nodes,
        *graphs,
        *model.functions,
        *(attribute for node in nodes for attribute in node.attribute),
    ]
    named += [item for graph in graphs for item in (*graph.input, *graph.output, *graph.initializer)]
    texts = [item.name for item in named] + [item.domain for item in (*nodes, *model.functions, *model.opset_import)]
    texts += [text for node in nodes for text in (node.op_type, *node.input, *node.output)]
    if damaged := next((text for text in texts if isinstance(text, bytes)), None):
        raise ModelError(f"the ONNX model is damaged: the name {damaged[:60]!r} is not text")
