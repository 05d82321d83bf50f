"""Constant folding."""

from __future__ import annotations

import numpy as np

from surgery.ext import Node, Phase, Role, RuleBuilder, Value, rule

from .integers import Element, trace

_UNPACKING = ("tfl.DEQUANTIZE", "tfl.DENSIFY")


@rule("fold-constants", "*", quantized=True, phase=Phase.SIMPLIFY, role=Role.FOLDS)
def fold_constants(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Compute what does not depend on the inputs, shape arithmetic included, unless the file would grow."""
    if node.op in _UNPACKING and _is_read_at_run_time(node.output):
        return None
    return b.fold(node)


def _is_read_at_run_time(weights: Value) -> bool:
    """Packed weights stay packed for a kernel that reads them; only a step towards another constant is folded."""
    others = [value for user, _ in weights.uses for value in user.inputs if value is not weights]
    return any(value.const is None and value.node.op not in (*_UNPACKING, "none") for value in others)


@rule("fold-constants", "tf.Reshape", quantized=True, phase=Phase.SIMPLIFY)
def fold_reshape_sizes(node: Node, b: RuleBuilder) -> Value | None:
    """A Reshape needs no run-time arithmetic for one unknown size: -1 says the same.

    Shape -> StridedSlice -> Pack -> Reshape   =>   Reshape([-1, 64])
    """
    x, sizes = node.inputs
    if sizes.const is not None or node.output.shape is None:
        return None
    shape = list(node.output.shape)
    if shape.count(None) == 2 and x.shape is not None and x.shape.count(None) == 1:
        # As in [batch, -1]: the one unknown size of x is accounted for, so the -1 is the product of the known ones.
        open_size = Element(x, x.shape.index(None), is_size=True)
        given = sizes.ints() or []
        if -1 in given and None in given and _same_size(trace(sizes, given.index(None)), open_size):
            known = int(np.prod([size for size in shape if size is not None]))
            shape[given.index(-1)] = int(np.prod([size for size in x.shape if size is not None])) // max(known, 1)
    if shape.count(None) > 1 or 0 in shape:
        return None
    return b.op("tf.Reshape", x, [-1 if size is None else size for size in shape])


def _same_size(element: Element, size: Element) -> bool:
    return element.is_size and element.canonical() == size.canonical()


@rule("fold-constants", "tf.TensorListLength", phase=Phase.SIMPLIFY)
def fold_list_length(node: Node, b: RuleBuilder) -> Value | None:
    items = node.inputs[0]
    return b.const(items.shape[0]) if items.dtype == "list" and items.type.is_static and items.shape else None
