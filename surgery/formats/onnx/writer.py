"""A model in ONNX's own ops as a `ModelProto`."""

from __future__ import annotations

from collections.abc import Container, Sequence
from importlib import metadata
from typing import Any

from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from ...dialects.onnx.names import CAPTURES, FUNCTION, OPSET, SUBGRAPHS, domain_and_type
from ...dialects.onnx.protos import COMPUTABLE, attribute_protos, code_of, tensor_of, type_of, type_proto
from ...dialects.onnx.schemas import own_schema
from ...ir import CONST, INPUT, NONE, Graph, Model, Node, Type, Value
from . import DEFAULT_OPSET, lowest_ir_version
from .open_sizes import name_open_sizes
from .origins import ModelOrigin, NodeOrigin, outline
from .reader import opsets_of
from .weights import Weights, may_not_fit

_WEIGHTS_APART_IR = 4  # before it, each initializer had to be listed as an input
_GRAPH_CONTENTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_TENSOR_DATA = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_LARGE = 1024  # elements. Inference and importers read smaller tensors, which may be sizes


def write_model(model: Model) -> tuple[ModelProto, list[Weights]]:
    """The message, and the large weights that are still to be added to its main graph."""
    origin = model.origin if isinstance(model.origin, ModelOrigin) else None
    proto = ModelProto()
    if origin:
        _copy_except(origin.proto, proto, ("graph",))
    else:
        proto.producer_name, proto.producer_version = "surgery", metadata.version("model-surgery")
    opset = opsets_of(proto.opset_import).get("")
    is_as_read = (model.opset, model.file_version) == (opset, proto.ir_version)
    untouched = origin is not None and is_as_read and origin.outline == outline(model.graph)
    writer = _Writer(model.graph, untouched, keeps_literals=model.opset == opset)
    writer.graph(model.graph, proto.graph, None)
    if not untouched:
        _update_imports(model, proto, is_as_read)
        version = model.file_version or lowest_ir_version(opsets_of(proto.opset_import)[""])
        proto.ir_version = max(version, _WEIGHTS_APART_IR)
    if origin is None:
        name_open_sizes(proto, writer.weights)
    return proto, writer.weights


def _update_imports(model: Model, proto: ModelProto, keeps_versions: bool) -> None:
    """An inlined function may have brought in a domain of its own, and is then no longer needed."""
    nodes = [node for node in model.walk() if OPSET in node.attrs]
    if not any(FUNCTION in node.attrs for node in nodes):
        del proto.functions[:]
    imported, needed = opsets_of(proto.opset_import), dict[str, int]()
    for node in nodes:
        # A runtime refuses a domain whose version it does not know, even if no node needs that version.
        domain, schema = domain_and_type(node.op)[0], None if keeps_versions else own_schema(node)
        needed[domain] = max(needed.get(domain, 1), schema.since if schema and domain else node[OPSET])
    versions = {**needed, **imported} if keeps_versions or proto.functions else needed
    versions[""] = model.opset or versions.get("", DEFAULT_OPSET)
    if versions != imported:
        del proto.opset_import[:]
        proto.opset_import.extend(helper.make_opsetid(*entry) for entry in sorted(versions.items()))


def _copy_except(source: Any, target: Any, skipped: Container[str]) -> None:
    fields = {field.name: value for field, value in source.ListFields() if field.name not in skipped}
    target.MergeFrom(type(source)(**fields))


def _agree(first: Type, second: Type) -> bool:
    return first.refine(second)[:2] == second.refine(first)[:2]


def _reordered(old: Any, order: Sequence[int]) -> Any:
    """A port's declaration after --layout, in which each symbolic size goes with its axis."""
    if not (order and isinstance(old, ValueInfoProto) and len(old.type.tensor_type.shape.dim) == len(order)):
        return old
    new = ValueInfoProto()
    new.CopyFrom(old)
    for size, axis in zip(new.type.tensor_type.shape.dim, order):
        size.CopyFrom(old.type.tensor_type.shape.dim[axis])
    return new


class _Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name


class _Writer:
    """If the model is `untouched`, its names and declarations are copied. Otherwise they are worked out anew.

    Unless it `keeps_literals`, Constant nodes become initializers, which every opset spells alike.
    """

    def __init__(self, main: Graph, untouched: bool, keeps_literals: bool) -> None:
        self.weights: list[Weights] = []
        self._main, self._untouched, self._keeps_literals = main, untouched, keeps_literals
        sizes = (node.output.type.nbytes or 0 for node in main.walk() if node.op == CONST)
        self._is_huge = may_not_fit(sum(sizes))
        self._tensors, self._nodes = _Names(), _Names()
        self._names: dict[Value, str] = {}
        # An input that was given another size makes every fixed size in the old declarations doubtful.
        declared = [value for value in main.inputs if isinstance(value.origin, ValueInfoProto)]
        self._resized = not all(_agree(value.type, type_of(value.origin.type)) for value in declared)

    def graph(self, graph: Graph, proto: GraphProto, captures: Sequence[Value] | None) -> None:
        """`captures` are the outer values behind the last inputs; None for the main graph."""
        origin = graph.origin if isinstance(graph.origin, GraphProto) else GraphProto(name=graph.name or "graph")
        _copy_except(origin, proto, _GRAPH_CONTENTS[:3] if self._untouched else _GRAPH_CONTENTS)
        inputs = graph.inputs[: len(graph.inputs) - len(captures or ())]
        for inner, outer in zip(graph.inputs[len(inputs) :], captures or ()):
            self._names[inner] = self._names[outer]
        nodes = graph.ordered()
        if self._untouched:
            self._names.update((v, v.name) for node in nodes for v in node.outputs if v not in self._names)
        else:
            outputs = self._name_interface(graph, inputs, captures is None)
            for value in (value for node in nodes for value in node.outputs if value not in self._names):
                omitted = value.is_absent or (_was_omitted(value) and not value.uses)
                self._names[value] = "" if omitted else self._tensors.claim(value.label or "value")
        for node in nodes:
            if node.op == CONST:
                self._constant(node, proto)
            elif node.op not in (INPUT, NONE):
                self._node(node, proto.node.add())
        if not self._untouched:
            self._declare_all(graph, proto, origin, inputs, outputs)

    def _name_interface(self, graph: Graph, inputs: Sequence[Value], is_main: bool) -> list[str]:
        """Name the inputs and outputs first, so that they get the names that they want. Returns the outputs'."""
        for value in inputs:
            self._names[value] = self._tensors.claim(value.label)
        names = []
        for value, wanted in zip(graph.outputs, graph.output_names):
            names.append(wanted if is_main and self._names.get(value) == wanted else self._tensors.claim(wanted))
            if value.node.op != CONST:
                self._names.setdefault(value, names[-1])
        return names

    def _declare_all(
        self, graph: Graph, proto: GraphProto, origin: GraphProto, inputs: Sequence[Value], outputs: Sequence[str]
    ) -> None:
        for value in inputs:
            old = _reordered(value.origin, graph.edit_of(value.label).order)
            proto.input.append(self._declare(self._names[value], value.type, old))
        declared = {item.name: item for item in origin.output}
        for value, wanted, name in zip(graph.outputs, graph.output_names, outputs):
            if self._names[value] != name:
                proto.node.append(helper.make_node("Identity", [self._names[value]], [name]))
            edit = graph.edit_of(wanted)
            old = _reordered(declared.get((*edit.old_names, wanted)[0]), edit.order) or value.origin
            proto.output.append(self._declare(name, value.type, old))
        exposed = set(outputs)
        for value in (value for node in graph.nodes if node.op not in (CONST, INPUT) for value in node.outputs):
            # Nothing but its declaration tells the type of a custom op's result.
            if isinstance(value.origin, ValueInfoProto) and self._names[value] not in exposed:
                proto.value_info.append(self._declare(self._names[value], value.type, value.origin))

    def _declare(self, name: str, type: Type, old: Any) -> ValueInfoProto:
        """What is known of a value, with the symbolic sizes and the notes of its `old` declaration."""
        info = ValueInfoProto()
        if isinstance(old, ValueInfoProto):
            info.CopyFrom(old)
        info.name = name
        before = type_of(info.type)
        if before.dtype == "variant" or not code_of(type.refine(before).dtype):
            return info
        if before.shape is None or type.rank not in (None, before.rank):
            info.type.CopyFrom(type_proto(Type(type.refine(before).dtype, type.shape)))
            return info
        info.type.tensor_type.elem_type = code_of(type.refine(before).dtype)
        for dim, size in zip(info.type.tensor_type.shape.dim, type.shape or (None,) * len(before.shape)):
            if size is not None:
                dim.dim_value = size
            elif self._resized:
                dim.ClearField("dim_value")
        return info

    def _constant(self, node: Node, graph: GraphProto) -> None:
        name, origin, array = self._names[node.output], node.origin, node["value"]
        unchanged = isinstance(origin, NodeOrigin) and origin.attrs.get("value") is array
        old = origin.proto if unchanged else None
        if weights := self._set_aside(node, old):
            self.weights.append(weights)
        elif isinstance(old, NodeProto) and self._keeps_literals:
            graph.node.append(old)
            graph.node[-1].output[0] = name
            self._name_node(graph.node[-1])
        elif isinstance(old, SparseTensorProto):
            graph.sparse_initializer.append(old)
            graph.sparse_initializer[-1].values.name = name
        else:
            graph.initializer.append(old if isinstance(old, TensorProto) else tensor_of(array, node.output.dtype))
            graph.initializer[-1].name = name
            if _was_external(old):
                graph.initializer[-1].raw_data = array.tobytes()

    def _set_aside(self, node: Node, old: Any) -> Weights | None:
        """Large weights, even a nested graph's, are added to the main graph at the end.

        The file's own stay in place, unless their data was external or may have to be.
        """
        array, dtype = node["value"], node.output.dtype
        must_move = _was_external(old) or (self._is_huge and (node.graph is self._main or not self._untouched))
        if dtype not in (*COMPUTABLE, "bfloat16") or array.size <= _LARGE or not (old is None or must_move):
            return None
        head = TensorProto(data_type=code_of(dtype), dims=array.shape)
        if isinstance(old, TensorProto):
            _copy_except(old, head, (*_TENSOR_DATA, "dims"))
        head.name = self._names[node.output]
        return Weights(head, array)

    def _name_node(self, proto: NodeProto) -> None:
        if proto.name and not self._untouched:
            proto.name = self._nodes.claim(proto.name)

    def _node(self, node: Node, proto: NodeProto) -> None:
        origin = node.origin if isinstance(node.origin, NodeOrigin) else None
        if origin:
            _copy_except(origin.proto, proto, ("input", "output", "attribute"))
        else:
            proto.domain, proto.op_type = ("", "If") if node.op == "if" else domain_and_type(node.op)
            proto.name = node.name
        self._name_node(proto)
        own = 1 if node.op == "if" else len(node.inputs) - node.attrs.get(CAPTURES, 0)
        proto.input.extend(self._names[value] for value in node.inputs[:own])
        proto.output.extend(self._names[value] for value in node.outputs)
        keys = ("then_branch", "else_branch") if node.op == "if" else node.attrs.get(SUBGRAPHS, ())
        nested = dict(zip(keys, node.graphs))
        proto.attribute.extend(_attributes(node, origin, keys))
        for attribute in proto.attribute:
            if attribute.name in nested:
                self.graph(nested[attribute.name], attribute.g, node.inputs[own:])


def _was_external(tensor: Any) -> bool:
    """The reader maps such data, and leaves the message without any."""
    if not isinstance(tensor, TensorProto) or tensor.HasField("raw_data") or not tensor.HasField("data_location"):
        return False
    return not any(len(getattr(tensor, field)) for field in (*_TENSOR_DATA[1:], "string_data"))


def _was_omitted(value: Value) -> bool:
    """Whether a result is an optional one that the file did not ask for."""
    origin = value.node.origin
    return isinstance(origin, NodeOrigin) and "" in getattr(origin.proto, "output", ())[value.index : value.index + 1]


def _attributes(node: Node, origin: NodeOrigin | None, subgraphs: Sequence[str]) -> list[AttributeProto]:
    """The node's attributes in their old order, with the subgraphs left empty."""
    attrs = {} if node.op == "if" else dict(node.attrs)
    protos: dict[str, AttributeProto] = {}
    if origin and isinstance(origin.proto, NodeProto):
        for old in origin.proto.attribute:
            if old.name in subgraphs:
                _copy_except(old, protos.setdefault(old.name, AttributeProto()), ("g",))
            elif old.name in attrs and attrs[old.name] is origin.attrs.get(old.name):
                protos[old.name] = old
                del attrs[old.name]
    empty = [AttributeProto(name=name, type=AttributeProto.GRAPH) for name in subgraphs if name not in protos]
    return [*protos.values(), *attribute_protos(attrs), *empty]
