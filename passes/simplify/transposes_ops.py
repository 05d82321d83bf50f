"""The hub ops that can work on transposed data, and how each is rewritten to do so."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from surgery.ext import Builder, Node, Value, normalize_axes

from .transposes_regions import Order, Vocabulary, composed, inverse, is_identity

_REDUCTIONS = ("tf.Sum", "tf.Mean", "tf.Prod", "tf.Max", "tf.Min", "tf.All", "tf.Any")
_POSITIONS = ("tf.ArgMax", "tf.ArgMin")
ABSORBING = (*_REDUCTIONS, *_POSITIONS, "tf.Shape")
_ALONG_AXES = ("tf.ConcatV2", "tf.Split", "tf.SplitV", "tf.ReverseV2", "tf.Cumsum", "tf.Cumprod", "tf.GatherV2")
# For each op, the operands that have an entry for every axis.
_PER_AXIS = {
    "tf.Pad": (1,), "tf.PadV2": (1,), "tf.MirrorPad": (1,), "tf.Tile": (1,), "tf.Slice": (1, 2),
    "tf.StridedSlice": (1, 2, 3),
}  # fmt: skip


def order_of(node: Node) -> Order | None:
    """The order of a plain Transpose."""
    if node.op != "tf.Transpose" or node.inputs[1].const is None or node.inputs[0].shape is None:
        return None
    order = node["perm"]
    return tuple(order) if sorted(order) == list(range(node.inputs[0].static_rank())) else None


def _has_constant_axis(node: Node) -> bool:
    axis = node.operand("axis")
    return axis is not None and axis.const is not None


def laid_out_slots(node: Node) -> list[int]:
    """The operands that share their layout with the results; none if the node needs its own layout."""
    spec, rank = node.spec, node.output.rank if node.outputs else None
    if spec is None or not node.op.startswith(("tf.", "nn.")) or (rank or 0) < 2 or node.is_quantized:
        return []
    if spec.elementwise:
        return [slot for slot, value in enumerate(node.inputs) if value.rank]
    if node.op in _PER_AXIS:
        vectors = [node.inputs[slot].const for slot in _PER_AXIS[node.op]]
        is_plain = not any(node.get(mask) for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"))
        return [0] if is_plain and all(vector is not None and len(vector) == rank for vector in vectors) else []
    if node.op == "tf.GatherV2" and (node.inputs[1].rank != 1 or node["batch_dims"]):
        return []
    if (node.op in _ALONG_AXES or (node.op in _REDUCTIONS and node["keep_dims"])) and _has_constant_axis(node):
        slots = [slot for slot, role in enumerate(spec.roles(len(node.inputs))) if not role.index]
        return slots if all(node.inputs[slot].rank == rank for slot in slots) else []
    return []


def absorbs(node: Node, order: Order) -> bool:
    """Whether a node can read its first operand in the new layout, and still give its results in the old."""
    if node.is_quantized:
        return False
    if node.op in _POSITIONS or (node.op in _REDUCTIONS and not node["keep_dims"]):
        dropped = normalize_axes(np.ravel(node["axis"]), len(order)) if _has_constant_axis(node) else None
        return dropped is not None and is_identity([axis for axis in order if axis not in dropped])
    return node.op == "tf.Shape"


def is_last_axis_op(node: Node) -> bool:
    """Whether a node takes any layout that leaves the last axis where it is."""
    return node.op in ("tf.Softmax", "tf.LogSoftmax") and (node.output.rank or 0) > 2 and not node.is_quantized


def rebuilt(node: Node, b: Builder, order: Order, moved: Mapping[int, Value]) -> list[Value]:
    """A node applied to operands in the new layout, which `moved` holds by position."""
    operands = [moved.get(slot, value) for slot, value in enumerate(node.inputs)]
    if node.op == "tf.Shape":
        return [b.op("tf.GatherV2", b.copy(node, operands)[0], list(inverse(order)), 0)]
    for slot in _PER_AXIS.get(node.op, ()):
        operands[slot] = b.const(operands[slot].constant()[list(order)])
    for slot, role in enumerate(node.spec.roles(len(operands)) if node.spec else ()):
        if role.name == "axis":
            axes = operands[slot].constant()
            mapped = np.array(inverse(order), axes.dtype)[axes]
            operands[slot] = b.const(np.sort(mapped) if mapped.ndim else mapped)
    twin = node.clone(operands)
    for mask in ("begin_mask", "end_mask") if node.op == "tf.StridedSlice" else ():
        twin.attrs[mask] = sum((node[mask] >> old & 1) << new for new, old in enumerate(order))
    for value in twin.outputs:
        value.name = ""
    twin.name, twin.origin = "", None
    return b.copy(twin, operands)


def transposed(b: Builder, x: Value, order: Order) -> Value:
    """`x` in another layout, broadcast to its rank, with no Transpose on top of another."""
    missing = len(order) - x.static_rank()
    if x.const is not None and not x.type.quant:
        array = x.const.reshape((1,) * missing + x.const.shape).transpose(order)
        return b.const(array, x.dtype)
    if not missing and (earlier := order_of(x.node)):
        x, order = x.node.inputs[0], composed(earlier, order)
    for _ in range(missing):
        x = b.op("tf.ExpandDims", x, 0)
    return x if is_identity(order) else b.op("tf.Transpose", x, list(order))


HUB = Vocabulary(order_of, transposed, laid_out_slots, is_last_axis_op, absorbs, rebuilt)
