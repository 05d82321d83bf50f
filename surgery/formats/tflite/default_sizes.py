"""The sizes that are stored for unknown ones: what they come to when every input has its own stored shape."""

from __future__ import annotations

from ...ir import Graph, Model, Node, Shape, Value, infer_graph
from .origins import StoredTensor


def stored_sizes(value: Value) -> Shape | None:
    return value.origin.table.get("shape") if isinstance(value.origin, StoredTensor) else None


def default_shapes(graph: Graph) -> dict[Value, Shape | None]:
    """Empty where 1 is right throughout: only an op that moves data turns a batch of 1 into another size."""
    resizable = [
        node for node in graph.walk() if node.origin is None and node.outputs and not node.output.type.is_static
    ]
    if not any(node.spec and node.spec.moves_data for node in resizable):
        return {}
    return {value: shape for value, shape in _shapes_by_default(graph).items() if not value.type.is_static}


def stale_shapes(model: Model) -> list[Node]:
    """The nodes whose stored sizes do not follow from those of the inputs. TFLite Micro trusts them regardless."""
    shapes = (pair for graph in model.graphs for pair in _shapes_by_default(graph).items())
    return list(dict.fromkeys(value.node for value, shape in shapes if _contradicts(stored_sizes(value), shape)))


def _contradicts(stored: Shape | None, shape: Shape | None) -> bool:
    if not stored or not shape or None in shape:
        return False
    return [size for size in stored if size != 1] != [size for size in shape if size != 1]


def _shapes_by_default(graph: Graph) -> dict[Value, Shape | None]:
    twin = graph.copy()
    infer_graph(twin, [value.type.with_shape(_input_shape(value)) for value in graph.inputs])
    pairs = (pair for node, copy in zip(graph.walk(), twin.walk()) for pair in zip(node.outputs, copy.outputs))
    return {value: copy.shape for value, copy in pairs}


def _input_shape(value: Value) -> Shape | None:
    if value.shape is None:
        return None
    stored = stored_sizes(value) or ()
    fallback = stored if len(stored) == len(value.shape) else (1,) * len(value.shape)
    return tuple(default if size is None else size for size, default in zip(value.shape, fallback))
