"""The variable tensors in which fused recurrent ops keep their state."""

from __future__ import annotations

from surgery.ext import (
    Decline,
    Node,
    Phase,
    Recurrent,
    Refusal,
    RuleBuilder,
    Runs,
    Value,
    expand,
    ops_with,
    rule,
    shape_of_rank,
)

from ..decompose.probing import accepts, rebuilt
from ..order import Tier

_CELLS = ops_with(Recurrent, "tfl")
_VARIABLE_TENSOR = "tfl.VARIABLE_TENSOR"
_SWAPPED = (1, 0, 2)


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


@rule("exchange-time-and-batch", *_CELLS, quantized=True, priority=Tier.PREPARATION)
def exchange_time_and_batch(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Run a fused recurrent op time-major instead of batch-major, or the reverse.

    LSTM(batch-major)   =>   Transpose -> LSTM(time-major) -> Transpose
    """
    if "time_major" not in node.attrs or not b.has(node.op):
        return None
    operands = [b.transpose(x, _SWAPPED) if x.rank == 3 else x for x in node.inputs]
    types = [y.type.with_shape([shape_of_rank(y, 3)[axis] for axis in _SWAPPED]) for y in node.outputs]
    results = b.emit(node.op, *operands, types=types, **{**node.attrs, "time_major": not node["time_major"]})
    return [b.transpose(y, _SWAPPED) for y in results] if accepts(b.target, results[0].node) else None


@rule(
    "expose-fused-state",
    *_CELLS,
    quantized=True,
    phase=Phase.STRUCTURE,
    runs=Runs.ON_REQUEST,
    part_of=["state-to-io"],
)
def expose_fused_state(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Spell out a recurrent op that the target lacks, so that its state can become an input and an output."""
    if not node.trait(Recurrent) or accepts(b.target, node):
        return None
    twin = node.clone(node.inputs)
    twin.attrs["keeps_state"] = True
    try:
        results = expand(twin, b)
    except Decline as decline:  # any later repair would lose the state
        raise Refusal(f"state-to-io cannot expose the state of {node.op[4:]} '{node.name}': {decline}") from decline
    b.notes = [note for note in b.notes if note.kind != "warning"]  # of resource variables, which will not stay
    return results
