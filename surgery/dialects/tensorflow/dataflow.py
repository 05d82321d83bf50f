"""Types of the ops that repairs remove and the evaluator runs itself: TF1 control flow, variables and checks."""

from __future__ import annotations

from functools import reduce

from ...ir import Node, Type, Value
from ...ir.opspec import OpSpec, parse_operands, register
from ...ops.declare import impure
from ...ops.sizes import first_operand_type


def _infer_merge(node: Node) -> list[Type]:
    entering = [value.type for value in node.inputs if not value.node.closes_loop]
    merged = reduce(Type.widen, entering)
    if len(entering) < len(node.inputs):
        # What comes round the loop has not been inferred yet, and may have another shape.
        merged = merged.with_shape(None)
    return [merged, Type("int32", ())]


impure("Switch RefSwitch", "data pred:condition", lambda node: [node.inputs[0].type] * 2)
impure("Merge RefMerge", "*inputs", _infer_merge)
impure("Enter RefEnter Exit RefExit NextIteration RefNextIteration", "data", first_operand_type)
impure("LoopCond", "input", first_operand_type)


def _declared(node: Node) -> Type:
    return Type(node.attrs.get("dtype", "unknown"), node.attrs.get("shape"))


def _infer_legacy_variable(node: Node) -> Type:
    """Before VariableV2, an empty shape also meant an unknown one."""
    return _declared(node).with_shape(node.attrs.get("shape") or None)


def _stored(node: Node, handle: Value) -> Type:
    """The type of the variable behind a handle."""
    while handle.node.op in ("tf.Identity", "tf.Enter", "tf.Switch"):
        handle = handle.node.inputs[0]
    return _declared(node).with_shape(handle.node.attrs.get("shape") if handle.node.op == "tf.VarHandleOp" else None)


def _infer_resource_gather(node: Node) -> Type:
    table, indices, batch = _stored(node, node.inputs[0]), node.inputs[1].shape, node.attrs.get("batch_dims", 0)
    return table.with_shape(None if table.shape is None or indices is None else indices + table.shape[batch + 1 :])


def _infer_assign(node: Node) -> Type:
    variable, value = node.inputs
    return value.type.refine(variable.type) if node.attrs.get("validate_shape", True) else value.type


impure("Variable", "", _infer_legacy_variable)
impure("VariableV2", "", _declared)
impure("Assign", "ref value", _infer_assign)
impure("AssignAdd AssignSub", "ref value", first_operand_type)
impure("IsVariableInitialized VarIsInitializedOp", "ref", lambda node: Type("bool", ()))
impure("VarHandleOp", "", lambda node: Type("resource", ()))
impure("ReadVariableOp", "resource", lambda node: _stored(node, node.inputs[0]))
impure("ResourceGather", "resource indices:index", _infer_resource_gather)
impure("AssignVariableOp AssignAddVariableOp AssignSubVariableOp", "resource value", lambda node: [])

# Until it is fed or replaced, it gives its default. It is not pure, since a caller may feed it.
register(
    OpSpec(
        "tf.PlaceholderWithDefault", parse_operands("input"), {}, first_operand_type, lambda node, x: [x], pure=False
    )
)

# Checks and messages do not change a model's results, so they evaluate to nothing.
for _name, _operands in {"NoOp": "", "Assert": "condition:condition *data", "PrintV2": "input"}.items():
    register(OpSpec(f"tf.{_name}", parse_operands(_operands), {}, lambda node: [], lambda node, *shown: [], pure=False))
