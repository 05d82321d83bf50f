"""Valid forms of an op on which a release's kernel fails, or gives wrong numbers."""

from __future__ import annotations

from ...ir import Node

# The first releases in which these were seen to be right.
_SHORT_SUMS, _FILTER_ZERO_POINTS = 14, 32
# The scales and zero points that must be one number each.
_SINGLE = {"onnx.ConvInteger": (2, 3), "onnx.MatMulInteger": (2,), "onnx.QLinearMatMul": (1, 2, 6, 7)}


def form_complaint(node: Node, minor: int) -> str | None:
    numbers = filter(None, map(node.operand, _SINGLE.get(node.op, ())))
    if several := [value for value in numbers if value.rank and value.type.size not in (1, None)]:
        return f"takes one number for '{several[0].label}', not one for each row or channel"
    points = node.operand(5) if node.op == "onnx.QLinearConv" and minor < _FILTER_ZERO_POINTS else None
    if points and points.const is not None and len(set(points.const.flat)) > 1:
        return "needs the same zero point for every filter"
    if node.op == "onnx.CumSum" and minor < _SHORT_SUMS and node.get("exclusive") and _may_be_short(node):
        return "is wrong if it is exclusive, along an axis that may have size 1"
    return None


def _may_be_short(node: Node) -> bool:
    shape, axis = node.inputs[0].shape, node.inputs[-1].ints() or [None]
    sizes = [size for at, size in enumerate(shape or [None]) if axis[0] in (None, at, at - len(shape or ()))]
    return shape is None or any(size in (1, None) for size in sizes)
