"""The variable tensors in which fused recurrent ops keep their state."""

from __future__ import annotations

from surgery.ext import Node, Phase, Recurrent, RuleBuilder, Runs, Value, expand, ops_with, rule

from ..decompose.probing import accepts, rebuilt

_CELLS = ops_with(Recurrent, "tfl")
_VARIABLE_TENSOR = "tfl.VARIABLE_TENSOR"


@rule("resize-fused-state", *_CELLS, quantized=True, phase=Phase.SIMPLIFY)
def resize_fused_state(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give the state of a recurrent op the batch size that its input has been given."""
    cell, shape = node.trait(Recurrent), node.inputs[0].shape
    if cell is None or not shape or (batch := shape[cell.batch_axis]) is None:
        return None
    operands = list(node.inputs)
    for position in cell.state:
        state, sizes = operands[position], operands[position].shape or ()
        if state.node.op == _VARIABLE_TENSOR and state.sole_user is node and len(sizes) == 2 and sizes[0] != batch:
            type = state.type.with_shape([batch, sizes[1]])
            (operands[position],) = b.emit(_VARIABLE_TENSOR, types=[type], **state.node.attrs)
    return None if operands == list(node.inputs) else rebuilt(b, node, operands)


@rule(
    "expose-fused-state",
    *_CELLS,
    quantized=True,
    phase=Phase.STRUCTURE,
    runs=Runs.ON_REQUEST,
    part_of=["state-to-io"],
)
def expose_fused_state(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Spell out a recurrent op that takes one step per run, so that its state can become an input and an output."""
    cell = node.trait(Recurrent)
    if cell is None or not cell.streams or accepts(b.target, node):
        return None
    results = expand(node, b)
    b.notes = [note for note in b.notes if note.kind != "warning"]  # of resource variables, which will not stay
    return results
