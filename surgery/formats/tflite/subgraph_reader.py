"""Lifts one subgraph into a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from ...errors import ModelError
from ...ir import NONE, Effect, Graph, Node, Type, Value, constant_node
from . import flex
from .arrays import UNREADABLE_TYPES, densify, dequantize_blocks, to_array
from .origins import (
    OPAQUE_TENSOR,
    SPARSE_CONSTANT,
    SUBGRAPH_LISTS,
    VARIABLE_TENSOR,
    StoredModel,
    StoredOperator,
    StoredSubgraph,
    StoredTensor,
    names_subgraphs,
    port_labels,
)
from .schema import Table, builtin_names, defaults, options_table
from .tensors import read_type
from .versions import needed_version

Item = TypeVar("Item")

_HUB_NAMES = {"WHILE": "while", "IF": "if"}
_EFFECTS = {
    **dict.fromkeys(("tfl.ASSIGN_VARIABLE", "tfl.CALL_ONCE", "tfl.HASHTABLE_IMPORT"), Effect.WRITES),
    **dict.fromkeys(("tfl.READ_VARIABLE", "tfl.HASHTABLE_FIND", "tfl.HASHTABLE_SIZE"), Effect.READS),
}


def item(items: Sequence[Item], index: int, user: str, kind: str) -> Item:
    if not 0 <= index < len(items):
        raise ModelError(f"{user} refers to {kind} {index}, but there are only {len(items)}: the file is damaged")
    return items[index]


def printable(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


class SubgraphReader:
    """`nested(index, caller)` reads a subgraph that an operator calls."""

    def __init__(self, model: StoredModel, index: int, nested: Callable[[int, str], Graph]) -> None:
        self._model, self._index, self._nested = model, index, nested
        self._table: Table = model.table["subgraphs"][index]
        self._graph = Graph(printable(self._table.get("name", "")))
        self._graph.origin = StoredSubgraph(index, self._table, {}, {})
        self._values: dict[int, Value] = {}
        self._absent: Value | None = None
        self._last_stateful: Node | None = None
        self._last_user: dict[Value, Node] = {}
        names = self._unique_names()
        self.tensors = [self._tensor(i, table, names[i]) for i, table in enumerate(self._table.get("tensors", ()))]

    def graph(self) -> Graph:
        graph, where = self._graph, f"subgraph {self._index}"
        for index in self._table.get("inputs", ()):
            tensor = item(self.tensors, index, f"an input of {where}", "tensor")
            self._define(tensor, graph.add_input(tensor.name, tensor.type))
        for position, operator in enumerate(self._table.get("operators", ())):
            self._operator(operator, position)
        outputs = [self._value(index, f"an output of {where}") for index in self._table.get("outputs", ())]
        graph.set_outputs(outputs)
        graph.origin.labels.update(port_labels(graph))
        return graph

    def _unique_names(self) -> list[str]:
        """A name for each tensor. Where several share one, an input or output keeps it."""
        stored = [table.get("name", "") for table in self._table.get("tensors", ())]
        ports = [*self._table.get("inputs", ()), *self._table.get("outputs", ())]
        owners = {name: index for index, name in reversed(list(enumerate(stored)))}
        owners.update({stored[index]: index for index in reversed(ports) if 0 <= index < len(stored)})
        names = list(stored)
        for index, name in enumerate(stored):
            if not name or owners[name] != index or printable(name) != name:
                names[index] = f"{printable(name) or 'tensor'}_{index}"
                while names[index] in owners:
                    names[index] += "_"
                self._graph.origin.renamed[names[index]] = name
        return names

    def _tensor(self, index: int, table: Table, name: str) -> StoredTensor:
        buffer = table.get("buffer", 0)
        data = item(self._model.buffers, buffer, f"the tensor '{name}'", "buffer") if buffer else None
        type = read_type(table, name, data is not None, self._model.marks_rank)
        return StoredTensor(self._index, index, table, name, type, data)

    def _define(self, tensor: StoredTensor, value: Value) -> Value:
        value.name, value.origin = tensor.name, tensor
        self._values[tensor.index] = value
        self._find_companions(tensor)
        return value

    def _find_companions(self, tensor: StoredTensor) -> None:
        if details := tensor.table.get("quantization", {}).get("details"):
            indices = {key: details[1].get(key, 0) for key in ("scales", "zero_points") if key in defaults(details[0])}
            user = f"the tensor '{tensor.name}'"
            tensor.companions = {key: item(self.tensors, i, user, "tensor") for key, i in indices.items() if i >= 0}

    def _value(self, index: int, user: str, may_be_unset: bool = False) -> Value:
        value = self._values.get(index)
        if value is not None:
            return value
        if index == -1:
            self._absent = self._absent or self._graph.add(Node(NONE, (), (Type("none"),))).output
            return self._absent
        tensor = item(self.tensors, index, user, "tensor")
        node = self._source(tensor, may_be_unset)
        if node is None:
            raise ModelError(f"{user} reads the tensor '{tensor.name}', which has no data and is not computed before")
        return self._define(tensor, self._graph.add(node).output)

    def _source(self, tensor: StoredTensor, may_be_unset: bool) -> Node | None:
        """The node for a tensor that no operator computes."""
        table, type, name = tensor.table, tensor.type, tensor.name
        shape = table.get("shape", ())
        # The name in the attributes tells two such nodes apart, so that nothing merges them.
        if table.get("is_variable"):
            return Node(VARIABLE_TENSOR, (), (type,), {"name": name}, name)
        scheme = table.get("quantization", {}).get("details", [""])[0]
        if scheme == "BlockwiseQuantization" and tensor.data is not None:
            return Node(
                OPAQUE_TENSOR, (), (type,), {"name": name, "real": cache(partial(dequantize_blocks, tensor))}, name
            )
        opaque = table.get("external_buffer") or scheme
        if opaque or (type.dtype in UNREADABLE_TYPES and tensor.data is not None):
            return Node(OPAQUE_TENSOR, (), (type,), {"name": name}, name)
        data = tensor.data or memoryview(b"")
        if table.get("sparsity"):
            dense = cache(partial(densify, data, type.dtype, shape, table["sparsity"], name))
            return Node(SPARSE_CONSTANT, (), (type,), {"dense": dense}, name)
        if data or (0 in shape and type.dtype not in UNREADABLE_TYPES):
            tensor.array = to_array(data, type.dtype, shape, name)
            return constant_node(tensor.array, type.with_shape(shape), name)
        return Node(OPAQUE_TENSOR, (), (type,), {"name": name}, name) if may_be_unset else None

    def _operator(self, table: Table, position: int) -> None:
        where = f"operator {position} of subgraph {self._index}"
        code = item(self._model.table.get("operator_codes", ()), table.get("opcode_index", 0), where, "operator code")
        op, attrs = self._op_and_attributes(code, table, where)
        # A custom op may be given scratch tensors, and old converters gave RESHAPE a shape tensor without data.
        lenient = op.startswith("custom.")
        inputs = [
            self._value(index, where, lenient or (slot == 1 and op == "tfl.RESHAPE"))
            for slot, index in enumerate(table.get("inputs", ()))
        ]
        results = [item(self.tensors, index, where, "tensor") for index in table.get("outputs", ())]
        intermediates = tuple([item(self.tensors, index, where, "tensor") for index in table.get("intermediates", ())])
        if intermediates:
            attrs["intermediates"] = tuple([tensor.type for tensor in intermediates])
        if not op.startswith("tfl.") and not self._model.marks_rank and op not in _HUB_NAMES.values():
            for tensor in results:  # an empty shape may be an unknown rank, and nothing else tells for a custom op
                tensor.type = tensor.type.with_shape(tensor.type.shape or None)
        name = results[0].name if results else f"{op.rpartition('.')[2]}_{self._index}_{position}"
        graphs = self._called_graphs(attrs, where) if "." not in op or op.startswith("tfl.") else []
        node = Node(op, inputs, [tensor.type for tensor in results], attrs, name, graphs)
        node.effect = _EFFECTS.get(op) or _foreign_effect(node)
        if op.startswith("tf."):
            node.source = (flex.PREFIX + op.removeprefix("tf."), name)
        _check_calls(node, where)
        dtypes = tuple([value.dtype for value in (*inputs, *node.outputs)])
        version = code.get("version", 1)
        node.origin = StoredOperator(op, table, dict(attrs), dtypes, version, needed_version(node), intermediates)
        self._graph.add(node)
        for tensor, value in zip(results, node.outputs):
            self._define(tensor, value)
        self._keep_in_order(node)

    def _op_and_attributes(self, code: Table, table: Table, where: str) -> tuple[str, dict[str, Any]]:
        number = max(code.get("builtin_code", 0), code.get("deprecated_builtin_code", 0))
        builtin = builtin_names()[number] if 0 <= number < len(builtin_names()) else f"BUILTIN_{number}"
        if builtin == "CUSTOM":
            name, options = printable(code.get("custom_code", "")), self._custom_options(table, where)
            if name.startswith(flex.PREFIX):
                return "tf." + name.removeprefix(flex.PREFIX), flex.decode_attributes(options, f"{name} ({where})")
            return "custom." + name, {"options": bytes(options)}
        attrs: dict[str, Any] = {}
        if expected := options_table(builtin):
            kind, given = table.get("builtin_options2") or table.get("builtin_options") or ("", {})
            attrs = {**defaults(expected), **(given if kind == expected else {})}
            attrs.update({key: bytes(value) for key, value in given.items() if isinstance(value, memoryview)})
        return _HUB_NAMES.get(builtin) or "tfl." + builtin, attrs

    def _custom_options(self, table: Table, where: str) -> memoryview:
        start, size = table.get("large_custom_options_offset", 0), table.get("large_custom_options_size", 0)
        if start <= 1:
            return table.get("custom_options", memoryview(b""))
        if start + size > len(self._model.file):
            raise ModelError(f"the file is truncated: the options of {where} lie past its end")
        return self._model.file[start : start + size]

    def _called_graphs(self, attrs: dict[str, Any], where: str) -> list[Graph]:
        indices: list[int] = []
        for option in [option for option in attrs if names_subgraphs(option)]:
            indices += attrs.pop(option) if option in SUBGRAPH_LISTS else [attrs.pop(option)]
        return [self._nested(index, where) for index in indices]

    def _keep_in_order(self, node: Node) -> None:
        """The file orders what touches state only by the order of its operators."""
        if (node.effect or node.graphs) and node.total_effect:
            if self._last_stateful:
                self._graph.add_order(self._last_stateful, node)
            self._last_stateful = node
        for value in node.inputs:
            if value.node.op == VARIABLE_TENSOR:
                self._graph.add_order(self._last_user.get(value, node), node)
                self._last_user[value] = node


def _foreign_effect(node: Node) -> Effect:
    """What a custom or Flex op does to state, judged by its operands and results. A TensorArray lasts for one run."""
    if node.op.startswith("custom.") and not node.outputs:
        return Effect.WRITES
    if not node.op.startswith(("custom.", "tf.")) or node.op.startswith("tf.TensorArray"):
        return Effect.NONE
    if all(value.dtype != "resource" for value in node.inputs):
        return Effect.NONE
    return Effect.READS if node.outputs else Effect.WRITES


def _check_calls(node: Node, where: str) -> None:
    given, taken = len(node.inputs), len(node.outputs)
    if node.op == "while":
        expected = [(given, 1), (given, given)] if given == taken else []
    elif node.op == "if":
        expected = [(given - 1, taken)] * 2
    else:
        return
    if [(len(graph.inputs), len(graph.outputs)) for graph in node.graphs] != expected:
        raise ModelError(f"the subgraphs of {node.op.upper()} ({where}) do not fit its operands and results")
