"""Entry points for a TF2 SavedModel that has no signature: the functions of the object that was saved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...ir import CONST, Graph, Model, Node, Signature, Type, Value, Variable
from .checkpoints import Checkpoint
from .schema import parse

_CHECKPOINT_OBJECTS = "_CHECKPOINTABLE_OBJECT_GRAPH"


def apply_saved_functions(model: Model, objects: Any, checkpoint: Checkpoint | None) -> None:
    """Give the model a graph and a signature for each function of the root object, `__call__` first.

    A function that was traced several times (for training and for inference, say) is left out, since nothing says
    which trace is meant.
    """
    captures = {entry.key: entry.value.bound_inputs for entry in objects.concrete_functions}
    children = [
        child for root in objects.nodes[:1] for child in root.children if 0 <= child.node_id < len(objects.nodes)
    ]
    sources = _Sources(model, objects, checkpoint)
    graphs: list[Graph] = []
    for child in sorted(children, key=lambda child: (child.local_name != "__call__", child.local_name)):
        traces = objects.nodes[child.node_id].function.concrete_functions
        if len(traces) != 1 or traces[0] not in model.functions:
            continue
        captured = [sources.node_for(number) for number in captures.get(traces[0], ())]
        function = model.functions[traces[0]]
        if function.outputs and None not in captured and len(captured) <= len(function.inputs):
            graph = _calling(child.local_name, function, [node for node in captured if node])
            inputs, outputs = [value.label for value in graph.inputs], graph.output_names
            model.signatures.append(Signature(graph.name, len(graphs), {n: n for n in inputs}, {n: n for n in outputs}))
            graphs.append(graph)
    if graphs:
        model.graphs, model.variables = graphs, sources.variables


class _Sources:
    """What the numbered objects that a function captures stand for. The checkpoint numbers objects alike."""

    def __init__(self, model: Model, objects: Any, checkpoint: Checkpoint | None) -> None:
        self.variables: dict[str, Variable] = {}
        self._objects = objects.nodes
        self._checkpoint = checkpoint
        self._constants = {node.name: node for node in model.graph.find(CONST)}
        self._keys = _variable_keys(checkpoint) if checkpoint else {}

    def node_for(self, number: int) -> Node | None:
        """A detached node; None for an object that is neither a variable nor a constant, such as a lookup table."""
        key = self._keys.get(number)
        if key is None or self._checkpoint is None:
            is_listed = 0 <= number < len(self._objects)
            constant = self._constants.get(self._objects[number].constant.operation) if is_listed else None
            return constant and constant.clone(())
        name, type = key.partition("/.ATTRIBUTES")[0], self._checkpoint.types[key]
        if name not in self.variables:
            self.variables[name] = Variable(type, self._checkpoint.tensor(key))
        attrs = {"container": "", "shared_name": name, "dtype": type.dtype, "shape": type.shape}
        return Node("tf.VarHandleOp", (), (Type("resource"),), attrs, name)


def _variable_keys(checkpoint: Checkpoint) -> Mapping[int, str]:
    is_saved = checkpoint.types.get(_CHECKPOINT_OBJECTS) == Type("string", ())
    encoded = checkpoint.tensor(_CHECKPOINT_OBJECTS) if is_saved else None
    return {
        number: attribute.checkpoint_key
        for number, saved in enumerate(parse("TrackedObjects", b"" if encoded is None else encoded.item()).nodes)
        for attribute in saved.attributes
        if attribute.name == "VARIABLE_VALUE" and attribute.checkpoint_key in checkpoint.types
    }


def _calling(name: str, function: Graph, captured: list[Node]) -> Graph:
    """A function takes its caller's arguments, then what it captured."""
    graph = Graph(name)
    fed = function.inputs[: len(function.inputs) - len(captured)]
    operands: list[Value] = [graph.add_input(value.label, value.type) for value in fed]
    operands += [graph.add(node).output for node in captured]
    types = [value.type for value in function.outputs]
    attrs = {"f": function.name, "Tout": [type.dtype for type in types]}
    call = graph.add(Node("tf.StatefulPartitionedCall", operands, types, attrs, "StatefulPartitionedCall"))
    graph.set_outputs(call.outputs, [f"output_{index}" for index in range(len(types))])
    return graph
