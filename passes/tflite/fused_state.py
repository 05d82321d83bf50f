"""The variable tensors in which fused recurrent ops keep their state."""

from __future__ import annotations

from surgery.dialects.tflite.state import STATE_OPERANDS, VARIABLE_TENSOR, is_sequence, is_streaming, takes_state
from surgery.ir import Node, Value
from surgery.ops.declare import expand
from surgery.rewrite import Phase, RuleBuilder, Runs, rule

from .probing import accepts, rebuilt


@rule("resize-fused-state", *STATE_OPERANDS, quantized=True, phase=Phase.SIMPLIFY)
def resize_fused_state(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give the state of a recurrent op the batch size that its input has been given."""
    shape = node.inputs[0].shape
    batch = shape[is_sequence(node) and node["time_major"]] if shape and takes_state(node) else None
    if batch is None:
        return None
    operands = list(node.inputs)
    for position in (position for group in STATE_OPERANDS[node.op] for position in group):
        state, sizes = operands[position], operands[position].shape or ()
        if state.node.op == VARIABLE_TENSOR and state.sole_user is node and len(sizes) == 2 and sizes[0] != batch:
            type = state.type.with_shape([batch, sizes[1]])
            (operands[position],) = b.emit(VARIABLE_TENSOR, types=[type], **state.node.attrs)
    return None if operands == list(node.inputs) else rebuilt(b, node, operands)


@rule(
    "expose-fused-state",
    *STATE_OPERANDS,
    quantized=True,
    phase=Phase.STRUCTURE,
    runs=Runs.ON_REQUEST,
    part_of=["state-to-io"],
)
def expose_fused_state(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Spell out a recurrent op that takes one step per run, so that its state can become an input and an output."""
    return expand(node, b) if is_streaming(node) and not accepts(b.target, node) else None
