"""A `ModelProto` as a `Model`. If becomes `if`; every other node keeps its op, as `onnx.*`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)

from ...dialects.onnx.names import CAPTURES, FUNCTION, OPSET, SUBGRAPHS, op_name, plain_domain
from ...dialects.onnx.protos import array_of, attribute_value, dtype_of, type_of
from ...errors import LimitError, ModelError
from ...ir import NONE, UNKNOWN, Array, Graph, Model, Node, Type, Value, constant_node, infer_graph
from ...ir.inference import MALFORMED
from ...limits import Limits
from .container import check_names, subgraphs
from .external import ExternalData
from .origins import ModelOrigin, NodeOrigin, outline

_LITERALS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


def read_model(proto: ModelProto, path: Path | None, limits: Limits) -> Model:
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        missing = "opset" if proto.HasField("graph") else "graph"
        raise ModelError(f"the ONNX model has no {missing}: it is truncated, or was never complete")
    check_names(proto)
    external = ExternalData(path)
    graph = read_graph(proto, limits, external.load(proto))
    infer_graph(graph)
    producer = f"{proto.producer_name} {proto.producer_version}".strip()
    opset, origin = opsets_of(proto.opset_import).get(""), ModelOrigin(proto, outline(graph), tuple(external.files))
    model = Model("onnx", [graph], container=f"ONNX, opset {opset or 1}", producer=producer, origin=origin)
    model.opset, model.file_version = opset, proto.ir_version
    return model


def read_graph(proto: ModelProto, limits: Limits, external: Mapping[str, memoryview] | None = None) -> Graph:
    """The main graph, with the types that the file declares. `external` has the data of some of its weights."""
    functions = {_function_key(function, function.name): function for function in proto.functions}
    return _Reader(opsets_of(proto.opset_import), functions, limits).graph(proto.graph, (), 0, external)


def read_call(function: FunctionProto, call: NodeProto, opset: int, limits: Limits) -> Graph:
    """The body of one of ONNX's own functions, for one call."""
    return _Reader({"": opset}, {}, limits).call(function, call, 0)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in imports}


def _function_key(proto: FunctionProto | NodeProto, name: str) -> tuple[str, str]:
    return op_name(proto.domain, name), proto.overload


def _captures(node: NodeProto) -> list[str]:
    """The outer values that a node's subgraphs read."""
    names: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *(item.name for item in graph.input), *(tensor.name for tensor in graph.initializer)}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        wanted = [name for inner in graph.node for name in (*inner.input, *_captures(inner))]
        names.update((name, None) for name in (*wanted, *(item.name for item in graph.output)) if name not in own)
    return list(names)


class _Reader:
    def __init__(
        self, opsets: Mapping[str, int], functions: Mapping[tuple[str, str], FunctionProto], limits: Limits
    ) -> None:
        self._opsets = opsets
        self._functions = functions
        self._limits = limits

    def graph(
        self, proto: GraphProto, captures: Sequence[str], depth: int, external: Mapping[str, memoryview] | None = None
    ) -> Graph:
        """`captures` become the last inputs."""
        if depth > self._limits.nesting_depth:
            raise LimitError(f"graph '{proto.name}' is nested too deeply; {self._limits.describe('nesting_depth')}")
        graph = Graph(proto.name)
        graph.origin = proto
        declared = {item.name: item for item in (*proto.value_info, *proto.output, *proto.input)}
        stored = [
            self._initializer(tensor, external or {}) for tensor in (*proto.initializer, *proto.sparse_initializer)
        ]
        weights = {node.name for node in stored}
        inputs = [graph.add_input(item.name, type_of(item.type)) for item in proto.input if item.name not in weights]
        values = {name: graph.add_input(name, UNKNOWN) for name in captures}
        values.update((value.name, value) for value in (*inputs, *(graph.add(node).output for node in stored)))

        # Runtimes take nodes in any order, so connect them only once they all exist.
        nodes = [self._node(item, declared, depth) for item in proto.node]
        defined = {value.name for value in inputs} | weights
        for value in (value for node, _ in nodes for value in graph.add(node).outputs if value.name):
            if value.name in defined:
                raise ModelError(f"the ONNX model is damaged: two nodes give the tensor '{value.name}'")
            defined.add(value.name)
            values[value.name] = value

        def find(name: str, reader: str) -> Value:
            if not name:
                return graph.add(Node(NONE, (), (Type("none"),))).output
            if name not in values:
                raise ModelError(f"the ONNX model is damaged: nothing gives the tensor '{name}' that {reader} needs")
            return values[name]

        for node, operands in nodes:
            graph.set_inputs(node, [find(name, f"'{node.name}'") for name in operands])
        graph.set_outputs([find(item.name, "an output") for item in proto.output], [item.name for item in proto.output])
        for name in defined.intersection(declared):
            values[name].origin = declared[name]
        return graph

    def _initializer(self, tensor: TensorProto | SparseTensorProto, external: Mapping[str, memoryview]) -> Node:
        name = tensor.name if isinstance(tensor, TensorProto) else tensor.values.name
        return _constant(*self._contents(tensor, name, external.get(name)), name, tensor)

    def _contents(
        self, tensor: TensorProto | SparseTensorProto, name: str, data: memoryview | None = None
    ) -> tuple[Array, str]:
        try:
            if isinstance(tensor, TensorProto):
                return array_of(tensor, data), dtype_of(tensor.data_type)
            values, indices = array_of(tensor.values), array_of(tensor.indices)
            if math.prod(tensor.dims) * values.itemsize > self._limits.folded_bytes:
                raise LimitError(f"the sparse tensor '{name}' is too large; {self._limits.describe('folded_bytes')}")
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
            return dense, dtype_of(tensor.values.data_type)
        except MALFORMED as error:
            raise ModelError(f"the ONNX tensor '{name}' is damaged: {error}") from error

    def _literal(self, proto: NodeProto) -> Node | None:
        """A Constant node as a constant."""
        if len(proto.attribute) != 1 or len(proto.output) != 1:
            return None
        (attribute,), (name,) = proto.attribute, proto.output
        if attribute.name in _LITERALS:
            dtype = _LITERALS[attribute.name]
            return _constant(np.array(attribute_value(attribute), dtype), dtype, name, proto)
        if attribute.name in ("value", "sparse_value"):
            tensor = attribute.t if attribute.name == "value" else attribute.sparse_tensor
            return _constant(*self._contents(tensor, name), name, proto)
        return None

    def _node(self, proto: NodeProto, declared: Mapping[str, ValueInfoProto], depth: int) -> tuple[Node, list[str]]:
        """The node, not yet connected, and the names of its operands."""
        op = op_name(proto.domain, proto.op_type)
        name = proto.name or next(filter(None, proto.output), proto.op_type)
        try:
            if op == "onnx.Constant" and (literal := self._literal(proto)):
                return literal, []
            attrs = {item.name: attribute_value(item) for item in proto.attribute if not item.HasField("g")}
        except MALFORMED as error:
            raise ModelError(f"an attribute of {op} '{name}' is damaged: {error}") from error
        captures = _captures(proto)
        nested = {item.name: self.graph(item.g, captures, depth + 1) for item in proto.attribute if item.HasField("g")}
        if op == "onnx.If":
            op, nested = "if", _branches(proto, name, nested)
        else:
            attrs[OPSET] = self._opsets.get(plain_domain(proto.domain), 1)
            if nested:
                attrs.update({SUBGRAPHS: tuple(nested), CAPTURES: len(captures)})
            if function := self._functions.get(_function_key(proto, proto.op_type)):
                attrs[FUNCTION] = partial(self.call, function, proto, depth + 1)
        types = [type_of(declared[output].type) if output in declared else UNKNOWN for output in proto.output]
        node = Node(op, (), types, attrs, name, list(nested.values()))
        node.origin = NodeOrigin(proto, dict(attrs))
        for value, output in zip(node.outputs, proto.output):
            value.name = output
        return node, [*proto.input, *captures]

    def call(self, function: FunctionProto, call: NodeProto, depth: int) -> Graph:
        """A function's body for one call, with an input for each of the call's operands."""
        body = GraphProto(name=function.name, node=function.node)
        body.input.extend(ValueInfoProto(name=name) for name in function.input[: len(call.input)])
        body.output.extend(ValueInfoProto(name=name) for name in function.output[: len(call.output)])
        given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
        _bind(body, given, set(function.input[len(call.input) :]))
        opsets = {**self._opsets, **opsets_of(function.opset_import)}
        return _Reader(opsets, self._functions, self._limits).graph(body, (), depth)


def _constant(array: Array, dtype: str, name: str, proto: Any) -> Node:
    node = constant_node(array, Type(dtype, array.shape), name)
    node.output.name, node.origin = name, NodeOrigin(proto, dict(node.attrs))
    return node


def _branches(proto: NodeProto, name: str, nested: Mapping[str, Graph]) -> dict[str, Graph]:
    branches = {key: nested[key] for key in ("then_branch", "else_branch") if key in nested}
    fitting = [g for g in branches.values() if len(g.outputs) == len(proto.output) and not g.origin.input]
    if len(fitting) != 2 or len(proto.input) != 1:
        raise ModelError(f"the ONNX model is damaged: If '{name}' lacks a condition and two matching branches")
    return branches


def _bind(body: GraphProto, given: Mapping[str, AttributeProto], omitted: set[str]) -> None:
    """Fill in a call's attributes where the body refers to them, and leave out the operands that the call does."""
    for node in body.node:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for graph in subgraphs(node):
            _bind(graph, given, omitted)
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[position]
