"""Builds detached nodes, inferring types and folding constants as it goes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..errors import Decline
from ..limits import Limits
from .graph import Graph
from .inference import FREE_GROWTH, constant_results, infer_node, infer_partial, result_types
from .model import Variable
from .node import CONST, INPUT, NONE, Effect, Node, Value, constant_node
from .opspec import Operand, OpSpec, find_spec
from .sharing import interned
from .types import Array, Type, numpy_dtype

Body = Callable[..., Value | Sequence[Value]]
NoteKind = Literal["assumed", "warning", "inexact"]


def as_values(results: Value | Sequence[Value]) -> list[Value]:
    return [results] if isinstance(results, Value) else list(results)


class Builder:
    """Collects new nodes in `nodes`, in an order that can run, without touching any graph.

    An operand may be a `Value`, an array, or Python numbers. Numbers become int32 where the op wants an axis or a
    size, and take the type of the other data otherwise. Operands may also be passed by name, like attributes.
    """

    keeps_packed = False  # whether definitions should leave weights behind their DEQUANTIZE
    variables: dict[str, Variable] | None = None  # the model's state, if what is built will become part of a model
    limits = Limits()

    def __init__(self, growth: int = FREE_GROWTH) -> None:
        self.nodes: list[Node] = []
        self.growth = growth
        self._copied_constants: dict[Node, Value] = {}

    def note(self, kind: NoteKind, text: str) -> None:
        """Leave word for the user. Only a repair's builder passes it on; inference and evaluation drop it."""

    def const(self, data: Any, type: Type | str | None = None) -> Value:
        """A constant. Python floats become float32 and integers int32, unless `type` says otherwise."""
        if type is not None:
            array = np.asarray(data, numpy_dtype(type if isinstance(type, str) else type.dtype))
            full = Type(type, array.shape) if isinstance(type, str) else type.with_shape(array.shape)
            return self._stage(constant_node(interned(array), full)).output
        array = np.asarray(data)
        if not isinstance(data, np.ndarray | np.generic) and array.dtype.kind in "if":
            array = array.astype(np.int32 if array.dtype.kind == "i" else np.float32)
        return self._stage(constant_node(interned(array))).output

    def reserve(self, shape: Sequence[int], dtype: str = "float32") -> None:
        """Decline if a constant of this shape is past the limit. Call it before NumPy is asked for the memory."""
        size = math.prod(shape) * numpy_dtype(dtype).itemsize
        if size > self.limits.folded_bytes:
            raise Decline(self.limits.describe("folded_bytes").after(f"it would take a constant of {size:,} bytes; "))

    def full(self, shape: Sequence[int], value: float, dtype: str = "float32") -> Array:
        """As `np.full`, within the limit on constants."""
        self.reserve(shape, dtype)
        return np.full(shape, value, numpy_dtype(dtype))

    def arange(self, count: int, dtype: str = "int32") -> Array:
        """As `np.arange`, within the limit on constants."""
        self.reserve([count], dtype)
        return np.arange(count, dtype=numpy_dtype(dtype))

    def absent(self) -> Value:
        """Stands for an optional operand that is left out."""
        return self._stage(Node(NONE, (), (Type("none"),))).output

    def op(self, op: str, /, *operands: Any, **attrs: Any) -> Value:
        """Build a node and return its first result."""
        return self.emit(op, *operands, **attrs)[0]

    def emit(
        self,
        op: str,
        /,
        *operands: Any,
        types: Sequence[Type] | None = None,
        graphs: Sequence[Graph] = (),
        effect: Effect = Effect.NONE,
        **attrs: Any,
    ) -> list[Value]:
        """Build a node and return all its results. `types` replaces inference, as for a quantized result."""
        spec = find_spec(op)
        node = Node(op, self._operands(spec, list(operands), attrs), (), attrs, graphs=graphs, effect=effect)
        if types is None:
            types = result_types(node, spec) if spec else None
        if types is None:
            raise Decline(f"the result type of {op} cannot be worked out here")
        node.outputs = tuple([Value(node, index, type) for index, type in enumerate(types)])
        if spec is not None:
            infer_partial(node, spec)
        return self._stage_or_fold(node)

    def like(self, node: Node, op: str, /, *operands: Any, **attrs: Any) -> list[Value]:
        """Build a node whose results have the same types as those of `node`."""
        return self.emit(op, *operands, types=[value.type for value in node.outputs], effect=node.effect, **attrs)

    def copy(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """Apply an existing node's op to other operands."""
        if node.op == CONST:  # once, so that the steps of an unrolled loop share their weights
            if node not in self._copied_constants:
                self._copied_constants[node] = self._stage(node.clone(())).output
            return [self._copied_constants[node]]
        twin = node.clone(inputs)
        infer_node(twin)
        return self._stage_or_fold(twin)

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Copy a graph's nodes, applied to `arguments`, and return its outputs."""
        values = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.ordered():
            if node.op != INPUT:
                values.update(zip(node.outputs, self.copy(node, [values[value] for value in node.inputs])))
        return [values[value] for value in graph.outputs]

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """`x` in another shape; `x` itself if it already has it."""
        return x if x.shape == tuple(shape) else self.op("tf.Reshape", x, list(shape))

    def as_rows(self, x: Value, width: int) -> Value:
        """`x` as a matrix with `width` columns."""
        if x.shape is not None and len(x.shape) == 2 and x.shape[1] == width:
            return x
        return self.reshape(x, [(x.type.size or 0) // width or -1, width])

    def from_rows(self, rows: Value, like: Value, width: int) -> Value:
        """A matrix with `width` columns in the shape of `like`, but for the last axis."""
        leading = None if like.shape is None else like.shape[:-1]
        if leading is not None and leading.count(None) <= 1:
            return (
                rows if len(leading) == 1 else self.reshape(rows, [*(-1 if n is None else n for n in leading), width])
            )
        sizes = self.op("tf.StridedSlice", self.op("tf.Shape", like), [0], [-1], [1])
        return self.op("tf.Reshape", rows, self.op("tf.ConcatV2", sizes, [width], 0))

    def vector(self, sizes: Sequence[Value | int]) -> Value:
        """An int32 vector of numbers, and of values that have one element."""
        if not any(isinstance(size, Value) for size in sizes):
            return self.const(sizes, "int32")
        parts = [self.cast(size, "int32") if isinstance(size, Value) else self.const(size, "int32") for size in sizes]
        return self.op("tf.Pack", *[self.reshape(part, ()) for part in parts])

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """`x` with its axes in another order; `x` itself if that moves none."""
        return x if list(order) == sorted(order) else self.op("tf.Transpose", x, list(order))

    def cast(self, x: Value, dtype: str) -> Value:
        """`x` as another element type; `x` itself if it already has it."""
        return x if x.dtype == dtype else self.op("tf.Cast", x, DstT=dtype)

    def loop(self, initial: Sequence[Value], condition: Body, body: Body) -> list[Value]:
        """A while loop. Both functions take a builder and the loop's values, and may use no other value."""
        types = [value.type for value in initial]
        return self.emit("while", *initial, graphs=[build_graph(types, condition), build_graph(types, body)])

    def branch(self, condition: Value, operands: Sequence[Value], then: Body, otherwise: Body) -> list[Value]:
        """An if. Both functions take a builder and the operands, and may use no other value."""
        types = [value.type for value in operands]
        return self.emit("if", condition, *operands, graphs=[build_graph(types, then), build_graph(types, otherwise)])

    def fold(self, node: Node, growth: int | None = None) -> list[Value] | None:
        """A node's results as constants, if they are known now and outweigh its operands by at most `growth` bytes."""
        arrays = None if node.op == CONST else constant_results(node, self.growth if growth is None else growth)
        if arrays is None:
            return None
        pairs = zip(node.outputs, arrays)
        return [self._stage(constant_node(array, value.type.with_shape(array.shape))).output for value, array in pairs]

    def add_to(self, graph: Graph) -> None:
        """Add all that was built to a graph. This is for a whole-graph pass; a rule only returns its results."""
        add_staged(graph, self.nodes)

    def _stage(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _stage_or_fold(self, node: Node) -> list[Value]:
        return self.fold(node) or list(self._stage(node).outputs)

    def _operands(self, spec: OpSpec | None, given: list[Any], attrs: dict[str, Any]) -> list[Value]:
        for position, operand in enumerate(spec.operands if spec and attrs else ()):
            if operand.name in attrs:
                follows_run = spec is not None and any(other.variadic for other in spec.operands[:position])
                given.insert(len(given) if follows_run else position, attrs.pop(operand.name))
        if all(isinstance(item, Value) for item in given):
            return given
        roles = spec.roles(len(given)) if spec else [Operand("")] * len(given)
        data = [item for item, role in zip(given, roles) if isinstance(item, Value) and not role.index]
        data_type = next((v.dtype for v in data if v.dtype not in ("bool", "none", "list", "unknown")), None)
        return [self._operand(item, role, data_type) for item, role in zip(given, roles)]

    def _operand(self, item: Any, role: Operand, data_type: str | None) -> Value:
        if isinstance(item, Value):
            return item
        if item is None:
            return self.absent()
        if isinstance(item, np.ndarray):
            return self.const(item)
        return self.const(item, "int32" if role.index else "bool" if role.condition else data_type)


def live_nodes(nodes: Sequence[Node], results: Sequence[Value]) -> list[Node]:
    """Those of the staged `nodes` that the results or a write to state need."""
    needed = {value.node for value in results}
    live = []
    for node in reversed(nodes):
        if node in needed or ((node.effect or node.graphs) and node.total_effect == Effect.WRITES):
            live.append(node)
            needed.update([value.node for value in node.inputs])
    return live[::-1]


def add_staged(graph: Graph, nodes: Sequence[Node]) -> list[Node]:
    """Add staged nodes to a graph. Those that touch state are kept in order, and returned."""
    stateful: list[Node] = []
    for node in nodes:
        graph.add(node)
        if (node.effect or node.graphs) and node.total_effect:
            if stateful:
                graph.add_order(stateful[-1], node)
            stateful.append(node)
    return stateful


def build_graph(inputs: Sequence[Type] | dict[str, Type], body: Body, name: str = "") -> Graph:
    """A new graph whose outputs are what `body(builder, *inputs)` returns."""
    graph = Graph(name)
    named = inputs if isinstance(inputs, dict) else {f"input_{i}": type for i, type in enumerate(inputs)}
    builder = Builder()
    results = as_values(body(builder, *[graph.add_input(key, type) for key, type in named.items()]))
    nodes = live_nodes(builder.nodes, results)
    for position, node in enumerate(nodes):
        node.name = node.name or f"{node.op.rpartition('.')[2]}_{position}"
        node.source = node.source if node.source[1] else (node.op, node.name)
    add_staged(graph, nodes)
    graph.set_outputs(results, [f"output_{position}" for position in range(len(results))])
    return graph
