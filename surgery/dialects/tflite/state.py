"""Where the fused recurrent ops keep their state: in variable tensors, which they update in place."""

from __future__ import annotations

from ...ir import Node

VARIABLE_TENSOR = "tfl.VARIABLE_TENSOR"

# For each direction, the positions of its state among the operands.
STATE_OPERANDS: dict[str, list[tuple[int, ...]]] = {
    "tfl.LSTM": [(18, 19)],
    "tfl.UNIDIRECTIONAL_SEQUENCE_LSTM": [(18, 19)],
    "tfl.BIDIRECTIONAL_SEQUENCE_LSTM": [(35, 36), (37, 38)],
    "tfl.RNN": [(4,)],
    "tfl.UNIDIRECTIONAL_SEQUENCE_RNN": [(4,)],
    "tfl.BIDIRECTIONAL_SEQUENCE_RNN": [(4,), (8,)],
    "tfl.SVDF": [(4,)],
}


def takes_state(node: Node) -> bool:
    """False for the first LSTM kernels, whose state was among their results."""
    return all(node.operand(position) for group in STATE_OPERANDS[node.op] for position in group)


def is_sequence(node: Node) -> bool:
    return "_SEQUENCE_" in node.op


def is_streaming(node: Node) -> bool:
    """Whether a recurrent op's state must outlive the run: it sees one time step per run, or a pass says so."""
    if node.attrs.get("keeps_state"):
        return True
    if len(STATE_OPERANDS.get(node.op, ())) != 1:
        return False
    shape = node.inputs[0].shape
    return not is_sequence(node) or (shape is not None and len(shape) == 3 and shape[not node["time_major"]] == 1)
