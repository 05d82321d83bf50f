"""Variables that a run only reads become constants."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from surgery.ext import CONST, Context, Graph, Model, ModelError, Node, Type, Value, constant_node

from .editing import add_constant, graph_holding, pass_through, substitute
from .handles import Handles
from .vocabulary import IS_INITIALIZED, READ, tf_ops

VARIABLE_READS = IS_INITIALIZED | tf_ops("ReadVariableOp ResourceGather ResourceGatherNd VariableShape")


def check_values(model: Model, variables: Collection[Node]) -> None:
    """Raises unless the file or its checkpoint holds a value for each variable."""
    stored = model.variables
    missing = [node.name for node in variables if node.name not in stored or stored[node.name].initial is None]
    if missing:
        listed = ", ".join(f"'{name}'" for name in missing[:3]) + (f" and {len(missing) - 3} more" * (len(missing) > 3))
        raise ModelError(
            f"the model holds no values for its variables {listed}. Name the checkpoint that has them with "
            "--checkpoint PREFIX, or give one a value with --set NAME=VALUE"
        )


def drop_writes(writes: Sequence[Node], context: Context) -> None:
    """Each write only hands its variable on."""
    for write in writes:
        graph, needs = graph_holding(write), [value.node for value in write.inputs]
        pass_through(write, write.inputs[0])
        context.record([write, *graph.remove_if_unused(needs)])


def make_constant(model: Model, graph: Graph, variables: Collection[Node], context: Context) -> None:
    """Put constants in the place of variables that nothing writes to."""
    check_values(model, variables)
    handles = Handles(graph)
    handles.check_unambiguous()
    readers: dict[Node, None] = {}
    for value, variable in handles.variable_of.items():
        if variable in variables:
            value.type = model.variables[variable.name].type
            readers.update((user, None) for user, slot in value.uses if slot == 0)
    for node in readers:
        if node.op in VARIABLE_READS:
            substitute(node, tensor_form(node, node.inputs[0]))
            context.record([node])
    for variable in variables:
        type, array = model.variables[variable.name]
        assert array is not None
        substitute(variable, constant_node(array, type.with_shape(array.shape)))
        context.record([variable])


def tensor_form(reader: Node, contents: Value) -> Node:
    """A detached node that does to a variable's `contents` what `reader` does to the variable."""
    types, rest = [reader.output.type], reader.inputs[1:]
    if reader.op == READ:
        return Node("tf.Identity", [contents], [contents.type])
    if reader.op == "tf.VariableShape":
        return Node("tf.Shape", [contents], types, {"out_type": reader.output.dtype})
    if reader.op == "tf.ResourceGatherNd":
        return Node("tf.GatherNd", [contents, *rest], types)
    if reader.op == "tf.ResourceGather":
        batch_dims = reader.attrs.get("batch_dims", 0)
        axis = add_constant(reader, np.array(batch_dims, np.int32))
        return Node("tf.GatherV2", [contents, *rest, axis], types, {"batch_dims": batch_dims})
    return Node(CONST, (), [Type("bool", ())], {"value": np.array(True)})
