"""Turns the signatures of a SavedModel into graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...errors import ModelError
from ...ir import INPUT, Graph, Model, Node, Signature, Type, Value
from .dtypes import dtype_of
from .reader import tensor_named
from .tensors import decode_shape

_DEFAULT = "serving_default"


def apply_signatures(model: Model, entries: Sequence[Any], is_tf2: bool) -> None:
    """Replace the model's one graph by one for each signature, the default first. Without any, the graph stays."""
    usable = [entry for entry in entries if not entry.key.startswith("__saved_model_") and entry.value.outputs]
    whole = model.graph
    graphs: list[Graph] = []
    refusals: list[ModelError] = []
    for entry in sorted(usable, key=lambda entry: (entry.key != _DEFAULT, entry.key)):
        graph = whole.copy() if len(usable) > 1 else whole
        try:
            _bind(graph, entry.key, entry.value, is_tf2)
        except ModelError as error:
            if entry.key == _DEFAULT:
                raise
            refusals.append(error)
            continue
        inputs = {item.key: item.key for item in _by_key(entry.value.inputs)}
        model.signatures.append(Signature(entry.key, len(graphs), inputs, {key: key for key in graph.output_names}))
        graphs.append(graph)
    if refusals and not graphs:
        raise refusals[0]
    model.graphs = graphs or [whole]


def _by_key(entries: Sequence[Any]) -> list[Any]:
    """A map has no order in the file. TensorFlow's converters sort the keys too."""
    return sorted(entries, key=lambda entry: entry.key)


def _bind(graph: Graph, key: str, signature: Any, is_tf2: bool) -> None:
    nodes = {node.name: node for node in graph.nodes}

    def tensor(entry: Any) -> Value:
        if not entry.value.name:
            raise ModelError(f"'{entry.key}' of the signature '{key}' is sparse or ragged, which surgery cannot read")
        return tensor_named(nodes, entry.value.name, f"signature {key}")

    outputs = _by_key(signature.outputs)
    graph.name = key
    graph.set_outputs([tensor(entry) for entry in outputs], [entry.key for entry in outputs])
    inputs = [_as_input(graph, tensor(entry), entry) for entry in _by_key(signature.inputs)]
    if is_tf2:
        # The rest of the graph only saves, restores and serves the other signatures.
        needed = graph.ancestors(value.node for value in (*inputs, *graph.outputs))
        graph.discard([node for node in graph.nodes if node not in needed])
    graph.inputs = list(dict.fromkeys([*inputs, *graph.inputs]))


def _as_input(graph: Graph, value: Value, entry: Any) -> Value:
    """TF1 lets a signature feed any tensor, not only a Placeholder."""
    shape = decode_shape(entry.value.tensor_shape) if entry.value.HasField("tensor_shape") else None
    type = value.type.refine(Type(dtype_of(entry.value.dtype), shape))
    if value.node.op != INPUT:
        fed = graph.add(Node(INPUT, (), (type,), name=value.label)).output
        graph.replace_uses(value, fed)
        if not graph.successors(value.node) and not any(result.is_output for result in value.node.outputs):
            graph.discard([value.node])
        value = fed
    value.name, value.type = entry.key, type
    return value
