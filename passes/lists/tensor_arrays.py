"""TensorArrays of every generation become lists.

A TensorArray op names its array by a handle, and is ordered by a dummy `flow` value that each write passes on.
An array's items are written once, so the flow can simply carry the list, and the handle goes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from surgery.ext import INPUT, Context, Decline, Graph, Model, Node, Phase, RuleBuilder, Value, graph_pass, replace

from ..order import Structure
from ..simplify.integers import trace

_ARRAY_OP = re.compile(r"tf\.TensorArray(Read|Write|Gather|Scatter|Pack|Unpack|Concat|Split|Size|Close|)(V2|V3)?")


def _kind(node: Node) -> str | None:
    match = _ARRAY_OP.fullmatch(node.op)
    return (match[1] or "Create") if match else None


@graph_pass("dense-lists", Phase.STRUCTURE, priority=Structure.TENSOR_ARRAYS)
def arrays_to_lists(model: Model, context: Context) -> None:
    """Turn TensorArrays and tensor lists into plain tensors, where the target has no lists.

    TensorArray -> Write -> Gather   =>   TensorListReserve -> TensorListSetItem -> TensorListGather
    """
    ops = {node.op for node in model.find(_ARRAY_OP.fullmatch)}
    keeps_loops = context.target.has("while") and "unroll" not in context.requested
    if not ops or (all(map(context.target.has, ops)) and keeps_loops and "dense-lists" not in context.requested):
        return
    for graph in model.graphs:
        _Conversion(graph, context).run()


class _Conversion:
    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._context = graph, context
        self._owners = {nested: node for node in graph.walk() for nested in node.graphs}
        self._lists: dict[Node, Value] = {}

    def run(self) -> None:
        nodes = self._graph.find(_ARRAY_OP.fullmatch, nested=True, ordered=True)
        arrays = {node: self._array_of(node) for node in nodes if _kind(node) != "Create"}
        for node in nodes:
            if _kind(node) == "Create":
                self._create(node)
        for node, array in arrays.items():
            if _kind(node) != "Close":
                self._root_flow(node, array)
        for node, array in arrays.items():
            if node.graph is not None:
                b = RuleBuilder(self._context)
                replace(node, b, self._convert(node, array, b))
        for graph in self._graph.graphs():
            self._context.record(graph.remove_if_unused([node for node in nodes if node.graph is graph]))

    def _entering(self, value: Value) -> tuple[Node, int] | None:
        """The operand of a loop or branch that a value inside it, or a loop's result, starts from."""
        node = value.node
        if node.op == INPUT and node.graph in self._owners:
            owner = self._owners[node.graph]
            return owner, node.graph.inputs.index(value) + (owner.op == "if")
        return (node, value.index) if node.op == "while" else None

    def _array_of(self, user: Node) -> Node:
        handle = user.inputs[0]
        while _kind(handle.node) != "Create":
            if entering := self._entering(handle):
                handle = entering[0].inputs[entering[1]]
            elif handle.node.op in ("tf.Identity", "tf.RefIdentity"):
                handle = handle.node.inputs[0]
            else:
                raise Decline(f"{user.op} '{user.name}' uses a TensorArray that is chosen at run time")
        return handle.node

    def _create(self, array: Node) -> None:
        assert array.graph is not None
        b = RuleBuilder(self._context)
        items = b.op("tf.TensorListReserve", _element_shape(array), array.inputs[0], element_dtype=array["dtype"])
        items.node.name, items.node.source = array.name, array.source
        b.add_to(array.graph)
        self._lists[array] = items
        if len(array.outputs) > 1:
            array.graph.replace_uses(array.outputs[1], items)

    def _root_flow(self, user: Node, array: Node) -> None:
        """Before V3 the first flow is a constant; put the new list in its place."""
        node, slot = user, len(user.inputs) - 1
        while True:
            flow = node.inputs[slot]
            if entering := self._entering(flow):
                node, slot = entering
            elif flow.node.op == "tf.Identity":
                node, slot = flow.node, 0
            else:
                break
        if flow.const is not None:
            if node.graph is None or node.graph is not array.graph:
                raise Decline(f"{user.op} '{user.name}' is not ordered after the writes to its TensorArray")
            node.graph.set_input(node, slot, self._lists[array])

    def _convert(self, node: Node, array: Node, b: RuleBuilder) -> Sequence[Value]:
        kind, operands, items = _kind(node), node.inputs[1:-1], node.inputs[-1]
        grows, shape = bool(array.get("dynamic_size")), _element_shape(node, array)
        typed = {"element_dtype": array["dtype"]}
        if kind == "Read":
            return b.emit("tf.TensorListGetItem", items, *operands, shape, **typed)
        if kind == "Write":
            return b.emit("tf.TensorListSetItem", items, *operands, resize_if_index_out_of_bounds=grows, **typed)
        if kind == "Pack" or (kind == "Gather" and _counts_items(operands[0], items)):
            return b.emit("tf.TensorListStack", items, shape, **typed)
        if kind == "Gather":
            return b.emit("tf.TensorListGather", items, *operands, shape, **typed)
        if kind == "Unpack":
            return b.emit("tf.TensorListFromTensor", *operands, shape, **typed)
        if kind == "Scatter":
            return b.emit("tf.TensorListScatterIntoExistingList", items, *operands[::-1], grows=grows, **typed)
        if kind == "Concat":
            return b.emit("tf.TensorListConcat", items, **typed)
        if kind == "Split":
            return b.emit("tf.TensorListSplit", operands[0], shape, operands[1], **typed)
        return b.emit("tf.TensorListLength", items) if kind == "Size" else []


def _element_shape(*nodes: Node) -> int | list[int]:
    shape = next((shape for node in nodes if (shape := node.get("element_shape")) is not None), None)
    return -1 if shape is None else [-1 if size is None else size for size in shape]


def range_limit(indices: Value) -> Value | None:
    """`n`, if `indices` is 0, 1, ... n - 1."""
    node = indices.node
    return (
        node.inputs[1]
        if node.op == "tf.Range" and node.inputs[0].ints() == [0] and node.inputs[2].ints() == [1]
        else None
    )


def _counts_items(indices: Value, items: Value) -> bool:
    limit = range_limit(indices)
    source = trace(limit) if limit is not None else None
    if source is None or source.source is None or source.offset or source.is_size:
        return False
    counter = source.source.node
    return (counter.op == "tf.TensorListLength" or _kind(counter) == "Size") and counter.inputs[-1] is items
