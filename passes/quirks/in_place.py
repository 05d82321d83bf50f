"""Keeps LiteRT from overwriting a tensor that is still needed.

LiteRT lets a RESHAPE share its operand's memory, and lets some arithmetic overwrite an operand that nothing else reads.
It asks only the two ends of such a chain whether they have other readers, so it corrupts a tensor in the middle.
"""

from __future__ import annotations

from surgery.ext import Context, Model, Phase, Quirk, Role, RuleBuilder, Value, graph_pass

from ..order import Finish

_VIEWS = ("tfl.RESHAPE", "tfl.SQUEEZE", "tfl.EXPAND_DIMS", "tfl.BITCAST")
_OVERWRITING = ("tfl.ADD", "tfl.SUB", "tfl.MUL", "tfl.DIV", "tfl.SOFTMAX", "tfl.DYNAMIC_UPDATE_SLICE")


@graph_pass("protect-shared-tensors", Phase.FINISH, priority=Finish.SHARED_TENSORS, role=Role.GUARDS)
def protect_shared_tensors(model: Model, context: Context) -> None:
    """Copy a reshaped tensor that LiteRT would overwrite in place while another op still needs it.

    ADD -> RESHAPE -> MUL, and the ADD has another reader   =>   ADD -> RESHAPE -> CONCATENATION -> MUL
    """
    if Quirk.OVERWRITES_VIEWS not in context.target.quirks:
        return
    for node in model.find(*_OVERWRITING):
        graph = node.graph
        assert graph is not None
        for slot, operand in enumerate(node.inputs):
            if _is_exposed(operand, node.output):
                b = RuleBuilder(context)
                (copy,) = b.emit("tfl.CONCATENATION", operand, axis=0, types=[operand.type])
                copy.node.name, copy.node.source = f"{node.name}/copy", node.source
                if context.target.objection(copy.node, final=True) is None:
                    b.add_to(graph)
                    graph.set_input(node, slot, copy)
                    context.record([], b.nodes)


def _is_shared(value: Value) -> bool:
    return len(value.uses) + value.is_output > 1


def _is_exposed(operand: Value, result: Value) -> bool:
    """Whether writing `result` over `operand` could reach a tensor with other readers, and LiteRT not notice."""
    size = operand.type.size
    if operand.node.op not in _VIEWS or _is_shared(operand) or result.is_output or size == 1:
        return False
    if size is not None and result.type.size not in (None, size):
        return False
    while operand.node.op in _VIEWS:
        operand = operand.node.inputs[0]
        if _is_shared(operand):
            return operand.node.op in (*_VIEWS, *_OVERWRITING)
    return False
