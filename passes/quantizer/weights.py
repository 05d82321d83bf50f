"""`--quantize weights` and `float16`: small weights in the file, which the runtime widens before it computes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from surgery.ext import (
    INPUT,
    Builder,
    Context,
    Layer,
    Node,
    Quirk,
    Recurrent,
    Refusal,
    Type,
    Value,
    derived,
    integers,
)

from ..decompose.probing import accepts, with_operand
from .rounding import round_weights

# Below these many elements, the DEQUANTIZE and its scales take more of the file than they save.
_WORTHWHILE = {"weights": 256, "float16": 64}
_TABLES = {"tfl.GATHER": 0, "tfl.EMBEDDING_LOOKUP": 1}


def pack_weights(context: Context, mode: str) -> None:
    """weights -> CONV_2D   =>   8-bit or float16 weights -> DEQUANTIZE -> CONV_2D"""
    target, packed, left = context.target, 0, set()
    if Quirk.SCARCE_RAM in target.quirks:
        raise Refusal(f"{target.name} would widen every weight into its arena. Use --quantize int8 with --data.")
    for graph in context.model.all_graphs():
        widened: dict[tuple[Value, int], Value | None] = {}
        for node in graph.ordered():
            for position, axis in _weights_of(node, mode):
                weights = node.inputs[position]
                if (weights, axis) not in widened:
                    widened[weights, axis] = _widened(weights, axis, context, mode)
                if (new := widened[weights, axis]) and _takes_computed(node, position, context):
                    graph.set_input(node, position, new)
                    context.record(added=[new.node] if len(new.uses) == 1 else [])
                    packed += 1
                else:
                    left.add(node.op.removeprefix("tfl."))
        graph.prune()
    cause = f"the weights of {', '.join(sorted(left))} cannot be stored as --quantize {mode} asks, for {target.name}"
    if left and not packed:
        raise Refusal(f"{cause}.")
    if left:
        context.warn(f"{cause}; they stay float32")
    elif not packed:
        context.warn("the model has no float weights that are large enough to be worth quantizing")


def _weights_of(node: Node, mode: str) -> Iterator[tuple[int, int]]:
    """The position of each operand to pack, and the axis of its channels."""
    layer = node.trait(Layer)
    for position, value in enumerate(node.inputs):
        if value.const is None or not integers.is_real(value) or value.const.size < _WORTHWHILE[mode]:
            continue
        if layer and position == layer.weights:
            yield position, layer.channel_axes[0]
        elif mode == "float16" or (
            value.const.ndim > 1 and (node.trait(Recurrent) is not None or _TABLES.get(node.op) == position)
        ):
            yield position, 0


def _widened(weights: Value, axis: int, context: Context, mode: str) -> Value | None:
    array, graph = weights.constant(), weights.node.graph
    assert graph is not None
    if mode == "float16" and not np.abs(array).max() <= np.finfo(np.float16).max:
        return None
    # A scale and a zero point take 12 bytes.
    for per_channel in (True, False) if mode == "weights" and array.size >= 8 * array.shape[axis] else (False,):
        b = Builder(growth=-array.nbytes)  # so that it does not fold the DEQUANTIZE
        if mode == "float16":
            stored = b.const(derived(array, mode, lambda: array.astype(np.float16)))
        else:
            rounded = round_weights(weights, axis, per_channel)
            stored = b.const(rounded.stored, rounded.type)
        (result,) = b.emit("tfl.DEQUANTIZE", stored, types=[Type("float32", array.shape)])
        if accepts(context.target, result.node):
            b.add_to(graph)
            return result
    return None


def _takes_computed(node: Node, position: int, context: Context) -> bool:
    computed = Node(INPUT, (), [node.inputs[position].type]).output
    return accepts(context.target, node.clone(with_operand(node, position, computed)))
