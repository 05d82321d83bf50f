"""Turns the signatures of a SavedModel into graphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import ModelError
from ...ir import INPUT, Graph, Model, Node, Signature, Type, Value
from .dtypes import dtype_of
from .reader import tensor_named
from .schema import message
from .tensors import decode_shape

_DEFAULT = "serving_default"


def apply_signatures(model: Model, entries: Sequence[Any], is_tf2: bool) -> None:
    """Replace the model's one graph by one for each signature, the default first. Without any, the graph stays."""
    whole = model.graph
    nodes = {node.name: node for node in whole.nodes}
    usable = [entry for entry in entries if _gives_tensors(entry, nodes)]
    graphs: list[Graph] = []
    for entry in sorted(usable, key=lambda entry: (entry.key != _DEFAULT, entry.key)):
        graph = whole.copy() if len(usable) > 1 else whole
        graph.name = entry.key
        inputs, outputs = _tensors(entry.value.inputs), _tensors(entry.value.outputs)
        _bind(graph, inputs, outputs, is_tf2)
        keys = {key: key for key in inputs}, {key: key for key in outputs}
        model.signatures.append(Signature(entry.key, len(graphs), *keys))
        graphs.append(graph)
    model.graphs = graphs or [whole]


def _gives_tensors(entry: Any, nodes: Mapping[str, Node]) -> bool:
    """Signatures that initialize or train name a node to run, not a result."""
    named = [nodes.get(output.value.name) for output in entry.value.outputs]
    is_internal = entry.key.startswith("__saved_model_")
    return bool(named) and not is_internal and all(node is None or node.outputs for node in named)


def _tensors(entries: Sequence[Any]) -> dict[str, Any]:
    """The TensorInfo of each key, with sparse and ragged ones taken apart. Keys are sorted: a map has no order."""
    tensors = {}
    for entry in sorted(entries, key=lambda entry: entry.key):
        info = entry.value
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                name = getattr(info.coo_sparse, f"{part}_tensor_name")
                tensors[f"{entry.key}_{part}"] = message("TensorInfo")(name=name)
        elif info.HasField("composite_tensor"):
            tensors |= {f"{entry.key}_{index}": part for index, part in enumerate(info.composite_tensor.components)}
        else:
            tensors[entry.key] = info
    return tensors


def _bind(graph: Graph, inputs: Mapping[str, Any], outputs: Mapping[str, Any], is_tf2: bool) -> None:
    nodes = {node.name: node for node in graph.nodes}

    def tensor(info: Any) -> Value:
        return tensor_named(nodes, info.name, f"signature {graph.name}")

    graph.set_outputs([tensor(info) for info in outputs.values()], list(outputs))
    named = [tensor(info) for info in inputs.values()]
    if len(set(named)) < len(named):
        raise ModelError(f"the signature '{graph.name}' gives one input several names")
    fed = [_as_input(graph, value, key, info) for value, (key, info) in zip(named, inputs.items())]
    replaced = {value.node for value in named if value.node.op != INPUT}
    needed = graph.ancestors(value.node for value in (*fed, *graph.outputs))
    # The rest of a TF2 graph only saves, restores and serves other signatures. TF1's may hold what --outputs asks for.
    spare = graph.nodes if is_tf2 else [node for node in replaced if not graph.successors(node)]
    graph.discard([node for node in spare if node not in needed])
    graph.inputs = list(dict.fromkeys([*fed, *graph.inputs]))


def _as_input(graph: Graph, value: Value, key: str, info: Any) -> Value:
    """TF1 lets a signature feed any tensor, not only a Placeholder."""
    shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    type = value.type.refine(Type(dtype_of(info.dtype), shape))
    if value.node.op != INPUT:
        fed = graph.add(Node(INPUT, (), (type,), name=value.label)).output
        graph.replace_uses(value, fed)
        value = fed
    value.name, value.type = key, type
    return value
